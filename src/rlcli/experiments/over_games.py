"""One agent's human-normalised score over several Atari games, after Agarwal et al. 2021."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from rlcli.experiments.comparison import Row
from rlcli.experiments.statistics import Estimate, interquartile_mean, stratified_estimate

Scores = Float[np.ndarray, "*resamples game seed"]


class Aggregate(NamedTuple):
    """Every game counts alike, so each has only as many `seeds` as the one with the fewest."""

    label: str
    protocol: str
    games: list[str]
    seeds: int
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
            seeds = min(len(row.human_scores) for row in group)
            scores = np.array([row.human_scores[:seeds] for row in group])
            estimates = (stratified_estimate(scores, each) for each in (_median, _iqm))
            games = [row.configuration.settings.game for row in group]
            yield Aggregate(label, protocol, games, seeds, *estimates)


def _median(scores: Scores) -> Float[np.ndarray, "*resamples"]:
    """Return the median over games of the mean over seeds."""
    return np.median(scores.mean(axis=-1), axis=-1)


def _iqm(scores: Scores) -> Float[np.ndarray, "*resamples"]:
    """Return the mean of the middle half of all runs."""
    return interquartile_mean(scores.reshape(*scores.shape[:-2], -1), axis=-1)
