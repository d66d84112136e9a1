"""What the loop drives: something that plays and learns, for one seed or several together."""

from collections.abc import Sequence
from typing import Any, Protocol

from rlcli import rl
from rlcli.runs.states import Snapshot
from rlcli.training.events import Progress
from rlcli.training.metrics import Metrics


class Engine(Protocol):
    step: int
    envs: Any  # those that a callback may reach
    can_save: bool  # after `advance` has failed

    def advance(self, until: int) -> Sequence[Progress]:
        """Play one rollout or more, but none after the one that reaches step `until`."""

    def plan(self, steps: int) -> None:
        """Fit the agent's schedules to a run of this length."""

    def catch_up(self) -> Sequence[tuple[rl.Weights, Metrics]]:
        """Wait for learning. Return each seed's weights, and the metrics not yet handed over."""

    def snapshot(self) -> Snapshot:
        """Return its whole state. The arrays are its own, and last until it next advances."""

    def restore(self, saved: Snapshot) -> bool:
        """Take up a snapshot. Return whether the environments are exactly as they were."""

    def close(self) -> None:
        """Free its environments and arrays, unless it has already."""
