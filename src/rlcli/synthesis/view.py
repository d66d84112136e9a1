"""What a run of Synthesis says of its circuit."""

from pathlib import Path

from rich.console import Group, RenderableType
from rich.text import Text

from rlcli.cli.views.console import number, table
from rlcli.runs.folder import BEST_CIRCUIT
from rlcli.synthesis import Synthesis
from rlcli.synthesis.best import PROOF_LOG, VERILOG, result_in
from rlcli.synthesis.design import REGISTERS

UNITS = {"fpga": ("LUTs", "levels"), "cells": ("area", "ps")}
PROOFS = {
    "proved": Text("ABC proved it equivalent to the design.", "green"),
    "different": Text("It is NOT equivalent to the design: do not use it.", "bold red"),
    "failed": Text(f"It is not proved equivalent: the proof failed, as {PROOF_LOG} tells.", "red"),
    "undecided": Text(
        "It is not proved equivalent: ABC did not decide in time (--game-arg proof_seconds).",
        "yellow",
    ),
}


def best_so_far(game: Synthesis) -> str:
    best, (area, delay) = game.search.best.end, UNITS[game.options.target]
    return f"best circuit {number(best.area)} {area}, {number(best.delay)} {delay}"


def outcome(run: Path) -> RenderableType:
    folder, result = run / BEST_CIRCUIT, result_in(run / BEST_CIRCUIT)
    (area, delay), limit = UNITS[result["target"]], result["limit"]
    initial, resyn2 = result["baselines"]["initial"], result["baselines"]["resyn2"]
    rows = table("circuit", area, "change", delay, f"within {number(limit)}", numbers=True)
    for name, row in {"unoptimised": initial, "resyn2": resyn2, "ours": result["best"]}.items():
        rows.add_row(
            name,
            number(row["area"]),
            f"{row['area'] / initial['area'] - 1:+.1%}" if row is not initial else "",
            number(row["delay"]),
            "yes" if row["delay"] <= limit else "no",
            style="bold" if name == "ours" else None,
        )
    notes = [PROOFS[result["proof"]]]
    if not result["limit_met"]:
        notes.insert(0, Text("No circuit met the limit: ours is the closest.", "yellow"))
    steps = len(result["best"]["sequence"])
    notes.append(Text(f"Circuit: {folder} ({steps} of {result['abc_steps']:,} ABC steps)"))
    if (folder / REGISTERS).exists():
        notes.append(
            Text(f"The top module, with the registers, is {REGISTERS}; it uses {VERILOG}.")
        )
    return Group(rows, *notes)
