"""A callback that ends a run once its validation score has stopped rising.

rlcli train ppo --game CartPole-v1 --callback "examples/plateau.py:StopOnPlateau(patience=2)"
"""

import math

import rlcli


class StopOnPlateau:
    """Ends the run after `patience` epochs in a row without a new best validation."""

    def __init__(self, patience: int = 3) -> None:
        self.patience, self.best, self.epochs_since_best = patience, -math.inf, 0

    def __call__(self, epoch: rlcli.EpochEnd) -> bool:
        score = epoch.metrics["validation_reward"]
        if score is not None and score > self.best:
            self.best, self.epochs_since_best = score, 0
        elif score is not None:
            self.epochs_since_best += 1
        return self.epochs_since_best >= self.patience
