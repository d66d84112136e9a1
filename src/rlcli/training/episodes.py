"""What is known of a finished episode, and of several."""

from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from scipy.special import stdtrit


class Episode(NamedTuple):
    """`score` is the game's own, unclipped. `truncated` says that it was cut off."""

    score: float
    length: int
    truncated: bool
    metrics: Mapping[str, float]


def mean_score(episodes: Sequence[Episode]) -> float | None:
    return fmean(episode.score for episode in episodes) if episodes else None


def mean_metrics(episodes: Sequence[Episode]) -> dict[str, float]:
    names = episodes[0].metrics if episodes else ()
    return {name: fmean(episode.metrics[name] for episode in episodes) for name in names}


def lower_bound(episodes: Sequence[Episode], confidence: float) -> float:
    """The score that the true mean exceeds with this confidence, by Student's t."""
    scores = [episode.score for episode in episodes]
    t = float(stdtrit(len(scores) - 1, confidence))
    return fmean(scores) - t * stdev(scores) / len(scores) ** 0.5
