"""One agent's human-normalised score over several Atari games, after Agarwal et al. 2021."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from rlcli.analysis.comparison import Row
from rlcli.analysis.statistics import Estimate, stratified_estimate, weighted_trimmed_mean

Scores = Float[np.ndarray, "*resamples game seed"]


class Aggregate(NamedTuple):
    """Every game counts alike, however many `seeds` it has."""

    label: str
    protocol: str
    games: list[str]
    seeds: list[int]
    median: Estimate
    iqm: Estimate


def aggregates(rows: Sequence[Row]) -> Iterator[Aggregate]:
    """Yield one for each label and protocol that several games with a human score share."""
    groups = defaultdict(list)
    for row in rows:
        if row.human_scores:
            groups[row.configuration.label, row.finals[0].protocol].append(row)
    for (label, protocol), group in groups.items():
        if len(group) > 1:
            scores = [row.human_scores for row in group]
            seeds = [len(each) for each in scores]
            iqm = partial(_iqm, cut=_quarter(seeds))
            estimates = (stratified_estimate(scores, each) for each in (_median, iqm))
            games = [row.configuration.settings.game for row in group]
            yield Aggregate(label, protocol, games, seeds, *estimates)


def _median(scores: Scores, weights: Scores) -> Float[np.ndarray, "*resamples"]:
    """Return the median over games of the mean over seeds."""
    return np.median(np.average(scores, axis=-1, weights=weights), axis=-1)


def _iqm(scores: Scores, weights: Scores, cut: float) -> Float[np.ndarray, "*resamples"]:
    """Return the mean of the middle half of all runs, by weight."""
    runs = *scores.shape[:-2], -1
    return weighted_trimmed_mean(scores.reshape(runs), weights.reshape(runs), cut)


def _quarter(seeds: Sequence[int]) -> float:
    """Return the share that rliable would cut, were each game's runs repeated to equal numbers."""
    runs = len(seeds) * math.lcm(*seeds)
    return runs // 4 / runs
