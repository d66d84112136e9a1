"""What a run tells its consumers: the files, and the screen."""

import signal
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Int

from rlcli.rollout.episodes import Episode
from rlcli.runs.states import Snapshot
from rlcli.training.callbacks import Callbacks
from rlcli.training.config import RunConfig
from rlcli.training.metrics import Metrics
from rlcli.training.validation import Validation


class Started(NamedTuple):
    """The run has a folder. Its `callbacks` may have something to show."""

    folder: Path
    config: RunConfig
    callbacks: Callbacks


class Ready(NamedTuple):
    """Where training sets out from. `exact` is false if the games could not be restored."""

    step: int
    seconds: float
    epochs: int
    episodes: int
    best_score: float | None
    exact: bool
    ended_by_callback: bool


class Saving(NamedTuple):
    """The state of all the seeds together, which lasts until the next event."""

    step: int
    snapshot: Snapshot


class Progress(NamedTuple):
    """More rollouts of one seed: the episodes that ended in them, each with its last step, the
    updates that have ended meanwhile, and sums over their steps.
    """

    step: int
    episodes: list[tuple[int, Episode]]
    metrics: Metrics
    reward: float
    value: float
    actions: Int[np.ndarray, "actions"]  # how often each discrete one was taken


class Planned(NamedTuple):
    """The run is now to last so many steps."""

    steps: int


class Validating(NamedTuple):
    step: int


class Epoch(NamedTuple):
    """One epoch, and the policy at its end. None is "does not apply"."""

    number: int
    step: int
    episodes: list[Episode]
    row: Mapping[str, float | None]  # of progress.csv
    action_shares: Mapping[str, float]
    steps_per_second: float  # of training alone
    seconds: float  # since the start of the run
    validation: Validation | None
    weights: Mapping[str, np.ndarray]
    best: bool


class EndedByCallback(NamedTuple):
    """A callback has returned True."""


class Verdict(NamedTuple):
    """How a run ended up. It is of no `kind` if the run has no score."""

    kind: Literal["improving", "levelled_off", "fell_back", "no_better_than_random"] | None
    sentence: str


class Finishing(NamedTuple):
    """All is saved, and the callbacks do their last work."""


class Finished(NamedTuple):
    folder: Path
    interrupted_by: signal.Signals | None

    def signal_again(self) -> None:
        """Now that all is saved, let the signal that stopped the run do what it usually does."""
        if self.interrupted_by:
            signal.raise_signal(self.interrupted_by)


Event = (
    Started
    | Ready
    | Saving
    | Progress
    | Planned
    | Validating
    | Epoch
    | EndedByCallback
    | Verdict
    | Finishing
    | Finished
)
# One kind of event at a time, for each seed that it concerns.
Events = Generator[Mapping[int, Event]]
