"""The search that all episodes of a run share."""

import math
import statistics
import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple, Self

from rlcli.errors import UserError
from rlcli.synthesis.abc_pool import AbcPool, Circuit, rank
from rlcli.synthesis.programs import OutOfTimeError
from rlcli.synthesis.settings import BUILT_IN, RECIPES

# Further starting points. The first merges equivalent gates, which large circuits are full of.
# The others forget the design's structure, and build it anew from its BDDs.
SWEEP = "dc2; ifraig; dc2"
COLLAPSE = "collapse -B 100000"
RESTRUCTURINGS = (
    SWEEP,
    f"{COLLAPSE}; dsd; strash",
    f"{COLLAPSE}; sop; fx; strash",
    f"{COLLAPSE}; strash; dc2",
    f"{COLLAPSE}; reorder; muxes; strash; dch; if -K 6; mfs2 -W 4 -M 500; lutpack; mfs2; strash",
)
MOST_GATES_TO_COLLAPSE = 10_000
MOST_FINALISTS, STEPS_PER_FINALIST = 32, 100

SHORTEST_SLOW, SHORTEST_DEADLINE = 1.0, 5.0  # seconds; so a small circuit's search never feels them
SLOW, DEADLINE = 2, 8  # times the median step
WORTHWHILE = 0.001  # of the area, saved in a second
REST = 15  # times as long as the step took


class Pace:
    """Keeps slow transformations from starving the search of a large circuit.

    One that was slow, and saved too little for its time, rests for a while.
    """

    def __init__(self, first_seconds: float) -> None:
        self._recent = deque([first_seconds], maxlen=31)
        self._rests_until: dict[str, float] = {}

    @property
    def deadline(self) -> float:
        """The seconds after which a step is given up."""
        return max(SHORTEST_DEADLINE, DEADLINE * statistics.median(self._recent))

    def is_resting(self, commands: str) -> bool:
        return time.monotonic() < self._rests_until.get(commands, -math.inf)

    def record(self, commands: str, seconds: float, saved: float) -> None:
        """Take note of a step that `saved` this fraction of the area."""
        is_slow = seconds > max(SHORTEST_SLOW, SLOW * statistics.median(self._recent))
        if is_slow and saved < WORTHWHILE * seconds:
            self._rests_until[commands] = time.monotonic() + REST * seconds
        self._recent.append(seconds)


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


class Search:
    """Applies transformations, and remembers the `best` flow of any episode.

    Whole episodes begin at one of the `starts`, and detours at `base`.
    """

    def __init__(self, pool: AbcPool) -> None:
        self.pool, self.best = pool, Flow((pool.initial,))
        self.starts, self._walk = [self.best], self.best
        self._leaders: list[Flow] = []
        self._lock, self._first_steps = threading.Lock(), pool.steps

    @property
    def steps(self) -> int:
        """The number of transformations that ABC has run for it."""
        return self.pool.steps - self._first_steps

    @property
    def base(self) -> Flow:
        """The latest flow that was nearly as good as the best. So the search can cross plateaus."""
        return self._walk if self._is_near_best(self._walk.end) else self.best

    @property
    def finalists(self) -> list[Flow]:
        """The flows that are worth polishing, best first. A longer search has more of them."""
        others = [flow for flow in self._leaders if flow.end != self.best.end]
        return [self.best, *others[: self.steps // STEPS_PER_FINALIST]]

    def try_resyn2(self) -> Circuit:
        """Return the circuit that ABC's usual script gives, which may become the best."""
        return self.extend(self.starts[0], RECIPES["resyn2"]).end

    def try_restructurings(self) -> None:
        """Add to the starts each restructured circuit that ABC can make without blowing up."""
        seconds = Pace(self.pool.mapping_seconds).deadline
        is_small = self.pool.initial.gates <= MOST_GATES_TO_COLLAPSE
        for commands in RESTRUCTURINGS if is_small else [SWEEP]:
            try:
                self.starts.append(self.extend(self.starts[0], commands, seconds))
            except OutOfTimeError:  # the later ones are slower still
                return
            except UserError:  # past ABC's limit on the size of a BDD, or of a sum of products
                continue

    def restore(self, best: Flow, base: Flow, steps: int) -> None:
        self.best, self._walk, self._first_steps = best, base, self.pool.steps - steps

    def extend(self, flow: Flow, commands: str, seconds: float | None = None) -> Flow:
        """Return the flow with one more transformation. This is thread-safe."""
        flow = flow.then(commands, self.pool.transform(flow.end, commands, seconds))
        with self._lock:
            self.best = min(self.best, flow, key=self._rank)
        return flow

    def extend_at_pace(self, flow: Flow, commands: str, pace: Pace) -> Flow:
        """Like `extend`, but a transformation that rests or takes too long changes nothing.

        A user's own commands may be slow on purpose, and have all of `step_seconds`.
        """
        if self.pool.knows(flow.end, commands):
            return self.extend(flow, commands)
        if pace.is_resting(commands):
            return flow
        before, start = flow.end, time.monotonic()
        with suppress(OutOfTimeError):
            flow = self.extend(flow, commands, pace.deadline if commands in BUILT_IN else None)
        pace.record(commands, time.monotonic() - start, 1 - flow.end.area / max(before.area, 1))
        return flow

    def walk_on(self, flows: Iterable[Flow]) -> None:
        """Move `base` to the best of these flows that is new to it, and near the best of all."""
        base = self.base
        new = (f for f in flows if self._is_near_best(f.end) and f.end not in base.circuits)
        self._walk = min(new, key=self._rank, default=base)
        leaders = {flow.end: flow for flow in (self._walk, *self._leaders)}
        self._leaders = sorted(leaders.values(), key=self._rank)[:MOST_FINALISTS]

    def is_hopeless(self, circuit: Circuit) -> bool:
        """Return whether a circuit is so much larger than the best that its episode should end."""
        best, margin = self.best.end, self.pool.args.give_up
        return (
            bool(margin)
            and best.delay <= self.pool.limit
            and circuit.area > best.area * (1 + margin)
        )

    def _is_near_best(self, circuit: Circuit) -> bool:
        best, limit = self.best.end, self.pool.limit
        return circuit.delay <= max(limit, best.delay) and circuit.area < best.area * (
            1 + self.pool.args.tolerance
        )

    def _rank(self, flow: Flow) -> tuple[object, ...]:
        """Return a sort key with no ties, so the best flow does not depend on which came first."""
        end = flow.end
        return *rank(end, self.pool.limit), end.gates, end.delay, len(flow.sequence), flow.sequence
