"""The folder that a run hands back: its best circuit, how to rebuild it, and the proof."""

import json
import math
import shutil
from pathlib import Path
from typing import Any, Literal

from rlcli.games.synthesis.circuit import Circuit, Route
from rlcli.games.synthesis.design import DESIGN, LIBRARY, MODULE, REGISTERS
from rlcli.games.synthesis.programs import AbcError
from rlcli.games.synthesis.search import Search
from rlcli.games.synthesis.workshop import Workshop
from rlcli.settings.synthesis import RECIPES

AIG, BLIF, VERILOG = f"{MODULE}.aig", "mapped.blif", "mapped.v"
SCRIPT, RESULT = "rebuild.abc", "result.json"
Proof = Literal["not tried", "proved", "different", "undecided"]


class BestFolder:
    """It starts with the better of the unoptimised circuit and resyn2's."""

    def __init__(self, search: Search, folder: Path) -> None:
        self.search, self.workshop, self.folder = search, search.workshop, folder
        self.first_steps = self.workshop.steps
        self.resyn2 = search.extend(Route((self.workshop.initial,)), RECIPES["resyn2"]).end
        self.saved: Route | None = None
        folder.mkdir(exist_ok=True)
        for name in (DESIGN, LIBRARY, REGISTERS):
            if (self.workshop.folder / name).exists():
                self._publish(name)
        self.update()

    def update(self) -> None:
        workshop, best = self.workshop, self.search.best
        if best is self.saved:
            return
        shutil.copyfile(workshop.folder / best.end.file, workshop.folder / AIG)
        workshop.run(f"read_aiger {AIG}; {_finishing(workshop)}")
        (workshop.folder / SCRIPT).write_text(script(workshop, best))
        for name in (AIG, BLIF, VERILOG, SCRIPT):
            self._publish(name)
        self.saved = best
        self._report("not tried")

    def conclude(self) -> None:
        self.update()
        self._report(prove(self.workshop, BLIF))

    def _report(self, proof: Proof) -> None:
        workshop, best = self.workshop, self.search.best
        result = {
            "best": _figures(best.end) | {"sequence": best.sequence},
            "baselines": {"initial": _figures(workshop.initial), "resyn2": _figures(self.resyn2)},
            "target": workshop.args.target,
            "limit": workshop.limit,
            "limit_met": best.end.delay <= workshop.limit,
            "equivalent": proof == "proved",
            "proof": proof,
            "abc_steps": workshop.steps - self.first_steps,
        }
        (workshop.folder / RESULT).write_text(json.dumps(result, indent=2) + "\n")
        self._publish(RESULT)

    def _publish(self, name: str) -> None:
        """A reader sees the old file or the new one, never a part."""
        draft = shutil.copyfile(self.workshop.folder / name, self.folder / f".{name}.new")
        draft.replace(self.folder / name)


def script(workshop: Workshop, route: Route) -> str:
    through_a_file = f"write_aiger -s {AIG}; read_aiger {AIG}"
    lines = [
        f"# In this folder: yosys-abc -s -f {SCRIPT}",
        "# Each step goes through a file, as it did in the search: that orders the gates.",
        workshop.setup,
        f"read_aiger {DESIGN}; {through_a_file}",
        *(f"{commands}; {through_a_file}" for commands in route.sequence),
        _finishing(workshop),
    ]
    return "".join(f"{line}\n" for line in lines if line)


def prove(workshop: Workshop, netlist: str) -> Proof:
    """Whether it gives the design's outputs, and its latches' next states, for every input."""
    seconds = workshop.args.proof_seconds
    try:
        said = workshop.run(
            f"cec -C 1000000000 -T {math.ceil(seconds) + 1} {DESIGN} {netlist}", seconds
        )
    except AbcError:
        return "undecided"
    if "Networks are equivalent" in said:
        return "proved"
    return "different" if "NOT EQUIVALENT" in said else "undecided"


def _finishing(workshop: Workshop) -> str:
    return f"{workshop.mapping}; write_blif {BLIF}; write_verilog {VERILOG}"


def _figures(circuit: Circuit) -> dict[str, Any]:
    return {"area": circuit.area, "delay": circuit.delay}
