"""What the finalists scored on fresh seeds, and whether one of them beat the default."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from optuna.trial import FrozenTrial

from rlcli.experiments.statistics import Estimate, estimate
from rlcli.runs import folder
from rlcli.runs.table import read_columns
from rlcli.tuning.search import Search


class Finalist(NamedTuple):
    """`scores` has the last validation of each fresh seed that has finished."""

    trial: FrozenTrial
    scores: list[float]
    failed: int  # seeds, as by diverging

    @classmethod
    def read(cls, search: Search, trial: FrozenTrial) -> Self:
        runs = [search.final_folder(trial.number, seed) for seed in search.fresh_seeds]
        column = "validation_reward"
        scores = [
            float(read_columns(run / folder.PROGRESS, needed=("step", column))[column][-1])
            for run in filter(folder.has_finished, runs)
        ]
        states = [folder.record_if_begun(run).get("state") for run in runs]
        return cls(trial, scores, states.count("failed"))

    @property
    def mean(self) -> Estimate | None:
        """The mean over the seeds. One that failed would be left out of it, so there is none."""
        return estimate(self.scores) if self.scores and not self.failed else None


def winner_of(finalists: Sequence[Finalist]) -> Finalist:
    """Return the one with the highest mean. The default comes first, and so wins a tie."""
    means = [each.mean for each in finalists]
    scored = [(mean.value, each) for mean, each in zip(means, finalists, strict=True) if mean]
    return max(scored, key=lambda pair: pair[0])[1] if scored else finalists[0]


def beats(winner: Finalist, default: Finalist) -> bool:
    """Return whether the winner's interval lies wholly above the default's."""
    ours, theirs = winner.mean, default.mean
    return ours is not None and (theirs is None or bool(ours.low > theirs.high))
