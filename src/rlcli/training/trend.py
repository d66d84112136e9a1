"""A run's scores over its steps, and whether they still rise."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

SMALL_GAIN = 0.02  # of all that a run has gained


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


def still_rises(curve: Sequence[Scores], small_gain: float = SMALL_GAIN) -> bool:
    """Return whether the last quarter of a curve lies above the quarter before it."""
    if len(curve) < 2:
        return False
    recent = between(curve, 0.75, 1) or curve[-1]
    before = between(curve, 0.5, 0.75) or between(curve, 0, 0.75) or curve[0]
    return recent.exceeds(before, errors=1.5, margin=small_gain * (recent.mean - curve[0].mean))


def has_settled(curve: Sequence[Scores]) -> bool:
    """Return whether a curve has risen, and shows that it has since gained little or nothing."""
    recent, before = between(curve, 0.75, 1), between(curve, 0.5, 0.75)
    if not (recent and before and has_risen(curve)):
        return False
    most = recent.mean - before.mean + 2 * math.hypot(recent.error, before.error)
    return 0 <= most < SMALL_GAIN * (recent.mean - curve[0].mean)
