"""A callback that ends a run once its validation score has stopped rising.

rlcli train ppo --game CartPole-v1 --callback "examples/plateau.py:StopOnPlateau(patience=2)"
"""

import csv

import rlcli


class StopOnPlateau:
    """Ends the run after `patience` epochs in a row without a new best validation.

    It reads the scores from the run's folder and keeps none itself, so `resume` changes nothing.
    """

    def __init__(self, patience: int = 3) -> None:
        self.patience = patience

    def __call__(self, epoch: rlcli.EpochEnd) -> bool:
        with (epoch.run / "progress.csv").open(encoding="utf-8") as file:
            cells = [row["validation_reward"] for row in csv.DictReader(file)]
        scores = [float(cell) for cell in cells if cell]
        return bool(scores) and len(scores) - scores.index(max(scores)) > self.patience
