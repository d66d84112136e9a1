"""Statistics over seeds, after Agarwal et al. 2021. The last axis of `values` is the seeds."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

CONFIDENCE, RESAMPLES = 0.95, 10_000
ENOUGH_SEEDS = 5  # with fewer, a bootstrap interval is little more than the seeds' range

interquartile_mean = partial(stats.trim_mean, proportiontocut=0.25)


class Estimate(NamedTuple):
    """A statistic and its interval, which one seed does not have."""

    value: Any
    low: Any = None
    high: Any = None


def estimate(values: ArrayLike, statistic: Callable[..., Any] = np.mean) -> Estimate:
    """Return a statistic with its percentile bootstrap interval, which has a fixed seed."""
    values = np.asarray(values, float)
    value = statistic(values, axis=-1)
    if values.shape[-1] < 2:
        return Estimate(value)
    resampled = stats.bootstrap(
        (values,),
        statistic,
        n_resamples=RESAMPLES,
        batch=500,
        vectorized=True,
        axis=-1,
        confidence_level=CONFIDENCE,
        method="percentile",
        rng=0,
    )
    return Estimate(value, *resampled.confidence_interval)


def stratified_estimate(scores: np.ndarray, statistic: Callable[[np.ndarray], Any]) -> Estimate:
    """Return a statistic of [game, seed] scores, with its stratified bootstrap interval.

    Seeds are drawn anew within each game. One seed leaves nothing to draw, so then the games are
    drawn, as rliable's `task_bootstrap` does.
    """
    (games, seeds), generator = scores.shape, np.random.default_rng(0)
    game = generator.integers(games, size=(RESAMPLES, games)) if seeds == 1 else np.arange(games)
    seed = generator.integers(seeds, size=(RESAMPLES, games, seeds))
    tail = (1 - CONFIDENCE) / 2
    interval = np.quantile(statistic(scores[game[..., None], seed]), [tail, 1 - tail])
    return Estimate(statistic(scores), *interval)
