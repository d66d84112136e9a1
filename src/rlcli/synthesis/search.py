"""The best that one run has seen, in any of its episodes."""

import threading

from rlcli.synthesis.abc_pool import AbcPool
from rlcli.synthesis.circuit import Circuit, Route
from rlcli.synthesis.settings import RECIPES


class Search:
    def __init__(self, pool: AbcPool) -> None:
        self.pool, self.best = pool, Route((pool.initial,))
        self._lock, self._first_steps = threading.Lock(), pool.steps

    @property
    def steps(self) -> int:
        """The transformations that ABC has run for it."""
        return self.pool.steps - self._first_steps

    def try_resyn2(self) -> Circuit:
        return self.extend(Route((self.pool.initial,)), RECIPES["resyn2"]).end

    def restore(self, best: Route, steps: int) -> None:
        self.best, self._first_steps = best, self.pool.steps - steps

    def extend(self, route: Route, commands: str) -> Route:
        """Take one more step. Any thread may."""
        route = route.then(commands, self.pool.transform(route.end, commands))
        with self._lock:
            self.best = min(self.best, route, key=lambda route: route.rank(self.pool.limit))
        return route
