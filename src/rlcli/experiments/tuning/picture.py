"""A picture of a search: the scores over the trials, and which settings mattered."""

from pathlib import Path

import numpy as np
import optuna
from matplotlib.axes import Axes
from optuna.trial import FrozenTrial, TrialState

from rlcli.analysis.figures import COLOURS, STYLE, legend_below, panels_of, save
from rlcli.experiments.tuning.search import DEFAULT, Search
from rlcli.experiments.tuning.study import ended

FEWEST_TRIALS = 8  # from which importances are estimated


@STYLE
def draw_search(search: Search, study: optuna.Study, title: str, path: Path) -> None:
    figure, (scores, importances) = panels_of(2, width=5.2, height=3.9)
    trials = [trial for trial in ended(study) if trial.value is not None]
    _draw_scores(scores, trials)
    _draw_importances(importances, importances_of(search, trials))
    figure.suptitle(title)
    legend_below(figure)
    save(figure, path)


def importances_of(search: Search, trials: list[FrozenTrial]) -> dict[str, float]:
    """Return each setting's share by PED-ANOVA. A pruned trial counts with its last score."""
    study = optuna.create_study(direction="maximize")
    study.add_trials(
        optuna.trial.create_trial(params=x.params, distributions=x.distributions, value=x.value)
        for x in trials
        if x.params.keys() == search.space.keys()
    )
    if len(study.trials) >= FEWEST_TRIALS and len({trial.value for trial in study.trials}) > 1:
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
        return optuna.importance.get_param_importances(study, evaluator=evaluator)
    return {}


def _draw_scores(axes: Axes, trials: list[FrozenTrial]) -> None:
    complete = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    kinds = {
        "pruned": ([x for x in trials if x not in complete], "x", "0.6"),
        "complete": (complete, "o", COLOURS[0]),
        "default": ([x for x in trials if x.number == DEFAULT], "D", COLOURS[1]),
    }
    for label, (members, marker, colour) in kinds.items():
        if members:
            numbers, scores = zip(*((x.number, x.value) for x in members), strict=True)
            axes.plot(numbers, scores, marker, color=colour, label=label)
    best = np.maximum.accumulate([trial.values[0] for trial in complete])
    axes.step(
        [x.number for x in complete],
        best,
        where="post",
        color=COLOURS[0],
        lw=1,
        label="best so far",
    )
    axes.locator_params("x", integer=True)
    axes.set(xlabel="trial", ylabel="validation reward")
    axes.grid(alpha=0.2)


def _draw_importances(axes: Axes, importances: dict[str, float]) -> None:
    if not importances:
        axes.text(0.5, 0.5, "Too few different scores to\ntell which settings matter.", ha="center")
        axes.set_axis_off()
        return
    axes.barh(list(importances)[::-1], list(importances.values())[::-1], color=COLOURS[0])
    axes.set(xlabel="importance for the best quarter of the trials")
