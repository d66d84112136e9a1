"""`rlcli resume`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rlcli.cli import flags
from rlcli.cli.views.console import console, quoted
from rlcli.system import process

if TYPE_CHECKING:
    from rlcli.runs.parts import Parts


@flags.with_overrides
def resume(
    overrides: "Parts",
    run: Annotated[
        Path | None, typer.Argument(help="A run's folder. (the newest under ./runs)")
    ] = None,
    steps: Annotated[
        str | None, typer.Option("--steps", metavar="STEPS", help="A new total for the whole run.")
    ] = None,
    max_seconds: Annotated[
        str | None, typer.Option(metavar="SECONDS", help="A new time limit for the whole run.")
    ] = None,
    device: Annotated[
        str | None, typer.Option(metavar="auto|cpu|gpu", help="Where the networks run from now on.")
    ] = None,
    callback: flags.Callbacks = None,
    no_callbacks: Annotated[
        bool, typer.Option("--no-callbacks", help="Go on without the run's callbacks.")
    ] = False,
) -> None:
    """Go on with a stopped run as if it had never stopped, or extend a finished one."""
    process.trains_one_run.set()
    from rlcli.cli.views.training import follow_to_exit
    from rlcli.experiments.tuning.layout import refuse_part_of_search
    from rlcli.runs import folder
    from rlcli.training.resuming import resumption

    refuse_part_of_search(run := run or folder.newest())
    length = {"steps": steps, "max_seconds": max_seconds}
    callbacks = callback or ([] if no_callbacks else None)
    with resumption(run, overrides, callbacks, device, **length) as resumed:
        if resumed.groups:
            raise typer.Exit(follow_to_exit(resumed.events()))
    problems = [
        x for each in folder.runs_in(resumed.root) if (x := folder.record(each).get("problem"))
    ]
    console.print(
        f"{quoted(resumed.root)} has finished.", *problems, "To extend it, give a new total:"
    )
    console.print(f"  rlcli resume {quoted(resumed.root)} --steps N", style="cyan")
    raise typer.Exit(1 if problems else 0)
