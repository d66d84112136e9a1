"""The folder that a run hands back: its best circuit, how to rebuild it, and the proof."""

import json
import math
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from rlcli.synthesis.abc_pool import AbcPool
from rlcli.synthesis.circuit import Route
from rlcli.synthesis.design import DESIGN, LIBRARY, MODULE, REGISTERS
from rlcli.synthesis.programs import AbcError
from rlcli.synthesis.search import Search

AIG, BLIF, VERILOG = f"{MODULE}.aig", "mapped.blif", "mapped.v"
SCRIPT, RESULT, PROOF_LOG = "rebuild.abc", "result.json", "proof.log"
Proof = Literal["not tried", "proved", "different", "undecided", "failed"]
VERDICTS: dict[str, Proof] = {
    "Networks are equivalent": "proved",
    "NOT EQUIVALENT": "different",
    "undecided": "undecided",
    "gave no answer": "undecided",
}


class BestFolder:
    """It never gets worse: a run that was killed may have seen more than its state knows."""

    def __init__(self, search: Search, folder: Path) -> None:
        self.search, self.pool, self.folder = search, search.pool, folder
        self.resyn2 = search.try_resyn2()
        self.considered: Route | None = None
        self.kept: dict[str, Any] | None = None
        folder.mkdir(exist_ok=True)
        with suppress(OSError, ValueError, LookupError):
            self.kept = json.loads((folder / RESULT).read_bytes())["best"]
        for name in (DESIGN, LIBRARY, REGISTERS):
            if (self.pool.folder / name).exists():
                self._publish(name)
        self.update()

    def update(self) -> None:
        pool, best, limit = self.pool, self.search.best, self.pool.limit
        if best is self.considered:
            return
        kept = best.end._replace(**_figures(self.kept or best.end._asdict()))
        if best.end.rank(limit) <= kept.rank(limit):
            shutil.copyfile(pool.folder / best.end.file, pool.folder / AIG)
            pool.run(f"read_aiger {AIG}; {_finishing(pool)}")
            (pool.folder / SCRIPT).write_text(script(pool, best))
            for name in (AIG, BLIF, VERILOG, SCRIPT):
                self._publish(name)
            self.kept = _figures(best.end._asdict()) | {"sequence": best.sequence}
        self.considered = best
        self._report("not tried")

    def conclude(self) -> None:
        self.update()
        shutil.copy(self.folder / BLIF, self.pool.folder)
        proof, said = prove(self.pool, BLIF)
        (self.folder / PROOF_LOG).write_text(f"{said}\n", "utf-8")
        self._report(proof)

    def _report(self, proof: Proof) -> None:
        assert self.kept
        pool = self.pool
        baselines = {"initial": pool.initial, "resyn2": self.resyn2}
        result = {
            "best": self.kept,
            "baselines": {name: _figures(each._asdict()) for name, each in baselines.items()},
            "target": pool.args.target,
            "limit": pool.limit,
            "limit_met": self.kept["delay"] <= pool.limit,
            "equivalent": proof == "proved",
            "proof": proof,
            "abc_steps": self.search.steps,
        }
        (pool.folder / RESULT).write_text(json.dumps(result, indent=2) + "\n")
        self._publish(RESULT)

    def _publish(self, name: str) -> None:
        """A reader sees the old file or the new one, never a part."""
        draft = shutil.copyfile(self.pool.folder / name, self.folder / f".{name}.new")
        draft.replace(self.folder / name)


def script(pool: AbcPool, route: Route) -> str:
    through_a_file = f"write_aiger -s {AIG}; read_aiger {AIG}"
    lines = [
        f"# In this folder: yosys-abc -s -f {SCRIPT}",
        "# Each step goes through a file, as it did in the search: that orders the gates.",
        pool.setup,
        f"read_aiger {DESIGN}; {through_a_file}",
        *(f"{commands}; {through_a_file}" for commands in route.sequence),
        _finishing(pool),
    ]
    return "".join(f"{line}\n" for line in lines if line)


def prove(pool: AbcPool, netlist: str) -> tuple[Proof, str]:
    """Whether it gives the design's outputs and next states for every input, and ABC's words."""
    seconds = pool.args.proof_seconds
    deadline = time.monotonic() + seconds
    # `&cec -y` proves arithmetic far sooner, but leaves a wrong circuit undecided.
    quick = f"read {netlist}; strash; write_aiger proof.aig; &cec -y {DESIGN} proof.aig"
    thorough = f"cec -C 1000000000 -T {math.ceil(seconds) + 1} {DESIGN} {netlist}"
    for commands in [thorough] if pool.has_latches else [quick, thorough]:
        try:
            said = pool.run(commands, max(deadline - time.monotonic(), 1e-9))
        except AbcError as error:
            said = str(error)
        proof: Proof = next((each for words, each in VERDICTS.items() if words in said), "failed")
        if proof == "proved":
            break
    return proof, said


def _finishing(pool: AbcPool) -> str:
    return f"{pool.mapping}; write_blif {BLIF}; write_verilog {VERILOG}"


def _figures(circuit: Mapping[str, Any]) -> dict[str, Any]:
    return {"area": circuit["area"], "delay": circuit["delay"]}


def result_in(folder: Path) -> dict[str, Any]:
    return json.loads((folder / RESULT).read_bytes())


def is_wrong(folder: Path) -> bool:
    """Whether there is a circuit, and it is proved to differ from the design."""
    return (folder / RESULT).exists() and result_in(folder)["proof"] == "different"
