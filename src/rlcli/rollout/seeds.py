"""Independent streams of seeds, so that no two uses, and no two runs, share their randomness."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """The uses of a run's seed. A released value never changes: it decides a seed's episodes."""

    AGENT = 0
    ENVIRONMENTS = 1
    ACTIONS = 2
    VALIDATION = 3
    CONFIRMATION = 4
    FIXED_STATES = 5
    TEST = 6
    VERDICT = 7
    IMITATION = 8

    def seeds(self, seed: int, count: int, *, part: int = 0) -> list[int]:
        """Return seeds below 2^31, which every game takes. Asking for more extends the list."""
        sequence = np.random.SeedSequence(seed, spawn_key=(self.value, part))
        return (sequence.generate_state(count) >> 1).tolist()

    def seed(self, seed: int) -> int:
        return self.seeds(seed, 1)[0]
