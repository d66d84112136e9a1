"""`rlcli compare`."""

from enum import StrEnum
from typing import Annotated

import typer
from typer import Option

from rlcli.cli import flags
from rlcli.evaluation.settings import CompareSettings


class Format(StrEnum):
    table = "table"
    markdown = "markdown"
    csv = "csv"
    json = "json"


def compare(
    context: typer.Context,
    runs: flags.Runs,
    episodes: flags.Episodes = "10",
    seed: flags.Seed = "0",
    max_steps: flags.MaxSteps = None,
    score: Annotated[
        str | None,
        Option(
            "--score",
            metavar="SCORE",
            help="Give steps and minutes to this. (--stop-at, or Gymnasium's threshold)",
        ),
    ] = None,
    format_: Annotated[Format, Option("--format", help="What is printed.")] = Format.table,
    json: flags.Json = False,
    trust: flags.Trust = False,
    agent: flags.AgentAgain = None,
    game: flags.GameAgain = None,
    wrapper: flags.WrappersAgain = None,
    torso: flags.TorsoAgain = None,
    game_arg: flags.GameArgs = None,
) -> None:
    """Score each configuration's last policies, with intervals over its seeds."""
    values = {"episodes": episodes, "seed": seed, "max_steps": max_steps, "score": score}
    settings = CompareSettings.parse(values, "option")
    from rlcli.cli.views.comparing import run_compare

    run_compare(runs, settings, flags.given_parts(context.params), Format.json if json else format_)
