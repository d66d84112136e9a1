"""The folder that a run hands back: its best circuit, how to rebuild it, and the proof."""

import json
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from rlcli.errors import UserError, file_access
from rlcli.runs.durable import replacing
from rlcli.synthesis.abc_pool import AbcPool, Figure, rank
from rlcli.synthesis.design import DESIGN, ELABORATED, LIBRARY, REGISTERS, TOP
from rlcli.synthesis.polish import Polisher, through_blif
from rlcli.synthesis.programs import ToolError
from rlcli.synthesis.proof import Proof, Prover
from rlcli.synthesis.search import Flow, Search
from rlcli.synthesis.verilog import MODULE, RENAMED, netlist

AIG, NETLIST, BLIF, VERILOG = f"{MODULE}.aig", f"{MODULE}.v", "mapped.blif", "mapped.v"
SCRIPT, RESULT, PROOF_LOG = "rebuild.abc", "result.json", "proof.log"
INPUTS, PROVED = (DESIGN, ELABORATED, LIBRARY, REGISTERS, TOP), (AIG, BLIF, VERILOG)
MODEL = re.compile(rb"#.*\n\.model .*")  # the head of a BLIF file, with the name of its AIG


class Saved(BaseModel):
    """The circuit that is in the folder, as `result.json` describes it.

    `sequence` leads to its AIG. `mapping` leads on to its netlist, if that was polished.
    """

    area: Figure
    delay: Figure
    sequence: tuple[str, ...]
    mapping: tuple[str, ...] = ()


class BestFolder:
    """Keeps a search's best circuit on disk. `result` is the content of its `result.json`.

    A better circuit that is there already stays: a run that was killed may have seen more than its
    saved state knows.
    """

    def __init__(self, search: Search, folder: Path) -> None:
        self.search, self.pool, self.folder = search, search.pool, folder
        self.resyn2 = search.try_resyn2()
        self.result: dict[str, Any] = {}
        self._last_seen: Flow | None = None
        refuse_links(folder)
        with file_access(f"write to {folder}"):
            folder.mkdir(exist_ok=True)
            self._saved: Saved | None = None
            self._publish(*(name for name in INPUTS if (self.pool.folder / name).exists()))
            if saved := _read_saved(folder):
                self._take_over(saved)
        self.update()

    def update(self) -> None:
        """Write the search's best circuit, unless the folder holds it or a better one."""
        pool, best = self.pool, self.search.best
        if best is self._last_seen:
            return
        circuit = Saved(**best.end._asdict(), sequence=best.sequence)
        with file_access(f"write to {self.folder}"):
            if self._is_no_worse(circuit):
                shutil.copyfile(pool.folder / best.end.file, pool.folder / AIG)
                self._write_verilog(f"read_aiger {AIG}; {pool.mapping}; write_blif {BLIF}")
                self._save(circuit)
            self._last_seen = best
            self._write_result("not tried")

    def finish(self) -> Proof:
        """Polish the netlist, check it against the design, and record and return the verdict."""
        self.update()
        with file_access(f"write to {self.folder}"):
            proof, output = self._polish() or self._prove()
            (self.pool.folder / PROOF_LOG).write_text(output, "utf-8")
            self._publish(PROOF_LOG)
            self._write_result(proof)
        return proof

    def _take_over(self, circuit: Saved) -> None:
        """Count the folder's netlist again, and write its Verilog for the design as now read."""
        self._fetch(AIG, BLIF)
        with suppress(ToolError):  # it is damaged, and the search's best takes its place
            self._write_verilog(f"read_blif {BLIF}")
            self._saved = self._counted(circuit)
            self._publish(NETLIST, VERILOG)

    def _prove(self) -> tuple[Proof, str]:
        self._fetch(*PROVED)
        return Prover(self.pool).prove(PROVED)

    def _polish(self) -> tuple[Proof, str] | None:
        """Save a polished netlist and return its proof, if one is no worse and can be proved."""
        pool = self.pool
        wanted = pool.args.polish_seconds and pool.args.target == "fpga"
        if not (wanted and (polished := Polisher(pool).best(self.search.finalists))):
            return None
        circuit = Saved(**polished._asdict(), sequence=polished.flow.sequence)
        if not self._is_no_worse(circuit):
            return None
        blif = (pool.folder / polished.file).read_bytes()
        (pool.folder / BLIF).write_bytes(MODEL.sub(f".model {MODULE}".encode(), blif, 1))
        shutil.copyfile(pool.folder / polished.flow.end.file, pool.folder / AIG)
        self._write_verilog(f"read_blif {BLIF}")
        proof, output = Prover(pool).prove(PROVED)
        if proof != "proved":
            return None
        self._save(circuit)
        return proof, output

    def _is_no_worse(self, circuit: Saved) -> bool:
        limit = self.pool.limit
        return not self._saved or rank(circuit, limit) <= rank(self._saved, limit)

    def _save(self, circuit: Saved) -> None:
        """Publish the AIG and the netlist that are in the pool's folder."""
        (self.pool.folder / SCRIPT).write_text(_rebuild_script(self.pool, circuit))
        self._publish(NETLIST, *PROVED, SCRIPT)
        self._saved = self._counted(circuit)

    def _counted(self, circuit: Saved) -> Saved:
        """Return it with the LUTs of its BLIF file, in which two that are equal may merge."""
        if self.pool.args.library:
            return circuit
        area, delay = self.pool.figures(self.pool.run(f"read_blif {BLIF}; {self.pool.report}"))
        return circuit.model_copy(update={"area": area, "delay": delay})

    def _write_verilog(self, commands: str) -> None:
        """Write the netlist that ABC's commands give, alone and in the design's top module."""
        folder = self.pool.folder
        self.pool.run(f"{commands}; write_verilog {NETLIST}")
        gates = netlist((folder / NETLIST).read_text("utf-8", "replace"))
        top = (folder / TOP).read_text("utf-8", "replace") if (folder / TOP).exists() else ""
        (folder / NETLIST).write_text(gates, "utf-8")
        if re.search(rf"(?m)^module {MODULE}\(", top):
            gates = gates.replace(f"module {MODULE} ", f"module {RENAMED} ", 1)
        (folder / VERILOG).write_text(gates + top, "utf-8")

    def _write_result(self, proof: Proof) -> None:
        assert self._saved
        pool = self.pool
        baselines = {"initial": pool.initial, "resyn2": self.resyn2}
        self.result = {
            "best": self._saved.model_dump(),
            "baselines": {k: {"area": c.area, "delay": c.delay} for k, c in baselines.items()},
            "target": pool.args.target,
            "limit": pool.limit,
            "limit_met": self._saved.delay <= pool.limit,
            "equivalent": proof == "proved",
            "proof": proof,
            "abc_steps": self.search.steps,
        }
        (pool.folder / RESULT).write_text(json.dumps(self.result, indent=2) + "\n")
        self._publish(RESULT)

    def _publish(self, *names: str) -> None:
        for name in names:
            with replacing(self.folder / name) as draft:
                shutil.copyfile(self.pool.folder / name, draft)

    def _fetch(self, *names: str) -> None:
        for name in names:
            shutil.copyfile(self.folder / name, self.pool.folder / name)


def refuse_links(folder: Path) -> None:
    """Raise `UserError` if the folder, or a file that is read from it, is a link out of the run."""
    with file_access(f"read {folder}"):
        run = Path(os.path.realpath(folder.parent))
        for path in (folder, *(folder / name for name in (*INPUTS, *PROVED, RESULT))):
            if not Path(os.path.realpath(path)).is_relative_to(run):
                raise UserError(
                    f"{path} is a link that leads out of the run, and rlcli does not follow it.\n"
                    "If you trust it, put a copy in its place."
                )


def _rebuild_script(pool: AbcPool, circuit: Saved) -> str:
    """Return the ABC script that makes the folder's circuit from the design."""
    through_a_file = f"write_aiger -s {AIG}; read_aiger {AIG}"
    lines = [
        f"# In this folder: yosys-abc -s -f {SCRIPT}",
        "# Each step goes through a file, as it did in the search: that orders the gates.",
        pool.setup,
        f"read_aiger {DESIGN}; {through_a_file}",
        *(f"{commands}; {through_a_file}" for commands in circuit.sequence),
        *(through_blif(commands, BLIF) for commands in circuit.mapping),
        "" if circuit.mapping else f"{pool.mapping}; write_blif {BLIF}",
        f"write_verilog {NETLIST}",
        pool.report if pool.args.library else f"read_blif {BLIF}; {pool.report}",
    ]
    return "".join(f"{line}\n" for line in lines if line)


def _read_saved(folder: Path) -> Saved | None:
    """Return the circuit that the folder holds, or None if any of it is missing or damaged."""
    try:
        saved = Saved.model_validate(json.loads((folder / RESULT).read_bytes())["best"])
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return saved if all((folder / name).is_file() for name in (*PROVED, SCRIPT)) else None
