"""The flags of `rlcli run`, `compare`, `plot` and `inspect`."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from rlcli.cli.play import Checkpoint, Episodes, Json, MaxSteps, Seed
from rlcli.experiments.settings import CompareSettings, InspectSettings, Resources

Runs = Annotated[list[Path], Argument(metavar="RUN...", help="Runs, or folders of runs.")]


class Format(StrEnum):
    table = "table"
    markdown = "markdown"
    csv = "csv"
    json = "json"


class Axis(StrEnum):
    steps = "steps"
    minutes = "minutes"


def run(
    experiment: Annotated[Path, Argument(metavar="EXPERIMENT.toml", help="A grid of runs.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The runs' folder. (runs/<the file's name>)")
    ] = None,
    jobs: Annotated[
        str | None, Option(metavar="COUNT", help="Runs at a time. (one a core, as memory allows)")
    ] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Train on this Ray cluster: HOST:PORT or auto.")
    ] = None,
    cpus: Annotated[
        str | None, Option(metavar="COUNT", help="CPUs that a run asks of Ray. (1)")
    ] = None,
    gpus: Annotated[
        str | None, Option(metavar="COUNT", help="GPUs that a run asks of Ray, such as 0.5. (0)")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check and list the runs.")] = False,
) -> None:
    """Train a grid of runs. Given again, it goes on with those that have not finished."""
    resources = Resources.parse({"jobs": jobs, "ray": ray, "cpus": cpus, "gpus": gpus}, "option")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # runs may share a GPU
    from rlcli.cli.views.running import run_experiment

    raise typer.Exit(run_experiment(experiment, out, resources, dry_run=dry_run))


def compare(
    runs: Runs,
    episodes: Episodes = "10",
    seed: Seed = "0",
    max_steps: MaxSteps = None,
    score: Annotated[
        str | None,
        Option(
            "--score",
            metavar="SCORE",
            help="Give steps and minutes to this. (--stop-at, or Gymnasium's threshold)",
        ),
    ] = None,
    format_: Annotated[Format, Option("--format", help="What is printed.")] = Format.table,
    json: Json = False,
) -> None:
    """Score each configuration's last policies, with intervals over its seeds."""
    values = {"episodes": episodes, "seed": seed, "max_steps": max_steps, "score": score}
    settings = CompareSettings.parse(values, "option")
    from rlcli.cli.views.comparing import run_compare

    run_compare(runs, settings, Format.json if json else format_)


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


def inspect(
    checkpoint: Checkpoint = None,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="Draw first filters and activations: .png, .svg or .pdf."),
    ] = None,
    npz: Annotated[
        Path | None, Option(metavar="FILE.npz", help="Write weights and activations for NumPy.")
    ] = None,
    layer: Annotated[
        list[str] | None, Option(metavar="NAME", help="A layer for --npz; repeat it. (all)")
    ] = None,
    seed: Seed = "0",
    step: Annotated[
        str, Option("--step", metavar="STEP", help="Where in an episode the observation is from.")
    ] = "100",
) -> None:
    """Show a checkpoint's game, settings and layers, and what they make of an observation."""
    settings = InspectSettings.parse({"seed": seed, "step": step}, "option")
    from rlcli.cli.views.inspecting import run_inspect

    run_inspect(checkpoint, settings, out=out, npz=npz, layers=layer or [])
