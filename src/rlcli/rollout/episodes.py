"""What is known of a finished episode, and of several."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any, NamedTuple, Self

import numpy as np

from rlcli import rl

Statistic = Callable[[list[float]], float]


class Episode(NamedTuple):
    """A finished episode. `score` is the game's own, unclipped; `truncated` means not terminated.

    A metric is None if the game did not report it in this episode.
    """

    score: float
    length: int
    truncated: bool
    metrics: Mapping[str, float | None]
    lead: float | None = None  # over its opponents, in a match

    @classmethod
    def of(
        cls, score: Any, length: Any, truncated: Any, metrics: Iterable[tuple[str, Any]]
    ) -> Self:
        """Make it of NumPy's numbers. A metric that is not finite was not reported."""
        known = {name: float(x) if math.isfinite(x) else None for name, x in metrics}
        return cls(float(score), int(length), bool(truncated), known)

    def is_cut_off(self, cap: int, time_limit: int | None) -> bool:
        """Return whether rlcli's `cap` on its steps ended it, and not the game's own limit."""
        return self.truncated and self.length == cap and cap != time_limit


class Scene(NamedTuple):
    """One step of the episode with this `number`, counted from 1, for `display` and its like.

    `episode` is all of it so far, and `inputs` is what the agent decided on, with its carry. The
    rest is as the game gave it, and a compiled game gives only the picture.
    """

    number: int
    decision: rl.Decision
    reward: float
    episode: Episode
    over: bool
    picture: np.ndarray | None = None
    watched: Mapping[str, float] = {}
    inputs: tuple[rl.Observation, rl.Carry] | None = None
    observation: Any = None
    next_observation: Any = None
    truncated: bool = False  # the game's own flag, which a step that terminated may have too


class Gain(NamedTuple):
    """How far one policy scored above another on the same episodes, with its standard error."""

    mean: float
    error: float
    episodes: int

    @classmethod
    def of(cls, ours: Sequence[float], theirs: Sequence[float]) -> Self:
        gains = [a - b for a, b in zip(ours, theirs, strict=False)]
        error = stdev(gains) / len(gains) ** 0.5 if len(gains) > 1 else 0
        return cls(fmean(gains), error, len(gains))

    def lower_bound(self, confidence: float) -> float:
        """Return what the true gain exceeds with this confidence, by Student's t."""
        from scipy.special import stdtrit  # it is slow to import, and many runs never come here

        return self.mean - float(stdtrit(self.episodes - 1, confidence)) * self.error

    def interval(self, confidence: float) -> list[float]:
        low = self.lower_bound((1 + confidence) / 2)
        return [low, 2 * self.mean - low]


def mean_score(episodes: Sequence[Episode]) -> float | None:
    return fmean(episode.score for episode in episodes) if episodes else None


def mean_metrics(episodes: Sequence[Episode]) -> dict[str, float | None]:
    names = episodes[0].metrics if episodes else ()
    return {name: of_known(fmean, (e.metrics[name] for e in episodes)) for name in names}


def of_known(statistic: Statistic, values: Iterable[float | None]) -> float | None:
    """Return a statistic of the values that are not None, or None if all are."""
    known = [value for value in values if value is not None]
    return statistic(known) if known else None
