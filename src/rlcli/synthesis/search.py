"""The search that all episodes of a run share."""

import threading
import time
from collections.abc import Iterable
from contextlib import suppress

from rlcli.errors import UserError
from rlcli.synthesis.abc_pool import AbcPool
from rlcli.synthesis.circuit import Circuit, Flow
from rlcli.synthesis.pace import Pace
from rlcli.synthesis.programs import AbcTimeoutError
from rlcli.synthesis.recipes import BUILT_IN, RECIPES, RESTRUCTURINGS, SWEEP

MOST_GATES_TO_COLLAPSE = 10_000
MOST_FINALISTS, STEPS_PER_FINALIST = 32, 100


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
            except AbcTimeoutError:  # the later ones are slower still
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
        with suppress(AbcTimeoutError):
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
        return flow.rank(self.pool.limit)
