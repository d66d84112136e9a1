"""Statistics over seeds, after Agarwal et al. 2021. The last axis of `values` is the seeds."""

import math
from collections.abc import Callable, Sequence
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


def median_over_games(scores: Sequence[Sequence[float]]) -> Estimate:
    """Return the median over games of the mean over each game's seeds."""
    return _stratified(scores, lambda x, weights: np.median(np.average(x, -1, weights), axis=-1))


def iqm_over_games(scores: Sequence[Sequence[float]]) -> Estimate:
    """Return rliable's interquartile mean, were each game's runs repeated to equal numbers."""
    runs = len(scores) * math.lcm(*map(len, scores))
    return _stratified(scores, partial(_weighted_trimmed_mean, cut=runs // 4 / runs))


def _stratified(
    scores: Sequence[Sequence[float]], statistic: Callable[[np.ndarray, np.ndarray], Any]
) -> Estimate:
    """Return a statistic of each game's scores, with its stratified bootstrap interval.

    The statistic is given [game, seed] scores and weights. Each game's weights add up to one.

    A game's seeds are drawn anew, as many as it has. One seed leaves nothing to draw, so if a game
    has no more, the games are drawn too, as rliable's `task_bootstrap` does.
    """
    seeds, generator = np.array([len(each) for each in scores]), np.random.default_rng(0)
    games, most = len(seeds), seeds.max()
    padded = np.array([np.resize(each, most) for each in scores])
    weights = (np.arange(most) < seeds[:, None]) / seeds[:, None]
    game = np.tile(np.arange(games), (RESAMPLES, 1))
    if seeds.min() == 1:
        game = generator.integers(games, size=game.shape)
    seed = generator.integers(seeds[game, None], size=(RESAMPLES, games, most))
    tail = (1 - CONFIDENCE) / 2
    resampled = statistic(padded[game[..., None], seed], weights[game])
    return Estimate(statistic(padded, weights), *np.quantile(resampled, [tail, 1 - tail]))


def _weighted_trimmed_mean(values: np.ndarray, weights: np.ndarray, cut: float) -> np.ndarray:
    """Return the mean without that share of the weight at each end. A value may count in part."""
    values, weights = (each.reshape(*each.shape[:-2], -1) for each in (values, weights))
    order = np.argsort(values, axis=-1)
    values, weights = (np.take_along_axis(each, order, axis=-1) for each in (values, weights))
    ends = np.cumsum(weights, axis=-1) / weights.sum(axis=-1, keepdims=True)
    kept = np.diff(np.clip(ends, cut, 1 - cut), axis=-1, prepend=cut)
    return np.average(values, axis=-1, weights=kept * (kept > 1e-12))  # less is a rounding error
