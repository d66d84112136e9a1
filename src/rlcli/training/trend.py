"""A run's scores over its steps, and whether they still rise."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

STEADY_EPOCHS = 4
BEFORE, RECENT = (0.4, 0.7), (0.7, 1)  # the shares of a run that are compared


class Scores(NamedTuple):
    """A summary of the scores of some episodes, which had ended by `step`."""

    step: float
    count: int  # type: ignore[assignment]
    mean: float
    variance: float

    @classmethod
    def of(cls, scores: Sequence[float] | np.ndarray, step: float = 0) -> Self:
        return cls(step, len(scores), float(np.mean(scores)), float(np.var(scores)))

    @classmethod
    def pooled(cls, parts: Iterable["Scores"]) -> Self | None:
        if not (rows := list(parts)):
            return None
        steps, counts, means, variances = np.array(rows).T
        mean = np.average(means, weights=counts)
        variance = np.average(variances + (means - mean) ** 2, weights=counts)
        return cls(float(steps.max()), int(counts.sum()), float(mean), float(variance))

    @property
    def error(self) -> float:
        """The standard error of the mean."""
        return math.sqrt(self.variance / max(self.count - 1, 1))

    def exceeds(self, other: "Scores", errors: float, margin: float = 0) -> bool:
        """Return whether its mean is higher by a `margin`, and by so many standard `errors`."""
        return self.mean - other.mean > max(errors * math.hypot(self.error, other.error), margin)


def between(curve: Sequence[Scores], start: float, end: float) -> Scores | None:
    """Pool the points that lie between these shares of the curve's steps."""
    return Scores.pooled(x for x in curve if start < x.step / curve[-1].step <= end)


def has_risen(curve: Sequence[Scores]) -> bool:
    """Return whether the curve's last half lies clearly above its start."""
    return len(curve) > 1 and (between(curve, 0.5, 1) or curve[-1]).exceeds(curve[0], errors=3)


def still_rises(training: Sequence[Scores], validation: Sequence[Scores], share: float) -> bool:
    """Return whether a run has lately gained this `share` of all that it has gained.

    Training's many episodes show a small gain sooner. But they also gain as exploration fades, so
    they do not count where validation is steady enough to show that there is none.
    """
    if not (curves := [each for each in (training, validation) if len(each) > 1]):
        return False
    enough = share * (max(_halves(x)[1].mean for x in curves) - min(x[0].mean for x in curves))
    if len(validation) >= STEADY_EPOCHS:
        # Each epoch plays the same episodes, so only the scatter of their means is noise.
        before, recent = _halves([each._replace(count=1, variance=0) for each in validation])
        if recent.exceeds(before, errors=1, margin=enough):
            return True
        if abs(recent.mean - before.mean) + math.hypot(recent.error, before.error) <= enough:
            return False
    return any(late.exceeds(early, errors=1, margin=enough) for early, late in map(_halves, curves))


def _halves(curve: Sequence[Scores]) -> tuple[Scores, Scores]:
    """Return the recent part of a curve, after the part before it."""
    before = between(curve, *BEFORE) or between(curve, 0, RECENT[0]) or curve[0]
    return before, between(curve, *RECENT) or curve[-1]
