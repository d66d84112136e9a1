"""How long a run is to be: its steps, more while it improves, or what fits into its seconds.

The plan changes only before the learning rate begins to fall. So the run is exactly the one that
would have been given its final length from the start.
"""

import math
from collections.abc import Mapping
from typing import Any

from rlcli.settings.common import Settings

USED_SHARE = 0.96  # of a budget of seconds; the rest is for a slower spell, and for the verdict
SMALL_CHANGE, SHORTEST_LOOK = 0.01, 0.5  # of the plan; in seconds


class Length:
    """`wanted` is the length that learning asks for, and `total` is what there is time for."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.wanted = self.total = settings.total_steps
        self.has_levelled = False
        if self.is_due(0, settings.epoch_steps):  # it is judged only as an epoch ends
            self.put_off(settings.epoch_steps)
        self.since: tuple[int, float] | None = None  # a step after compiling, and its time

    @property
    def end(self) -> int:
        """A run that repeats one that the clock cut short ends before its total, as that did."""
        return min(self.total, self.settings.last_step or self.total)

    def as_json(self) -> dict[str, Any]:
        plan = {"wanted": self.wanted, "total": self.total, "has_levelled": self.has_levelled}
        return plan | {"max_seconds": self.settings.max_seconds}

    def restore(self, stored: Mapping[str, Any]) -> None:
        """Take up a stored plan, unless `resume` has replaced what it rested on."""
        if stored and self.settings.steps_limit:
            self.wanted = self.total = stored["wanted"]
            self.has_levelled = stored["has_levelled"]
        if self.settings.fit_seconds and stored.get("max_seconds") == self.settings.max_seconds:
            self.total = stored["total"]

    def is_due(self, step: int, next_step: int) -> bool:
        """Return whether the decay would begin by `next_step`, and could still be put off."""
        is_open = self.total == self.wanted < self.settings.steps_limit and not self.has_levelled
        return (
            is_open and max(step, 1) <= self._decay_step() < next_step + self.settings.rollout_size
        )

    def put_off(self, next_step: int) -> None:
        self.wanted = self.total = min(
            self._decaying_from(next_step + self.settings.rollout_size),
            self._whole(self.settings.steps_limit),
        )

    def fit(self, step: int, seconds: float) -> None:
        """Plan for the steps that fit into `--max-seconds`, at the pace so far."""
        settings, self.since = self.settings, self.since or (step, seconds)
        passed, has_decayed = seconds - self.since[1], 0 < self._decay_step() < step
        if (
            settings.fit_seconds
            and settings.max_seconds
            and passed > SHORTEST_LOOK
            and not has_decayed
        ):
            left = USED_SHARE * settings.max_seconds - seconds
            fitting = self._whole(step + (step - self.since[0]) * left / passed)
            fitting = min(max(fitting, self._decaying_from(step)), self.wanted)
            if fitting == self.wanted or abs(fitting / self.total - 1) > SMALL_CHANGE:
                self.total = fitting

    def _decay_step(self) -> float:
        return self.settings.decay_start * self.total

    def _decaying_from(self, step: int) -> int:
        """Return the shortest length whose decay has not begun by this step."""
        return self._whole(step / (self.settings.decay_start or 1))

    def _whole(self, steps: float) -> int:
        return math.ceil(steps / self.settings.rollout_size) * self.settings.rollout_size
