"""`rlcli plot`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from rlcli.cli.flags import Runs


class Axis(StrEnum):
    steps = "steps"
    minutes = "minutes"


def plot(
    runs: Runs,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A .png, .svg or .pdf. (the terminal)")
    ] = None,
    column: Annotated[
        str | None, Option(metavar="NAME", help="Any that is logged. (validation_reward)")
    ] = None,
    x: Annotated[Axis, Option("--x", help="The horizontal axis.")] = Axis.steps,
) -> None:
    """Draw learning curves, with a band over the seeds and a panel for each game."""
    from rlcli.cli.views.plotting import run_plot

    run_plot(runs, out, column, x.value)
