"""The flags of `rlcli test` and `rlcli display`."""

from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from typer import Option

from rlcli.cli.flags import GameArgs, parse_game_args
from rlcli.evaluation.settings import DisplaySettings, PlaySettings

Checkpoint = Annotated[
    Path | None,
    Option(
        metavar="PATH",
        help="A checkpoint, or a run for its best one. (the newest run under ./runs)",
    ),
]
Episodes = Annotated[str, Option(metavar="COUNT", help="Whole episodes to play.")]
Seed = Annotated[
    str,
    Option("--seed", metavar="SEED", help="Gives each episode a seed that training never uses."),
]
MaxSteps = Annotated[
    str | None, Option(metavar="STEPS", help="Where an episode is cut off. (the game's own cap)")
]
Epsilon = Annotated[
    str | None, Option(metavar="0..1", help="Share of random actions. (the run's test-epsilon)")
]
Greedy = Annotated[
    bool | None,
    Option(
        "--greedy/--sample",
        help="Always take the best action, or draw from a policy's probabilities.",
        show_default=False,
    ),
]
Video = Annotated[Path | None, Option(metavar="FILE", help="Record all episodes as .mp4 or .gif.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object, and the rest on stderr.")]


SettingsT = TypeVar("SettingsT", bound=PlaySettings)


class LogLevel(StrEnum):
    none = "none"
    episode = "episode"
    step = "step"


def test(
    context: typer.Context,
    checkpoint: Checkpoint = None,
    episodes: Episodes = "10",
    seed: Seed = "0",
    max_steps: MaxSteps = None,
    epsilon: Epsilon = None,
    greedy: Greedy = None,
    game_arg: GameArgs = None,
    video: Video = None,
    json: Json = False,
) -> None:
    """Score a trained agent on fresh episodes."""
    settings = _read(PlaySettings, context.params)
    from rlcli.cli.views.testing import run_test

    run_test(checkpoint, settings, video=video, as_json=json)


def display(
    context: typer.Context,
    checkpoint: Checkpoint = None,
    episodes: Episodes = "3",
    seed: Seed = "0",
    max_steps: MaxSteps = None,
    epsilon: Epsilon = None,
    greedy: Greedy = None,
    game_arg: GameArgs = None,
    video: Video = None,
    json: Json = False,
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
) -> None:
    """Watch a trained agent: in a window or, with no screen, in the terminal."""
    settings = _read(DisplaySettings, context.params)
    from rlcli.cli.views.displaying import run_display

    run_display(checkpoint, settings, video=video, log=log, best_frame=best_frame, as_json=json)


def _read(model: type[SettingsT], flags: Mapping[str, Any]) -> SettingsT:
    values = {name: value for name, value in flags.items() if name in model.model_fields}
    return model.parse(values | {"game_args": parse_game_args(flags["game_arg"])}, "option")
