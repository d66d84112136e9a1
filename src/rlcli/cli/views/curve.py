"""A learning curve in a few lines of text."""

from collections.abc import Sequence

import numpy as np
from rich.text import Text

from rlcli.cli.views.console import number

CURVE_ROWS, BARS = 5, " ▁▂▃▄▅▆▇█"


def curve(scores: Sequence[float], width: int) -> Text:
    """Scores as bars, each the mean of as many episodes as it takes to fit the width."""
    if len(scores) < 2 or width < 2:
        return Text()
    means = np.array([part.mean() for part in np.array_split(scores, min(width, len(scores)))])
    low, high = means.min(), means.max()
    eighths = 1 + np.round((means - low) / (high - low or 1) * (8 * CURVE_ROWS - 1)).astype(int)
    labels = {0: number(low), CURVE_ROWS - 1: number(high)}
    rows = (
        Text.assemble(
            (f"{labels.get(row, ''):>8} ", "dim"),
            ("".join(BARS[height] for height in np.clip(eighths - 8 * row, 0, 8)), "cyan"),
        )
        for row in reversed(range(CURVE_ROWS))
    )
    return Text("\n").join(rows)
