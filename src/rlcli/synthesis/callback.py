"""The callback that every run of Synthesis gets, and what it prints about the circuit."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from rlcli.runs.folder import RESULTS
from rlcli.synthesis.best import PROOF_LOG, VERILOG, BestFolder
from rlcli.synthesis.design import REGISTERS, TOP
from rlcli.synthesis.search import Search

NOT_EQUIVALENT = "Its circuit is NOT equivalent to the design: do not use it."
NOT_PROVED = "Its circuit is not proved equivalent to the design."

UNITS = {"fpga": ("LUTs", "levels"), "cells": ("area", "ps")}
PROOFS = {
    "not tried": Text("It is not proved equivalent: the run ended before the proof.", "yellow"),
    "proved": Text("Yosys and ABC proved it equivalent to the design.", "green"),
    "different": Text("It is NOT equivalent to the design: do not use it.", "bold red"),
    "failed": Text(f"It is not proved equivalent: the proof failed, as {PROOF_LOG} tells.", "red"),
    "undecided": Text(
        "It is not proved equivalent: the proof ran out of time (--game-arg proof_seconds).", "red"
    ),
    "no design": Text(
        "It is not proved equivalent: the design has moved or changed, and the run has no copy.\n"
        "Set `design` in its config.toml to the files that it began with, and resume it.",
        "red",
    ),
}


class KeepBestCircuit:
    """Keeps the best circuit so far in the run's folder, and proves it as the run ends.

    A seed's search begins with its environments, so `get_search` is not called before `on_start`.
    """

    def __init__(self, get_search: Callable[[], Search]) -> None:
        self.get_search = get_search
        self.best: BestFolder | None = None

    def on_start(self, run: Path) -> None:
        self.best = BestFolder(self.get_search(), run / RESULTS)

    def on_rollout(self) -> None:
        if self.best:
            self.best.update()

    def __call__(self, epoch: object) -> None:
        self.on_rollout()  # validation may have found a better circuit too

    def on_end(self) -> str | None:
        if not self.best or (proof := self.best.finish()) == "proved":
            return None
        return NOT_EQUIVALENT if proof == "different" else NOT_PROVED

    def status(self) -> str | None:
        if not self.best:
            return None
        best, (area, delay) = self.best.search.best.end, UNITS[self.best.pool.args.target]
        return f"best circuit {_number(best.area)} {area}, {_number(best.delay)} {delay}"

    def curve_point(self) -> float | None:
        return self.best.search.best.end.area if self.best else None

    def summary(self) -> RenderableType | None:
        return _summary(self.best.result, self.best.folder) if self.best else None

    def close(self) -> None:
        if self.best:
            self.best.pool.close()


def _summary(result: Mapping[str, Any], folder: Path) -> RenderableType:
    """Return a table of the best circuit beside the baselines, and the outcome of the proof."""
    (area, delay), limit = UNITS[result["target"]], result["limit"]
    initial, resyn2 = result["baselines"]["initial"], result["baselines"]["resyn2"]
    headings = area, "change", delay, f"within {_number(limit)}"
    columns = (Column(heading, justify="right", overflow="fold") for heading in headings)
    table = Table("circuit", *columns, box=box.SIMPLE, pad_edge=False, collapse_padding=True)
    for name, row in {"unoptimised": initial, "resyn2": resyn2, "ours": result["best"]}.items():
        table.add_row(
            name,
            _number(row["area"]),
            f"{row['area'] / initial['area'] - 1:+.1%}" if row is not initial else "",
            _number(row["delay"]),
            "yes" if row["delay"] <= limit else "no",
            style="bold" if name == "ours" else None,
        )
    notes = [PROOFS[result["proof"]]]
    if not result["limit_met"]:
        notes.insert(0, Text("No circuit met the limit: ours is the closest.", "yellow"))
    steps = len(result["best"]["sequence"])
    notes.append(Text(f"Circuit: {folder} ({steps} of {result['abc_steps']:,} ABC steps)"))
    if (folder / TOP).exists() and result["equivalent"]:
        notes.append(Text(f"{VERILOG} has the design's module and ports, and can replace it."))
    elif (folder / REGISTERS).exists() and not (folder / TOP).exists():
        notes.append(
            Text(f"The top module, with the registers, is {REGISTERS}; it uses {VERILOG}.")
        )
    return Group(table, *notes)


def _number(value: float) -> str:
    if value >= 1000 or value == round(value):
        return f"{round(value):,}"
    return f"{value:.2f}" if value >= 1 else f"{value:.3g}"
