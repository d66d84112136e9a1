"""What a run of Synthesis prints about its circuit."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from rlcli.synthesis.best import PROOF_LOG, VERILOG
from rlcli.synthesis.elaboration import REGISTERS, TOP
from rlcli.synthesis.search import Search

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


def status(search: Search) -> str:
    """Return the best circuit so far in a few words."""
    best, (area, delay) = search.best.end, UNITS[search.pool.args.target]
    return f"best circuit {_number(best.area)} {area}, {_number(best.delay)} {delay}"


def summary(result: Mapping[str, Any], folder: Path) -> RenderableType:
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
