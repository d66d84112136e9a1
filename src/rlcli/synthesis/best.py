"""The folder that a run hands back: its best circuit, how to rebuild it, and the proof."""

import json
import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from rlcli.errors import UserError, file_access
from rlcli.runs.durable import replacing
from rlcli.synthesis.abc_pool import AbcPool
from rlcli.synthesis.circuit import Figure, Flow, rank
from rlcli.synthesis.design import DESIGN, LIBRARY
from rlcli.synthesis.elaboration import ELABORATED, REGISTERS, TOP
from rlcli.synthesis.polish import Polisher, through_blif
from rlcli.synthesis.programs import AbcError
from rlcli.synthesis.proof import Proof, prove
from rlcli.synthesis.search import Search
from rlcli.synthesis.verilog import MODULE, netlist, replacement

AIG, NETLIST, BLIF, VERILOG = f"{MODULE}.aig", f"{MODULE}.v", "mapped.blif", "mapped.v"
SCRIPT, RESULT, PROOF_LOG = "rebuild.abc", "result.json", "proof.log"
INPUTS, OUTPUTS = (DESIGN, ELABORATED, LIBRARY, REGISTERS, TOP), (AIG, BLIF, VERILOG, SCRIPT)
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
            for name in INPUTS:
                if (self.pool.folder / name).exists():
                    self._publish(name)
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
                pool.run(f"read_aiger {AIG}; {_map_and_write(pool)}")
                self._write_verilog()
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
        for name in (AIG, BLIF):
            shutil.copyfile(self.folder / name, self.pool.folder / name)
        with suppress(AbcError):  # it is damaged, and the search's best takes its place
            self.pool.run(f"read_blif {BLIF}; write_verilog {NETLIST}")
            self._write_verilog()
            self._saved = self._counted(circuit)
            for name in (NETLIST, VERILOG):
                self._publish(name)

    def _prove(self) -> tuple[Proof, str]:
        for name in (AIG, BLIF, VERILOG):
            shutil.copyfile(self.folder / name, self.pool.folder / name)
        return prove(self.pool, [AIG, BLIF], VERILOG)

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
        pool.run(f"read_blif {BLIF}; write_verilog {NETLIST}")
        self._write_verilog()
        proof, output = prove(pool, [AIG, BLIF], VERILOG)
        if proof != "proved":
            return None
        self._save(circuit)
        return proof, output

    def _is_no_worse(self, circuit: Saved) -> bool:
        limit = self.pool.limit
        return not self._saved or rank(circuit, limit) <= rank(self._saved, limit)

    def _save(self, circuit: Saved) -> None:
        """Publish the AIG and the netlist that are in the pool's folder."""
        pool = self.pool
        (pool.folder / SCRIPT).write_text(rebuild_script(pool, circuit.sequence, circuit.mapping))
        for name in (NETLIST, *OUTPUTS):
            self._publish(name)
        self._saved = self._counted(circuit)

    def _counted(self, circuit: Saved) -> Saved:
        """Return it with the LUTs of its BLIF file, in which two that are equal may merge."""
        if self.pool.args.library:
            return circuit
        area, delay = self.pool.figures(self.pool.run(f"read_blif {BLIF}; {self.pool.report}"))
        return circuit.model_copy(update={"area": area, "delay": delay})

    def _write_verilog(self) -> None:
        """Make ABC's Verilog, in the pool's folder, into the two files for the user."""
        folder = self.pool.folder
        gates = netlist((folder / NETLIST).read_text("utf-8", "replace"))
        top = (folder / TOP).read_text("utf-8", "replace") if (folder / TOP).exists() else ""
        (folder / NETLIST).write_text(gates, "utf-8")
        (folder / VERILOG).write_text(replacement(gates, top), "utf-8")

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

    def _publish(self, name: str) -> None:
        with replacing(self.folder / name) as draft:
            shutil.copyfile(self.pool.folder / name, draft)


def refuse_links(folder: Path) -> None:
    """Raise `UserError` if the folder, or a file that is read from it, is a link out of the run."""
    with file_access(f"read {folder}"):
        run = Path(os.path.realpath(folder.parent))
        for path in (folder, *(folder / name for name in (*INPUTS, AIG, BLIF, VERILOG, RESULT))):
            if not Path(os.path.realpath(path)).is_relative_to(run):
                raise UserError(
                    f"{path} is a link that leads out of the run, and rlcli does not follow it.\n"
                    "If you trust it, put a copy in its place."
                )


def rebuild_script(pool: AbcPool, sequence: Sequence[str], mapping: Sequence[str]) -> str:
    """Return the ABC script that makes the folder's circuit from the design."""
    through_a_file = f"write_aiger -s {AIG}; read_aiger {AIG}"
    lines = [
        f"# In this folder: yosys-abc -s -f {SCRIPT}",
        "# Each step goes through a file, as it did in the search: that orders the gates.",
        pool.setup,
        f"read_aiger {DESIGN}; {through_a_file}",
        *(f"{commands}; {through_a_file}" for commands in sequence),
        *(through_blif(commands, BLIF) for commands in mapping),
        f"write_verilog {NETLIST}" if mapping else _map_and_write(pool),
        pool.report if pool.args.library else f"read_blif {BLIF}; {pool.report}",
    ]
    return "".join(f"{line}\n" for line in lines if line)


def _map_and_write(pool: AbcPool) -> str:
    return f"{pool.mapping}; write_blif {BLIF}; write_verilog {NETLIST}"


def _read_saved(folder: Path) -> Saved | None:
    """Return the circuit that the folder holds, or None if any of it is missing or damaged."""
    try:
        saved = Saved.model_validate(json.loads((folder / RESULT).read_bytes())["best"])
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return saved if all((folder / name).is_file() for name in OUTPUTS) else None
