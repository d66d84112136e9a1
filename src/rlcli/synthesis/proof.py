"""Proving that the files which a run hands back are equivalent to the design.

Yosys reads `mapped.v` as the user's tools will, and ABC compares its logic with the design's:
Yosys's own `sat` does not finish on arithmetic.
"""

import json
import math
import re
import time
from typing import Literal

from rlcli.synthesis.abc_pool import AbcPool
from rlcli.synthesis.design import DESIGN, LIBRARY
from rlcli.synthesis.elaboration import ELABORATED, REGISTERS, TOP
from rlcli.synthesis.logic import FLIP_FLOP, LATCH, Cut, Logic
from rlcli.synthesis.programs import (
    AbcError,
    AbcTimeoutError,
    YosysError,
    YosysTimeoutError,
    run_yosys,
)
from rlcli.synthesis.verilog import MODULE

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
# Nothing here optimises, so both sides keep all their registers.
FLATTEN = f"""
hierarchy -check -top {{top}}
proc -noopt
flatten -noscopeinfo
hierarchy -top {{top}}
delete t:$print t:$check
tribuf
simplemap
dfflegalize -cell {FLIP_FLOP} 01 -cell {LATCH} 01
aigmap t:* t:$_OR_ %d
splitnets
setattr -unset src
json -o {{side}}.json {{top}}
"""


def prove(pool: AbcPool, netlists: list[str], verilog: str) -> tuple[Proof, str]:
    """Compare ABC's netlists and the Verilog with the design, in `proof_seconds` altogether.

    Return the first verdict that is not `proved`, and a log.
    """
    prover, log = Prover(pool), ""
    proof: Proof = "not tried"
    for file in (*netlists, verilog):
        try:
            proof, output = prover.verilog(file) if file == verilog else prover.netlist(file)
        except (AbcTimeoutError, YosysTimeoutError) as error:
            proof, output = "undecided", str(error)
        except (AbcError, YosysError) as error:
            proof, output = "failed", str(error)
        log += f"{file}: {proof}\n{output}\n\n"
        if proof != "proved":
            break
    return proof, log


class Prover:
    """It has `proof_seconds`, from when it is made. Its files are in the pool's folder."""

    def __init__(self, pool: AbcPool) -> None:
        self.pool, self.folder = pool, pool.folder
        self.deadline = time.monotonic() + pool.args.proof_seconds

    @property
    def seconds(self) -> float:
        return max(self.deadline - time.monotonic(), 1e-9)

    def netlist(self, file: str) -> tuple[Proof, str]:
        """Compare the outputs and next states of a file of ABC's with those of the design's AIG."""
        return self._compare(DESIGN, file, has_latches=self.pool.has_latches)

    def verilog(self, file: str) -> tuple[Proof, str]:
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
        return "read_blif -sop design.blif\ndeminout", "design"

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
