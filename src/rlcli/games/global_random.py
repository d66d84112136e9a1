"""The global generators of NumPy and `random`, from which some games draw."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.random import get_bit_generator, set_bit_generator  # type: ignore[attr-defined]


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed them, and afterwards put them back: the user's own script may be drawing from them."""
    states = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


class OwnGenerators:
    """One environment's state of them, so that its draws do not depend on the others'.

    Swapping the state of `random` takes as long as a quick game's step, so it is done only
    `with_random`.
    """

    def __init__(self, seed: int, *, with_random: bool) -> None:
        self.bits, self.with_random = np.random.MT19937(0), with_random
        self.seed(seed)

    def seed(self, seed: int) -> None:
        self.state: Any = random.Random(seed).getstate() if self.with_random else None
        self.call(np.random.seed, seed)

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call a function while the global generators are this environment's."""
        outer_bits, outer_state = get_bit_generator(), self.state and random.getstate()
        set_bit_generator(self.bits)
        if outer_state:
            random.setstate(self.state)
        try:
            return function(*args, **kwargs)
        finally:
            set_bit_generator(outer_bits)
            if outer_state:
                self.state = random.getstate()
                random.setstate(outer_state)

    def have_drawn(self) -> bool:
        """Return whether anything was drawn since the seed, which leaves both at position 624."""
        return {self.bits.state["state"]["pos"], self.state[1][-1] if self.state else 624} != {624}
