"""The figures that an agent's updates report, averaged over many rollouts."""

import numpy as np

from rlcli.agents.adapter import UpdateFigures

# For each figure, its sum over gradient steps and their number: plain data, for the run's state.
FigureSums = dict[str, list[float]]


def sums_of(figures: UpdateFigures) -> FigureSums:
    """Sum the figures of one rollout or of several. A value that is not finite is left out."""
    values = np.asarray(figures.values, float).reshape(-1, 1 + len(figures.names))
    updates, means = values[:, :1], values[:, 1:]
    weights = np.where(np.isfinite(means), updates, 0)
    totals = np.where(weights > 0, means, 0) * weights
    columns = np.stack([totals.sum(axis=0), weights.sum(axis=0)], axis=1).tolist()
    return dict(zip(figures.names, columns, strict=True))


def added(first: FigureSums, second: FigureSums) -> FigureSums:
    none = [0.0, 0.0]
    return {
        name: [a + b for a, b in zip(first.get(name, none), second.get(name, none), strict=True)]
        for name in first | second
    }


def means_of(sums: FigureSums) -> dict[str, float | None]:
    """Return each figure's mean over gradient steps, or None if there was none."""
    return {name: total / updates if updates else None for name, (total, updates) in sums.items()}
