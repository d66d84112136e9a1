"""How `test` and `display` play."""

from typing import Annotated, Any, Literal

from pydantic import Field

from rlcli.settings.fields import Count, Fraction, Model, Positive, Real


class PlaySettings(Model):
    """None leaves the choice to the checkpoint or the game."""

    episodes: Annotated[Positive, Field(le=100_000)]
    seed: Count
    max_steps: Positive | None
    epsilon: Fraction | None
    greedy: bool | None
    game_args: dict[str, Any]


class DisplaySettings(PlaySettings):
    fps: Annotated[Real, Field(ge=0.1, le=1_000_000)] | None
    log_level: Literal["none", "episode", "step"]
