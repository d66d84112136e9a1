"""`rlcli display`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from rlcli.cli import flags
from rlcli.evaluation.settings import DisplaySettings


class LogLevel(StrEnum):
    none = "none"
    episode = "episode"
    step = "step"


def display(
    context: typer.Context,
    checkpoint: flags.Checkpoint = None,
    episodes: flags.Episodes = "3",
    seed: flags.Seed = "0",
    max_steps: flags.MaxSteps = None,
    epsilon: flags.Epsilon = None,
    greedy: flags.Greedy = None,
    game_arg: flags.GameArgs = None,
    video: flags.Video = None,
    json: flags.Json = False,
    fps: Annotated[
        str | None, Option(metavar="RATE", help="Steps shown a second. (the game's own speed)")
    ] = None,
    log_level: Annotated[
        LogLevel, Option(help="Print nothing, a line an episode, or also a line a decision.")
    ] = LogLevel.episode,
    log: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Append a row for each episode.")
    ] = None,
    best_frame: Annotated[
        Path | None, Option(metavar="FILE", help="Save the picture at the highest score.")
    ] = None,
    trust: flags.Trust = False,
    agent: flags.AgentAgain = None,
    game: flags.GameAgain = None,
    wrapper: flags.WrappersAgain = None,
    torso: flags.TorsoAgain = None,
) -> None:
    """Watch a trained agent: in a window or, with no screen, in the terminal."""
    settings, given = DisplaySettings.from_flags(context.params), flags.given_parts(context.params)
    from rlcli.cli.views.displaying import run_display
    from rlcli.evaluation.evaluation import Evaluation

    evaluation = Evaluation.open(checkpoint, settings, given)
    run_display(evaluation, settings, video=video, log=log, best_frame=best_frame, as_json=json)
