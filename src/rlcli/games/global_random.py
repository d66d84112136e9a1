"""The global generators of `random` and NumPy, from which some games draw."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

UNUSED = 624  # the position of a Mersenne Twister that has just been seeded


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed them, and afterwards put them back: the user's own script may be drawing from them."""
    outer = _state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        _set_state(outer)


class OwnGenerators:
    """One environment's state of them, so that its draws do not depend on the others'."""

    def __init__(self, seed: int) -> None:
        self.seed(seed)

    def seed(self, seed: int) -> None:
        with seeded_globals(seed):
            self.state = _state()

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call a function while the global generators are this environment's."""
        outer = _state()
        _set_state(self.state)
        try:
            return function(*args, **kwargs)
        finally:
            self.state = _state()
            _set_state(outer)

    def have_drawn(self) -> bool:
        return {self.state[0][1][-1], self.state[1][2]} != {UNUSED}


def _state() -> tuple[Any, Any]:
    return random.getstate(), np.random.get_state()


def _set_state(state: tuple[Any, Any]) -> None:
    random.setstate(state[0])
    np.random.set_state(state[1])
