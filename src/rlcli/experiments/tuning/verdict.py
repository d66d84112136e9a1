"""The scores of a search's runs, the winner, and whether it beat the default.

The highest of several noisy means is too high. So one set of seeds chooses the winner, and another,
held out from that choice, gives its score.
"""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, Self

import numpy as np
import optuna
from optuna.trial import FrozenTrial

from rlcli.analysis.statistics import Estimate, estimate
from rlcli.errors import UserError
from rlcli.experiments.tuning import study as studies
from rlcli.experiments.tuning.layout import FINALISTS, HELD_OUT
from rlcli.experiments.tuning.search import DEFAULT, Search
from rlcli.runs import folder
from rlcli.runs.table import read_columns

FEWEST_TRIALS = 8  # from which importances are estimated


class Finalist(NamedTuple):
    """`scores` has the last validation of each seed of a stage that has finished."""

    trial: FrozenTrial
    scores: list[float]
    failed: int  # seeds, as by diverging

    @classmethod
    def read(cls, search: Search, stage: str, trial: FrozenTrial) -> Self:
        runs = search.final_folders(stage, trial.number).values()
        scores = [score_of(search, run) for run in filter(folder.has_finished, runs)]
        states = [folder.record_if_begun(run).get("state") for run in runs]
        return cls(trial, scores, states.count("failed"))

    @property
    def done(self) -> int:
        return len(self.scores) + self.failed

    @property
    def mean(self) -> Estimate | None:
        """The mean over the seeds. One that failed would be left out of it, so there is none."""
        return estimate(self.scores) if self.scores and not self.failed else None


def validations_of(search: Search, run: Path) -> dict[int, float]:
    """Return a run's validation returns by step, in order."""
    needed = ("step", search.column)
    steps, scores = map(read_columns(run / folder.PROGRESS, needed).__getitem__, needed)
    return {int(step): float(x) for step, x in zip(steps, scores, strict=True) if not np.isnan(x)}


def score_of(search: Search, run: Path) -> float:
    """Return a run's last validation. Any training beyond the search's steps does not count."""
    if not (scores := validations_of(search, run)):
        raise UserError(f"{run / folder.PROGRESS} has no validation.\nCopy it again.")
    return scores[next((step for step in scores if step >= search.default.steps), max(scores))]


def read_stage(search: Search, study: optuna.Study, stage: str) -> list[Finalist]:
    """Return the default first, then the other finalists, or for `HELD_OUT` only their winner."""
    best = studies.finalists(study, search.request.budget.finalists)
    finalists = [Finalist.read(search, FINALISTS, trial) for trial in best]
    if stage == FINALISTS:
        return finalists
    numbers = DEFAULT, winner_of(finalists).trial.number
    return [Finalist.read(search, HELD_OUT, trial) for trial in best if trial.number in numbers]


def winner_of(finalists: Sequence[Finalist]) -> Finalist:
    """Return the one with the highest mean. The default comes first, and so wins a tie."""
    scored = [each for each in finalists if each.scores and not each.failed]
    return max(scored, key=lambda each: fmean(each.scores), default=finalists[0])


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


def beats(winner: Finalist, default: Finalist) -> bool:
    """Return whether the winner's interval lies wholly above the default's."""
    ours, theirs = winner.mean, default.mean
    return ours is not None and (theirs is None or bool(ours.low > theirs.high))
