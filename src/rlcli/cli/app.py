"""The `rlcli` command."""

import sys
from typing import Annotated

import typer

from rlcli import __version__, process
from rlcli.cli.commands import compare, display, inspect, plot, resume, run, test, train
from rlcli.cli.commands.list import list_
from rlcli.cli.views.console import errors
from rlcli.errors import UserError

app = typer.Typer(
    name="rlcli",
    help="Train, test and watch reinforcement-learning agents.",
    epilog="Start with: rlcli train dddqn --game Pong",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(train.app, name="train")
app.command()(resume.resume)
app.command()(test.test)
app.command()(display.display)
app.command("list")(list_)
for command in (run.run, compare.compare, plot.plot, inspect.inspect):
    app.command(rich_help_panel="Experiments")(command)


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
    try:
        app(prog_name="rlcli")
    except UserError as error:
        errors.print("Error:", style="bold red", end=" ")
        errors.print(str(error))
        sys.exit(2)
