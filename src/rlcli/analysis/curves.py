"""Learning curves: a logged column over steps or minutes, for each seed and over them all."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.stats import binned_statistic

from rlcli.analysis.results import Configuration, LoggedRun
from rlcli.analysis.statistics import Estimate, estimate
from rlcli.errors import UserError, unknown
from rlcli.runs.folder import EPISODES

MOST_POINTS = 200
SCORES = ("return", "train_reward", "validation_reward")
OF_EPISODES = ("return", "length")  # the columns that episodes.csv alone has


class Line(NamedTuple):
    x: np.ndarray
    y: np.ndarray


class Curve(NamedTuple):
    """A configuration's curve. `mean` spans only the `x` that all seeds cover, to be unbiased."""

    label: str
    seeds: list[Line]
    x: np.ndarray
    mean: Estimate

    @property
    def legend(self) -> str:
        return f"{self.label} ({len(self.seeds)} seed{'s' * (len(self.seeds) > 1)})"


class Chart(NamedTuple):
    x_label: str
    y_label: str
    panels: dict[str, list[Curve]]
    baselines: dict[str, dict[str, float]]  # for each panel, their scores by their legends

    @property
    def labels(self) -> list[str]:
        """The curves' labels, each once, so that a configuration has one colour in all panels."""
        return list(dict.fromkeys(c.label for curves in self.panels.values() for c in curves))


def chart_of(
    configurations: Sequence[Configuration], column: str | None, over: str
) -> tuple[Chart, list[str]]:
    """Return the curves of a column, and notes on the configurations that lack it.

    With no column, take the validation score if all runs have one, and else the training score.
    """
    runs = [run for configuration in configurations for run in configuration.runs]
    column = column or min(run.score_column for run in runs)
    if column not in OF_EPISODES and not any(column in run.progress for run in runs):
        logged = (name for run in runs for name in run.progress)
        raise unknown("column", column, [*logged, *OF_EPISODES])
    panels: dict[str, list[Curve]] = {}
    notes = []
    for game, label, seeds in configurations:
        if lines := [line for run in seeds if len((line := _line(run, column, over)).x)]:
            panels.setdefault(game, []).append(_curve(label, lines))
        else:
            notes.append(f"{label} on {game} is left out: it has no {column}.")
    if not panels:
        raise UserError(f"No run has a value of {column}.\nChoose another --column.")
    return Chart(over, column.replace("_", " "), panels, _baselines(configurations, column)), notes


def _baselines(configurations: Sequence[Configuration], column: str) -> dict[str, dict[str, float]]:
    found: dict[str, dict[str, list[float]]] = {each.game: {} for each in configurations}
    for game, _, runs in configurations if column in SCORES else ():
        for baseline in filter(None, (run.record.get("baseline") for run in runs)):
            found[game].setdefault(f"baseline {baseline['policy']}", []).append(baseline["mean"])
    return {game: {name: fmean(x) for name, x in each.items()} for game, each in found.items()}


def _line(run: LoggedRun, column: str, over: str) -> Line:
    steps = run.progress["step"]
    x = steps if over == "steps" else run.progress["seconds"] / 60
    y = np.full(len(x), np.nan)
    if column not in OF_EPISODES:
        y = run.progress.get(column, y)
    else:
        episodes = run.table(EPISODES, "step", column)
        if len(episodes["step"]):
            edges = np.append(0, steps) + 0.5
            y = binned_statistic(episodes["step"], episodes[column], bins=edges).statistic
    known = np.isfinite(x + y)
    return Line(x[known], y[known])


def _curve(label: str, lines: list[Line]) -> Curve:
    x = np.unique(np.concatenate([line.x for line in lines]))
    x = x[(x >= max(line.x[0] for line in lines)) & (x <= min(line.x[-1] for line in lines))]
    if len(x) > MOST_POINTS:
        x = np.linspace(x[0], x[-1], MOST_POINTS)
    values = np.stack([np.interp(x, *line) for line in lines], axis=-1)
    return Curve(label, lines, x, estimate(values) if len(x) else Estimate(x))
