"""A circuit's figures, the flow that leads to it, and which of two is better."""

from typing import Annotated, NamedTuple, Protocol, Self

from pydantic import Field, NonNegativeInt

# LUTs and levels stay whole numbers when they are read back from JSON.
Figure = Annotated[int | float, Field(ge=0, lt=1e30)]


class Mapped(Protocol):
    @property
    def area(self) -> float: ...
    @property
    def delay(self) -> float: ...


def rank(circuit: Mapped, limit: float) -> tuple[float, float]:
    """Return a sort key, lowest best: by how much it misses the limit, then its area."""
    return max(circuit.delay - limit, 0), circuit.area


class Circuit(NamedTuple):
    """An AIG in a file. `area` and `delay` are the mapped netlist's; the rest are the AIG's."""

    file: str
    area: Figure
    delay: Figure
    gates: NonNegativeInt
    levels: NonNegativeInt


class Flow(NamedTuple):
    """A sequence of transformations, with the first circuit and the one after each of them."""

    circuits: tuple[Circuit, ...]
    sequence: tuple[str, ...] = ()

    @property
    def end(self) -> Circuit:
        return self.circuits[-1]

    def then(self, commands: str, circuit: Circuit) -> Self:
        """Return the flow with one more step. Steps that lead back to an earlier circuit go."""
        if circuit in self.circuits:
            steps = self.circuits.index(circuit)
            return type(self)(self.circuits[: steps + 1], self.sequence[:steps])
        return type(self)((*self.circuits, circuit), (*self.sequence, commands))

    def rank(self, limit: float) -> tuple[object, ...]:
        """Return a sort key with no ties, so the best flow does not depend on which came first."""
        end = self.end
        return *rank(end, limit), end.gates, end.delay, len(self.sequence), self.sequence
