"""The global generators of `random` and NumPy, from which some games draw."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed them, and afterwards put them back: the user's own script may be drawing from them."""
    states = random.getstate(), np.random.get_state()
    seed_globals(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def global_state() -> tuple[Any, ...]:
    """Return a value that changes with every draw."""
    numpy_state: Any = np.random.get_state()
    return random.getstate(), numpy_state[1].tobytes(), numpy_state[2:]
