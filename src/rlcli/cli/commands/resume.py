"""`rlcli resume`."""

from pathlib import Path
from typing import Annotated

import typer

from rlcli.cli.views.console import console, quoted


def resume(
    run: Annotated[
        Path | None, typer.Argument(help="A run's folder. (the newest under ./runs)")
    ] = None,
    steps: Annotated[
        str | None, typer.Option("--steps", metavar="STEPS", help="A new total for the whole run.")
    ] = None,
    max_seconds: Annotated[
        str | None, typer.Option(metavar="SECONDS", help="A new time limit for the whole run.")
    ] = None,
) -> None:
    """Go on with a stopped run as if it had never stopped, or extend a finished one."""
    from rlcli.cli.views.training import follow
    from rlcli.training.resuming import resumption

    with resumption(run, steps=steps, max_seconds=max_seconds) as resumed:
        if not resumed.groups:
            console.print(f"{resumed.root} has finished. To extend it, give a new total:")
            console.print(f"  rlcli resume {quoted(resumed.root)} --steps N", style="cyan")
        else:
            raise typer.Exit(follow(resumed.groups[0], resumed.events()))
