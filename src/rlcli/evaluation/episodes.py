"""What is known of a finished episode, and of several."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

Statistic = Callable[[list[float]], float]


class Episode(NamedTuple):
    """`score` is the game's own, unclipped. `truncated` says that it was cut off.

    A metric is None if the game did not report it in this episode.
    """

    score: float
    length: int
    truncated: bool
    metrics: Mapping[str, float | None]


def mean_score(episodes: Sequence[Episode]) -> float | None:
    return fmean(episode.score for episode in episodes) if episodes else None


def mean_metrics(episodes: Sequence[Episode]) -> dict[str, float | None]:
    names = episodes[0].metrics if episodes else ()
    return {name: of_known(fmean, (e.metrics[name] for e in episodes)) for name in names}


def of_known(statistic: Statistic, values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistic(known) if known else None


def lower_bound(episodes: Sequence[Episode], confidence: float) -> float:
    """The score that the true mean exceeds with this confidence, by Student's t."""
    from scipy.special import stdtrit  # it is slow to import, and few runs come here

    scores = [episode.score for episode in episodes]
    t = float(stdtrit(len(scores) - 1, confidence))
    return fmean(scores) - t * stdev(scores) / len(scores) ** 0.5
