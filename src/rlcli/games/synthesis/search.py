"""The best that one run has seen, in any of its episodes."""

import threading

from rlcli.games.synthesis.circuit import Circuit, Route
from rlcli.games.synthesis.workshop import Workshop
from rlcli.settings.synthesis import RECIPES


class Search:
    def __init__(self, workshop: Workshop) -> None:
        self.workshop, self.best = workshop, Route((workshop.initial,))
        self._lock, self._first_steps = threading.Lock(), workshop.steps

    @property
    def steps(self) -> int:
        """The transformations that ABC has run for it."""
        return self.workshop.steps - self._first_steps

    def try_resyn2(self) -> Circuit:
        return self.extend(Route((self.workshop.initial,)), RECIPES["resyn2"]).end

    def restore(self, best: Route, steps: int) -> None:
        self.best, self._first_steps = best, self.workshop.steps - steps

    def extend(self, route: Route, commands: str) -> Route:
        """Take one more step. Any thread may."""
        route = route.then(commands, self.workshop.transform(route.end, commands))
        with self._lock:
            self.best = min(self.best, route, key=lambda route: route.rank(self.workshop.limit))
        return route
