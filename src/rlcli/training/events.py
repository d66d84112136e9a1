"""What a run tells its consumers: the files, and the screen."""

import signal
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlcli.evaluation.episodes import Episode
from rlcli.runs.states import Snapshot
from rlcli.training.validation import Validation


class Started(NamedTuple):
    folder: Path


class Ready(NamedTuple):
    """Where training sets out from. `exact` is false if the games could not be restored."""

    step: int
    seconds: float
    epochs: int
    episodes: int
    best_score: float | None
    exact: bool


class Saving(NamedTuple):
    """The state of all the seeds together, which lasts until the next event."""

    step: int
    snapshot: Snapshot


class Progress(NamedTuple):
    """One more rollout, and the episodes that ended in it, each with its last step."""

    step: int
    episodes: list[tuple[int, Episode]]


class Validating(NamedTuple):
    step: int


class Proving(NamedTuple):
    """That the best circuit of Synthesis is equivalent to the design."""


class Epoch(NamedTuple):
    """The figures of one epoch, and the policy at its end. None is "does not apply"."""

    number: int
    step: int
    episode_count: int  # since the start of the run
    episodes: list[Episode]
    value: float
    epsilon: float | None
    loss: float | None
    action_shares: Mapping[str, float]
    steps_per_second: float  # of training alone
    seconds: float  # since the start of the run
    validation: Validation | None
    weights: Mapping[str, np.ndarray]
    best: bool


class Finished(NamedTuple):
    folder: Path
    interrupted_by: signal.Signals | None

    def signal_again(self) -> None:
        """Now that all is saved, let the signal that stopped the run do what it usually does."""
        if self.interrupted_by:
            signal.raise_signal(self.interrupted_by)


Event = Started | Ready | Saving | Progress | Validating | Epoch | Proving | Finished
