"""The best that one run has seen, in any of its episodes."""

import threading

from rlcli.games.synthesis.circuit import Route
from rlcli.games.synthesis.workshop import Workshop


class Search:
    def __init__(self, workshop: Workshop) -> None:
        self.workshop, self.best = workshop, Route((workshop.initial,))
        self._lock = threading.Lock()

    def extend(self, route: Route, commands: str) -> Route:
        """Take one more step. Any thread may."""
        route = route.then(commands, self.workshop.transform(route.end, commands))
        with self._lock:
            self.best = min(self.best, route, key=lambda route: route.rank(self.workshop.limit))
        return route
