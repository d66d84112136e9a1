"""The `rlcli` command."""

import io
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from rlcli import __version__
from rlcli.cli.command import Command, Group
from rlcli.cli.commands import experiments, play, resume, train
from rlcli.cli.commands.list import list_
from rlcli.cli.views.console import errors
from rlcli.errors import UserError
from rlcli.system import process
from rlcli.system.paths import with_paths_shown

app = typer.Typer(
    name="rlcli",
    cls=Group,
    help="Train, test and watch reinforcement-learning agents.",
    epilog="Start with: rlcli train dddqn --game Pong",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.add_typer(train.app, name="train")
app.add_typer(experiments.tune_app, name="tune")
command: Callable[..., None]
for command in (resume.resume, play.test, play.display, play.check):
    app.command(cls=Command)(command)
app.command("list", cls=Command)(list_)
for command in (experiments.run, experiments.compare, experiments.plot, play.inspect, play.export):
    app.command(cls=Command)(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"rlcli {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    pass


def main() -> None:
    process.tune()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a character that the locale lacks is no error
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="rlcli")
    except UserError as error:
        errors.print("Error:", style="bold red", end=" ")
        errors.print(with_paths_shown(str(error)))
        sys.exit(2)
