"""The search that all episodes of a run share."""

import threading

from rlcli.synthesis.abc_pool import AbcPool
from rlcli.synthesis.circuit import Circuit, Flow
from rlcli.synthesis.settings import RECIPES


class Search:
    """Applies transformations, and remembers the `best` flow of any episode."""

    def __init__(self, pool: AbcPool) -> None:
        self.pool, self.best = pool, Flow((pool.initial,))
        self._lock, self._first_steps = threading.Lock(), pool.steps

    @property
    def steps(self) -> int:
        """The number of transformations that ABC has run for it."""
        return self.pool.steps - self._first_steps

    def try_resyn2(self) -> Circuit:
        """Return the circuit that ABC's usual script gives, which may become the best."""
        return self.extend(Flow((self.pool.initial,)), RECIPES["resyn2"]).end

    def restore(self, best: Flow, steps: int) -> None:
        self.best, self._first_steps = best, self.pool.steps - steps

    def extend(self, flow: Flow, commands: str) -> Flow:
        """Return the flow with one more transformation. This is thread-safe."""
        flow = flow.then(commands, self.pool.transform(flow.end, commands))
        with self._lock:
            self.best = min(self.best, flow, key=lambda each: each.rank(self.pool.limit))
        return flow
