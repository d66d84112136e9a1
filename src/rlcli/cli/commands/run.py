"""`rlcli run`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from rlcli.cli import flags
from rlcli.experiments.settings import Resources


def run(
    experiment: Annotated[Path, Argument(metavar="EXPERIMENT.toml", help="A grid of runs.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The runs' folder. (runs/<the file's name>)")
    ] = None,
    jobs: flags.Jobs = None,
    ray: flags.Ray = None,
    cpus: flags.Cpus = None,
    gpus: flags.Gpus = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check and list the runs.")] = False,
) -> None:
    """Train a grid of runs. Given again, it goes on with those that have not finished."""
    resources = Resources.parse({"jobs": jobs, "ray": ray, "cpus": cpus, "gpus": gpus}, "option")
    from rlcli.cli.views.running import run_experiment

    raise typer.Exit(run_experiment(experiment, out, resources, dry_run=dry_run))
