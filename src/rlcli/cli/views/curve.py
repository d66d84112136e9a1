"""A learning curve in a few lines of text."""

import numpy as np
from rich.text import Text

from rlcli.settings.fields import number

CURVE_ROWS, BARS = 5, " ▁▂▃▄▅▆▇█"
LINE = "┄"
MOST_POINTS = 1_024


class Curve:
    """Any number of scores in a fixed amount of memory: as they grow, neighbours are merged."""

    def __init__(self) -> None:
        self.points: list[float] = []  # each is the mean of `per_point` scores
        self.per_point = 1
        self.baseline: float | None = None
        self.total, self.count = 0.0, 0  # of the scores since the last point

    def add(self, score: float) -> None:
        self.total, self.count = self.total + score, self.count + 1
        if self.count == self.per_point:
            self.points.append(self.total / self.count)
            self.total, self.count = 0.0, 0
        if len(self.points) == MOST_POINTS:
            self.points = np.reshape(self.points, (-1, 2)).mean(axis=1).tolist()
            self.per_point *= 2

    def render(self, width: int) -> Text:
        """Draw bars, each the mean of as many scores as it takes to fit the width."""
        points = self.points[:]  # another thread may be adding one
        if len(points) < 2 or width < 2:
            return Text()
        means = np.array([part.mean() for part in np.array_split(points, min(width, len(points)))])
        shown = means if self.baseline is None else np.append(means, self.baseline)
        low, high = min(shown), max(shown)
        eighths = 1 + np.round(np.subtract(shown, low) / (high - low or 1) * (8 * CURVE_ROWS - 1))
        labels, rows = {0: number(low), CURVE_ROWS - 1: number(high)}, []
        for row in reversed(range(CURVE_ROWS)):
            heights = np.clip(eighths[: len(means)] - 8 * row, 0, 8).astype(int)
            has_line = self.baseline is not None and (eighths[-1] - 1) // 8 == row
            rows.append(Text.assemble((f"{labels.get(row, ''):>8} ", "dim")))
            for height in heights:
                rows[-1].append(
                    *((LINE, "yellow") if has_line and not height else (BARS[height], "cyan"))
                )
            if has_line:
                rows[-1].append(f"{LINE} baseline", "yellow")
        return Text("\n").join(rows)
