"""What the loop drives: something that plays and learns, for one seed or several together."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Int

from rlcli import rl
from rlcli.rollout.episodes import Episode
from rlcli.runs.states import Snapshot
from rlcli.training.figures import FigureSums


class Played(NamedTuple):
    """Some rollouts of one seed. All but the episodes, each with its last step, are sums."""

    episodes: list[tuple[int, Episode]]
    reward: float
    value: float
    actions: Int[np.ndarray, "actions"]  # how often each discrete one was taken
    figures: FigureSums  # of the updates that have ended meanwhile


class Report(NamedTuple):
    """The weights after learning from all that was played, and the figures not yet handed over."""

    weights: rl.Weights
    figures: FigureSums


class Engine(Protocol):
    step: int

    def advance(self, until: int) -> Sequence[Played]:
        """Play one rollout or more, but none after the one that reaches step `until`."""

    def report(self) -> Sequence[Report]:
        """Wait for learning to catch up, and return each seed's weights."""

    def snapshot(self) -> Snapshot:
        """Return its whole state. The arrays are its own, and last until it next advances."""

    def restore(self, saved: Snapshot) -> bool:
        """Take up a snapshot. Return whether the environments are exactly as they were."""

    def close(self) -> None: ...
