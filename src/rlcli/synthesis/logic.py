"""A flat module of Yosys's as combinational logic, cut at everything that is not a gate.

Two modules are equivalent if they have the same ports and cuts, and the logic that drives each is
the same function of the inputs and of the cuts' outputs.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from rlcli.synthesis.verilog import INSTANCE

Net = int | str  # a number, or one of the constants "0", "1", "x" and "z"
Function = tuple[list[Net], list[str]]  # its inputs, and the rows of BLIF's table that give 1

GATES = {
    "$_NOT_": ("A", ["0"]),
    "$_AND_": ("AB", ["11"]),
    "$_OR_": ("AB", ["1-", "-1"]),
}
# Yosys turns every register into one of these two. Each is compared by what acts on it, so a pin
# does not count while another overrides it.
FLIP_FLOP, LATCH, TRI_STATE = "$_DFFSR_PPP_", "$_DLATCHSR_PPP_", "$_TBUF_"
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


def _wire(net: Net) -> str:
    return f"n{net}" if isinstance(net, int) else f"c{net}"


def _table(output: str, function: Function) -> str:
    nets, rows = function
    return "\n".join([f".names {' '.join(map(_wire, nets))} {output}", *(f"{r} 1" for r in rows)])
