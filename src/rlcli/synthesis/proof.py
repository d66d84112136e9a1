"""Proving that the files which a run hands back are equivalent to the design.

Yosys reads `mapped.v` as the user's tools will, and the design. Both are cut at everything that is
not a gate. They are equivalent if they have the same ports and cuts, and the logic that drives each
is the same function of the inputs and of the cuts' outputs. ABC compares that logic, since Yosys's
own `sat` does not finish on arithmetic.
"""

import json
import math
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from rlcli.synthesis.abc_pool import AbcPool
from rlcli.synthesis.design import DESIGN, ELABORATED, LIBRARY, REGISTERS, TOP
from rlcli.synthesis.programs import OutOfTimeError, ToolError, run_yosys
from rlcli.synthesis.verilog import INSTANCE, MODULE

Proof = Literal["not tried", "proved", "different", "undecided", "failed", "no design"]
VERDICTS: dict[str, Proof] = {
    "Networks are equivalent": "proved",
    "NOT EQUIVALENT": "different",
    "undecided": "undecided",
}
CELLS = (
    "read_liberty -overwrite -ignore_miss_func -ignore_miss_dir -ignore_miss_data_latch "
    f"-ignore_buses {LIBRARY}"
)
# Yosys turns every register into one of the first two.
FLIP_FLOP, LATCH, TRI_STATE = "$_DFFSR_PPP_", "$_DLATCHSR_PPP_", "$_TBUF_"
# Nothing here optimises, so both sides keep all their registers.
FLATTEN = f"""
hierarchy -check -top {{top}}
proc -noopt
flatten -noscopeinfo
hierarchy -top {{top}}
delete t:$print t:$check
tribuf
simplemap t:* t:$lut %d
dfflegalize -cell {FLIP_FLOP} 01 -cell {LATCH} 01
aigmap t:* t:$_OR_ t:$lut %u %d
splitnets
setattr -unset src
json -o {{side}}.json {{top}}
"""

Net = int | str  # a number, or one of the constants "0", "1", "x" and "z"
Function = tuple[list[Net], list[str]]  # its inputs, and the rows of BLIF's table that give 1

GATES = {
    "$_NOT_": ("A", ["0"]),
    "$_AND_": ("AB", ["11"]),
    "$_OR_": ("AB", ["1-", "-1"]),
}
# Each is compared by what acts on it, so a pin does not count while another overrides it.
CONTROLS = {
    FLIP_FLOP: {
        "clock": ("C", ["1"]),
        "data": ("RSD", ["001"]),
        "set": ("RS", ["01"]),
        "reset": ("R", ["1"]),
    },
    LATCH: {"set": ("RSED", ["01--", "0-11"]), "reset": ("RSED", ["1---", "-010"])},
    TRI_STATE: {"high": ("EA", ["11"]), "low": ("EA", ["10"])},
}


class Prover:
    """It has `proof_seconds`, from when it is made. Its files are in the pool's folder."""

    def __init__(self, pool: AbcPool) -> None:
        self.pool, self.folder = pool, pool.folder
        self.deadline = time.monotonic() + pool.args.proof_seconds

    @property
    def seconds(self) -> float:
        return max(self.deadline - time.monotonic(), 1e-9)

    def prove(self, files: Iterable[str]) -> tuple[Proof, str]:
        """Compare each with the design. Return the first verdict but `proved`, and a log."""
        log = ""
        for file in files:
            try:
                proof, output = self._verilog(file) if file.endswith(".v") else self._netlist(file)
            except OutOfTimeError as error:
                proof, output = "undecided", str(error)
            except ToolError as error:
                proof, output = "failed", str(error)
            log += f"{file}: {proof}\n{output}\n\n"
            if proof != "proved":
                return proof, log
        return "proved", log

    def _netlist(self, file: str) -> tuple[Proof, str]:
        """Compare the outputs and next states of a file of ABC's with those of the design's AIG."""
        return self._compare(DESIGN, file, has_latches=self.pool.has_latches)

    def _verilog(self, file: str) -> tuple[Proof, str]:
        """Compare the ports, registers and logic of a Verilog file with those of the design."""
        is_elaborated, is_wrapped, has_registers = (
            (self.folder / name).exists() for name in (ELABORATED, TOP, REGISTERS)
        )
        if (is_wrapped or has_registers) and not is_elaborated:
            return "no design", "The run has no copy of the design's sources."
        files = f"{REGISTERS} {file}" if has_registers and not is_wrapped else file
        design, ours = self._read(files, is_wrapped or has_registers)
        gold, gate = Logic(design), Logic(ours, is_wrapped=is_wrapped)
        cuts = {"design": Cut(gold, gate), "ours": Cut(gate, gold)}
        theirs, mine = (cut.parts for cut in cuts.values())
        if theirs != mine:
            lines = [f"Only the design has: {part}" for part in sorted(theirs - mine)]
            lines += [f"Only {file} has: {part}" for part in sorted(mine - theirs)]
            return "different", "\n".join(lines)
        if is_wrapped and list(gold.ports) != list(gate.ports):
            return "different", "The ports are in another order."
        for side, cut in cuts.items():
            (self.folder / f"{side}.blif").write_text(cut.blif())
            output = self._abc(f"read_blif {side}.blif; strash; write_aiger -s {side}-cut.aig")
            if "non-driven" in output:
                return "failed", output
        proof, output = self._compare("design-cut.aig", "ours-cut.aig")
        labels = cuts["design"].labels()
        return proof, re.sub(r"\b[io]\d+\b", lambda name: f"({labels[name[0]]})", output)

    def _read(self, files: str, has_own_name: bool) -> list[dict[str, object]]:
        """Return the design's top module, and that of these Verilog files, as flat gates."""
        reading, name = self._design()
        cells = CELLS if self.pool.args.library else ""
        script = [
            *(reading, cells, FLATTEN.format(top=name, side="design")),
            *(f"delete {name}", cells, f"read_verilog -nodpi -noopt {files}"),  # black boxes stay
            FLATTEN.format(top=name if has_own_name else MODULE, side="ours"),
        ]
        run_yosys(self.pool.args.yosys, self.folder, "\n".join(script), self.seconds)
        texts = ((self.folder / f"{side}.json").read_bytes() for side in ("design", "ours"))
        return [next(iter(json.loads(text)["modules"].values())) for text in texts]

    def _design(self) -> tuple[str, str]:
        """Return the commands by which Yosys reads the design, and the name of its top module."""
        if (self.folder / ELABORATED).exists():
            rtlil = (self.folder / ELABORATED).read_text("utf-8")
            top = re.search(r"(?m)^attribute \\top 1\n(?:attribute .*\n)*module (\S+)", rtlil)
            return f"read_rtlil {ELABORATED}", top[1] if top else MODULE
        # ABC read it. Its latches are on one clock, and an input that is an output is one port.
        self._abc(f"read_aiger {DESIGN}; write_blif design.blif")
        blif = (path := self.folder / "design.blif").read_text("utf-8")
        if self.pool.has_latches:
            blif = re.sub(r"(?m)^(\.latch +\S+ +\S+)", r"\1 re clock", blif)
            blif = blif.replace("\n.outputs", "\n.inputs clock\n.outputs", 1)
        path.write_text(blif, "utf-8")
        return "read_blif design.blif\ndeminout", "design"

    def _compare(self, first: str, second: str, *, has_latches: bool = False) -> tuple[Proof, str]:
        # `&cec -y` proves arithmetic far sooner, but leaves a wrong circuit undecided.
        quick = f"read {second}; strash; write_aiger proof.aig; &cec -y {first} proof.aig"
        thorough = f"cec -C 1000000000 -T {math.ceil(self.seconds) + 1} {first} {second}"
        for commands in [thorough] if has_latches else [quick, thorough]:
            output = self._abc(commands)
            proof: Proof = next((x for text, x in VERDICTS.items() if text in output), "failed")
            if proof == "proved":
                break
        return proof, output

    def _abc(self, commands: str) -> str:
        return self.pool.run(commands, self.seconds)


class Logic:
    """One module of `write_json`, whose wires are single bits, apart from its ports."""

    def __init__(self, module: Mapping[str, Any], *, is_wrapped: bool = False) -> None:
        self.ports, self.wires = module["ports"], module["netnames"]
        self.gates: list[tuple[Net, Function]] = []
        self.registers: list[tuple[Net, Mapping[str, Any]]] = []  # and tri-state drivers
        self.boxes: dict[str, Mapping[str, Any]] = {}
        prefix = f"{INSTANCE}." * is_wrapped
        for name, cell in module["cells"].items():
            pins = cell["connections"]
            if cell["type"] in GATES:
                self.gates.append((pins["Y"][0], _function(cell, *GATES[cell["type"]])))
            elif cell["type"] == "$lut":  # of a BLIF file, which would be slow to expand into gates
                self.gates.append((pins["Y"][0], (pins["A"], _rows(cell))))
            elif cell["type"] in CONTROLS:
                self.registers.append(((pins.get("Q") or pins["Y"])[0], cell))
            else:
                self.boxes[name.removeprefix(prefix)] = cell
        self.names: dict[Net, set[str]] = {net: set() for net, _ in self.registers}
        self.initial: dict[Net, str] = {}
        for name, wire in self.wires.items():
            values = wire["attributes"].get("init", "")[::-1]
            self.initial |= {n: v for n, v in zip(wire["bits"], values, strict=False) if v in "01"}
            for bit, net in enumerate(wire["bits"]):
                if net in self.names:
                    self.names[net].add(f"bit {bit} of {name.removeprefix(prefix)}")


class Cut:
    """A module's logic, with the names for its inputs and outputs that another's would have too.

    A register is known by a name that both modules give to one. Any such pairing is sound: a wrong
    one only makes the proof fail.
    """

    def __init__(self, logic: Logic, other: Logic) -> None:
        self.logic = logic
        self.parts = set[str]()  # all that must be equal apart from the logic, in words
        self.outputs: list[tuple[str, Function]] = []
        self.inputs: dict[Net, str] = {}
        driven = {net for net, _ in logic.gates}
        for label, net, may_enter in sorted(self._pins(), key=lambda pin: pin[0]):
            self.outputs.append((label, ([net], ["1"])))
            self.parts.add(f"{label}, undriven" if net == "z" else label)
            if may_enter and isinstance(net, int) and net not in driven:
                self.inputs.setdefault(net, label)
        shared = set[str]().union(*other.names.values())
        for net, cell in logic.registers:
            name = min(logic.names[net] & shared or logic.names[net], default=f"net {net}")
            label = self.inputs.setdefault(net, f"the register at {name}")
            self.parts.add(f"{label}: {cell['type']}, at first {logic.initial.get(net, 'x')}")
            for control, (pins, rows) in CONTROLS[cell["type"]].items():
                self.outputs.append((f"{label} {control}", _function(cell, pins, rows)))
        self.parts |= {f"{label}, as an input" for label in self.inputs.values()}
        self.parts |= {
            f"cell {name}: {cell['type']} {sorted(cell['parameters'].items())}"
            for name, cell in logic.boxes.items()
        }
        self.parts |= set(map(self._declaration, logic.ports))

    def labels(self) -> dict[str, str]:
        """Return what each input and output of `blif` stands for."""
        inputs, outputs = sorted(self.inputs.values()), sorted(label for label, _ in self.outputs)
        return {
            **{f"i{number}": label for number, label in enumerate(inputs)},
            **{f"o{number}": label for number, label in enumerate(outputs)},
        }

    def blif(self) -> str:
        """Return the logic, with its inputs and outputs in the order of their names."""
        inputs = sorted(self.inputs, key=self.inputs.__getitem__)
        outputs = [function for _, function in sorted(self.outputs, key=lambda each: each[0])]
        lines = [
            ".model logic",
            ".inputs" + "".join(f" i{number}" for number in range(len(inputs))),
            ".outputs" + "".join(f" o{number}" for number in range(len(outputs))),
            ".names c0\n.names cx\n.names cz\n.names c1\n1",
            *(f".names i{number} {_wire(net)}\n1 1" for number, net in enumerate(inputs)),
            *(_table(_wire(net), function) for net, function in self.logic.gates),
            *(_table(f"o{number}", function) for number, function in enumerate(outputs)),
        ]
        return "\n".join([*lines, ".end\n"])

    def _pins(self) -> Iterator[tuple[str, Net, bool]]:
        """Yield each bit of a port or of a black box, and whether a value may come in there."""
        for name, port in self.logic.ports.items():
            for bit, net in enumerate(port["bits"]):
                yield f"bit {bit} of port {name}", net, port["direction"] != "output"
        for name, cell in self.logic.boxes.items():
            for pin, nets in cell["connections"].items():
                for bit, net in enumerate(nets):
                    may_enter = cell["port_directions"][pin] != "input"
                    yield f"bit {bit} of pin {pin} of {name}", net, may_enter

    def _declaration(self, name: str) -> str:
        port = self.logic.ports[name]
        low = port.get("offset", 0)
        high = low + len(port["bits"]) - 1
        limits = f"[{low}:{high}] " if port.get("upto") else f"[{high}:{low}] "
        is_vector = high > low or "single_bit_vector" in self.logic.wires[name]["attributes"]
        return f"{port['direction']} {'signed ' * port.get('signed', 0)}{limits * is_vector}{name}"


def _function(cell: Mapping[str, Any], pins: str, rows: list[str]) -> Function:
    return [cell["connections"][pin][0] for pin in pins], rows


def _rows(lut: Mapping[str, Any]) -> list[str]:
    width, table = len(lut["connections"]["A"]), lut["parameters"]["LUT"][::-1]
    return [f"{row:0{width}b}"[::-1] for row, value in enumerate(table) if value == "1"]


def _wire(net: Net) -> str:
    return f"n{net}" if isinstance(net, int) else f"c{net}"


def _table(output: str, function: Function) -> str:
    nets, rows = function
    return "\n".join([f".names {' '.join(map(_wire, nets))} {output}", *(f"{r} 1" for r in rows)])
