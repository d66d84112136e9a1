"""A row of figures for each configuration, and what a reader must know before trusting them."""

import csv
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.resources import files
from itertools import combinations
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from rlcli.experiments.final import Final
from rlcli.experiments.results import Configuration, Result
from rlcli.experiments.statistics import ENOUGH_SEEDS, Estimate, estimate, interquartile_mean
from rlcli.games import atari


class Row(NamedTuple):
    """`steps` and `minutes` to the `target` are medians: None unless most seeds reached it."""

    configuration: Configuration
    finals: list[Final]
    mean: Estimate
    iqm: Estimate
    human: Estimate | None
    target: float | None
    reached: int | None
    steps: float | None
    minutes: float | None


def row_of(configuration: Configuration, finals: Mapping[Path, Final], target: float | None) -> Row:
    """With no target, take the runs' `stop_at`, or else the game's own threshold."""
    own = [finals[run.folder] for run in configuration.runs]
    scores = [final.score for final in own]
    targets = (target, configuration.runs[0].settings.stop_at, own[0].threshold)
    target = next((each for each in targets if each is not None), None)
    mean, iqm = estimate(scores), estimate(scores, interquartile_mean)
    human = None
    if anchors := _random_and_human().get(_title(configuration.game)):
        human = estimate((np.array(scores) - anchors[0]) / (anchors[1] - anchors[0]))
    if target is None:
        return Row(configuration, own, mean, iqm, human, None, None, None, None)
    steps, minutes = zip(*(_first_at(run, target) for run in configuration.runs), strict=True)
    reached = sum(map(math.isfinite, steps))
    return Row(
        configuration, own, mean, iqm, human, target, reached, *map(_median, (steps, minutes))
    )


def cautions(rows: Sequence[Row]) -> Iterator[str]:
    if few := sum(len(row.finals) < ENOUGH_SEEDS for row in rows):
        yield (
            f"Too few seeds to tell: {few} of {len(rows)} configurations have fewer than "
            f"{ENOUGH_SEEDS}, so an interval may be far too narrow."
        )
    games = defaultdict(list)
    for row in rows:
        games[_title(row.configuration.game)].append(row)
    for game, rivals in games.items():
        yield from _differences(rivals, "protocol", f"Protocols differ on {game}:")
        yield from _differences(rivals, "manner", f"Each plays {game} as its settings say:")
        leaders = sorted(rivals, key=lambda row: row.mean.value, reverse=True)[:2]
        for first, second in combinations(leaders, 2):
            if None not in (*first.mean, *second.mean) and first.mean.low <= second.mean.high:
                yield (
                    f"On {game}, these seeds cannot tell {_name(first, rivals)} from "
                    f"{_name(second, rivals)}: their intervals overlap."
                )


def _differences(rows: Sequence[Row], field: str, heading: str) -> Iterator[str]:
    labels = defaultdict(list)
    for row in rows:
        labels[getattr(row.finals[0], field)].append(_name(row, rows))
    if len(labels) > 1:
        yield "\n  ".join([heading, *(f"{', '.join(who)}: {how}." for how, who in labels.items())])


def _name(row: Row, rivals: Sequence[Row]) -> str:
    game, label, _ = row.configuration
    return label if all(r.configuration.game == game for r in rivals) else f"{label} on {game}"


def _first_at(run: Result, target: float) -> tuple[float, float]:
    """The steps and minutes of the first epoch with that score; infinite if there is none."""
    for epoch in np.flatnonzero(run.progress.get(run.score_column, np.empty(0)) >= target):
        return run.progress["step"][epoch], run.progress["seconds"][epoch] / 60
    return math.inf, math.inf


def _median(values: Sequence[float]) -> float | None:
    return float(middle) if math.isfinite(middle := median(values)) else None


def _title(game: str) -> str:
    """`Pong` and `ALE/Pong-v5` are one game under two protocols."""
    return found.title if (found := atari.find(game)) else game


@cache
def _random_and_human() -> dict[str, tuple[float, float]]:
    """Scores with up to 30 no-ops, from Mnih et al. 2015 and Wang et al. 2016."""
    lines = (files("rlcli.experiments") / "atari_scores.csv").read_text("utf-8").splitlines()
    return {r["game"]: (float(r["random"]), float(r["human"])) for r in csv.DictReader(lines)}
