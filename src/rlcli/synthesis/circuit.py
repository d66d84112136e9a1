"""A circuit's figures, the way to it, and which of two is better."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self


class Circuit(NamedTuple):
    """`area` and `delay` are the mapped netlist's; `gates` and `levels` the AIG's."""

    file: str
    area: float
    delay: float
    gates: int
    levels: int

    def rank(self, limit: float) -> tuple[float, float]:
        """Lower is better: first what it misses the limit by, then its area."""
        return max(self.delay - limit, 0), self.area


class Route(NamedTuple):
    """The transformations that lead from the first circuit to each of the others in turn."""

    circuits: tuple[Circuit, ...]
    sequence: tuple[str, ...] = ()

    @classmethod
    def of(cls, lists: Sequence[Any]) -> Self:
        """From what JSON made of one."""
        return cls(tuple(Circuit(*circuit) for circuit in lists[0]), tuple(lists[1]))

    @property
    def end(self) -> Circuit:
        return self.circuits[-1]

    def then(self, commands: str, circuit: Circuit) -> Self:
        """Steps that lead back to an earlier circuit are dropped."""
        if circuit in self.circuits:
            steps = self.circuits.index(circuit)
            return type(self)(self.circuits[: steps + 1], self.sequence[:steps])
        return type(self)((*self.circuits, circuit), (*self.sequence, commands))

    def rank(self, limit: float) -> tuple[object, ...]:
        """No two routes tie, so the best of several does not depend on which came first."""
        end = self.end
        return *end.rank(limit), end.gates, end.delay, len(self.sequence), self.sequence
