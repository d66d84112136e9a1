"""The global generators of `random` and NumPy, from which some games draw."""

import ctypes
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.random import get_bit_generator, set_bit_generator  # type: ignore[attr-defined]

UNUSED = 624  # the position of a Mersenne Twister that has just been seeded
TWISTER_BYTES = 4 * (624 + 1)  # its words and its position


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed them, and afterwards put them back: the user's own script may be drawing from them."""
    outer = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(outer[0])
        np.random.set_state(outer[1])


class OwnGenerators:
    """One environment's state of them, so that its draws do not depend on the others'."""

    def __init__(self, seed: int) -> None:
        self.bits = np.random.MT19937(0)
        self.peek = partial(ctypes.string_at, self.bits.ctypes.state_address, TWISTER_BYTES)
        self.seed(seed)

    def seed(self, seed: int) -> None:
        self.state = random.Random(seed).getstate()
        np.random.RandomState(self.bits).seed(seed)
        self.with_gaussian: Any = None

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call a function while the global generators are this environment's.

        NumPy's is swapped as an object: to copy its state takes as long as many games' steps. That
        drops the second Gaussian of a pair, so the state is still copied after a call that drew.
        """
        outer_state, outer_bits = random.getstate(), get_bit_generator()
        random.setstate(self.state)
        set_bit_generator(self.bits)
        if self.with_gaussian:
            np.random.set_state(self.with_gaussian)
        before = self.peek()
        try:
            return function(*args, **kwargs)
        finally:
            if self.with_gaussian or self.peek() != before:
                state = np.random.get_state(legacy=False)
                self.with_gaussian = state if state["has_gauss"] else None
            self.state = random.getstate()
            random.setstate(outer_state)
            set_bit_generator(outer_bits)

    def have_drawn(self) -> bool:
        return {self.state[1][-1], self.bits.state["state"]["pos"]} != {UNUSED}
