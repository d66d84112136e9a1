"""What is known of a finished episode, and of several."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean, stdev
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from rlcli.games.compiled import CompiledGame
from rlcli.games.jax_game import EpisodeState

Statistic = Callable[[list[float]], float]


class Episode(NamedTuple):
    """A finished episode. `score` is the game's own, unclipped; `truncated` means not terminated.

    A metric is None if the game did not report it in this episode.
    """

    score: float
    length: int
    truncated: bool
    metrics: Mapping[str, float | None]

    def is_cut_off(self, cap: int, time_limit: int | None) -> bool:
        """Return whether rlcli's `cap` on its steps ended it, and not the game's own limit."""
        return self.truncated and self.length == cap and cap != time_limit


class Endings(NamedTuple):
    """Episodes of a JAX game as they stood after a step. One that went on has a `length` of 0."""

    length: Int[Array, "*time env"]
    score: Float[Array, "*time env"]
    truncated: Bool[Array, "*time env"]
    metrics: list[Float[Array, "*time env"]]

    @classmethod
    def of(cls, game: CompiledGame, episodes: EpisodeState) -> Self:
        length = jnp.where(episodes.terminated | episodes.truncated, episodes.length, 0)
        return cls(length, episodes.score, episodes.truncated, jax.vmap(game.metrics)(episodes))

    def episode(self, index: int, metric_names: Sequence[str]) -> Episode:
        values = (metric[index].item() for metric in self.metrics)
        metrics = zip(metric_names, (x if math.isfinite(x) else None for x in values), strict=True)
        score, length, truncated = (
            x[index].item() for x in (self.score, self.length, self.truncated)
        )
        return Episode(score, length, truncated, dict(metrics))


def mean_score(episodes: Sequence[Episode]) -> float | None:
    return fmean(episode.score for episode in episodes) if episodes else None


def mean_metrics(episodes: Sequence[Episode]) -> dict[str, float | None]:
    names = episodes[0].metrics if episodes else ()
    return {name: of_known(fmean, (e.metrics[name] for e in episodes)) for name in names}


def of_known(statistic: Statistic, values: Iterable[float | None]) -> float | None:
    """Return a statistic of the values that are not None, or None if all are."""
    known = [value for value in values if value is not None]
    return statistic(known) if known else None


def lower_bound(episodes: Sequence[Episode], confidence: float) -> float:
    """Return the score that the true mean exceeds with this confidence, by Student's t."""
    from scipy.special import stdtrit  # it is slow to import, and few runs come here

    scores = [episode.score for episode in episodes]
    t = float(stdtrit(len(scores) - 1, confidence))
    return fmean(scores) - t * stdev(scores) / len(scores) ** 0.5
