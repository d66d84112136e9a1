"""`rlcli run`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from rlcli.experiments.settings import Resources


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
    from rlcli.cli.views.running import run_experiment

    raise typer.Exit(run_experiment(experiment, out, resources, dry_run=dry_run))
