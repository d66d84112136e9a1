"""How `test`, `display`, `compare` and `inspect` play."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from rlcli.settings.fields import Count, Fraction, Model, Positive, Real


class PlaySettings(Model):
    """The episodes to play, and how. None leaves the choice to the checkpoint or the game."""

    episodes: Annotated[Positive, Field(le=100_000)] = 1
    seed: Count
    max_steps: Positive | None = None
    epsilon: Fraction | None = None
    greedy: bool | None = None

    @classmethod
    def from_flags(cls, flags: Mapping[str, Any]) -> Self:
        """Pick these settings out of all of a command's flags, and check them."""
        return cls.parse({name: flags[name] for name in cls.model_fields}, "option")


class DisplaySettings(PlaySettings):
    fps: Annotated[Real, Field(ge=0.1, le=1_000_000)] | None
    log_level: Literal["none", "episode", "step"]


class CompareSettings(PlaySettings):
    score: Real | None


class InspectSettings(PlaySettings):
    step: Count
