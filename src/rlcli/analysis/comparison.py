"""A row of figures for each configuration, and what a reader must know before trusting them."""

import csv
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files
from itertools import combinations
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from rlcli import plugins
from rlcli.analysis.final import FinalScore
from rlcli.analysis.results import Configuration, LoggedRun
from rlcli.analysis.statistics import ENOUGH_SEEDS, Estimate, estimate, interquartile_mean
from rlcli.errors import UserError
from rlcli.games.lookup import find_game


class Row(NamedTuple):
    """A configuration's figures. `steps` and `minutes` are medians, to reach the `target`.

    They are None unless most seeds reached it.
    """

    configuration: Configuration
    finals: list[FinalScore]
    mean: Estimate
    iqm: Estimate
    human_scores: list[float]  # each seed's, normalised; none if the game has no human score
    target: float | None
    reached: int | None
    steps: float | None
    minutes: float | None

    @property
    def human(self) -> Estimate | None:
        return estimate(self.human_scores) if self.human_scores else None


def row_of(
    configuration: Configuration, finals: Mapping[Path, FinalScore], target: float | None
) -> Row:
    """Return a configuration's row. With no target, take `stop_at` or the game's threshold."""
    own = [finals[run.folder] for run in configuration.runs]
    scores = [final.score for final in own]
    targets = (target, configuration.settings.stop_at, own[0].threshold)
    target = next((each for each in targets if each is not None), None)
    mean, iqm = estimate(scores), estimate(scores, interquartile_mean)
    human = []
    if baselines := _random_and_human().get(_title(configuration)):
        human = [(score - baselines[0]) / (baselines[1] - baselines[0]) for score in scores]
    if target is None:
        return Row(configuration, own, mean, iqm, human, None, None, None, None)
    steps, minutes = zip(*(_first_at(run, target) for run in configuration.runs), strict=True)
    reached = sum(map(math.isfinite, steps))
    return Row(
        configuration, own, mean, iqm, human, target, reached, *map(_median, (steps, minutes))
    )


def caveats(rows: Sequence[Row]) -> Iterator[str]:
    """Yield what a reader must know before trusting these rows."""
    if few := sum(len(row.finals) < ENOUGH_SEEDS for row in rows):
        yield (
            f"Too few seeds to tell: {few} of {len(rows)} configurations have fewer than "
            f"{ENOUGH_SEEDS}, so an interval may be far too narrow."
        )
    games = defaultdict(list)
    for row in rows:
        games[_title(row.configuration)].append(row)
    for game, rivals in games.items():
        yield from _differences(rivals, "protocol", f"Protocols differ on {game}:")
        yield from _differences(rivals, "mode", f"Each plays {game} as its settings say:")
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


def _first_at(run: LoggedRun, target: float) -> tuple[float, float]:
    """Return the steps and minutes of the first epoch with that score; infinite if none has it."""
    for epoch in np.flatnonzero(run.progress.get(run.score_column, np.empty(0)) >= target):
        return run.progress["step"][epoch], run.progress["seconds"][epoch] / 60
    return math.inf, math.inf


def _median(values: Sequence[float]) -> float | None:
    return float(middle) if math.isfinite(middle := median(values)) else None


def _title(configuration: Configuration) -> str:
    """Return the name that a game keeps under any protocol. A user's game is not imported."""
    if plugins.is_name(name := configuration.settings.game):
        return name
    with suppress(UserError):
        return find_game(name).title
    return name


@cache
def _random_and_human() -> dict[str, tuple[float, float]]:
    """Return both scores by a game's title, from Mnih et al. 2015 and Wang et al. 2016."""
    lines = (files("rlcli.experiments") / "human_scores.csv").read_text("utf-8").splitlines()
    return {r["game"]: (float(r["random"]), float(r["human"])) for r in csv.DictReader(lines)}
