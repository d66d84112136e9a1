"""Keeping slow transformations from starving the search of a large circuit."""

import math
import statistics
import time
from collections import deque

SHORTEST_SLOW, SHORTEST_DEADLINE = 1.0, 5.0  # seconds; so a small circuit's search never feels them
SLOW, DEADLINE = 2, 8  # times the median step
WORTHWHILE = 0.001  # of the area, saved in a second
REST = 15  # times as long as the step took


class Pace:
    """A transformation that was slow, and saved too little for its time, rests for a while."""

    def __init__(self, first_seconds: float) -> None:
        self._recent = deque([first_seconds], maxlen=31)
        self._rests_until: dict[str, float] = {}

    @property
    def deadline(self) -> float:
        """The seconds after which a step is given up."""
        return max(SHORTEST_DEADLINE, DEADLINE * statistics.median(self._recent))

    def is_resting(self, commands: str) -> bool:
        return time.monotonic() < self._rests_until.get(commands, -math.inf)

    def record(self, commands: str, seconds: float, saved: float) -> None:
        """Take note of a step that `saved` this fraction of the area."""
        is_slow = seconds > max(SHORTEST_SLOW, SLOW * statistics.median(self._recent))
        if is_slow and saved < WORTHWHILE * seconds:
            self._rests_until[commands] = time.monotonic() + REST * seconds
        self._recent.append(seconds)
