"""The one training loop. It writes no file and draws nothing: it yields events."""

import math
import threading
from collections.abc import Generator, Mapping
from contextlib import closing, suppress
from time import perf_counter

from rlcli.evaluation.evaluator import Stopped
from rlcli.runs.states import Snapshot
from rlcli.training.compiled_engine import CompiledEngine
from rlcli.training.engine import Engine
from rlcli.training.epoch_stats import EpochStats
from rlcli.training.events import Event, Saving, Validating
from rlcli.training.host_engine import HostEngine
from rlcli.training.plan import Plan
from rlcli.training.validation import Validator

Events = Generator[Mapping[int, Event]]


def loop(plan: Plan, stop: threading.Event) -> Events:
    """Train to the last step, to `--max-seconds` or `--stop-at`, or until `stop` is set.

    It yields one kind of event at a time, for each seed that the event concerns.
    """
    start = perf_counter()
    engine: Engine = CompiledEngine(plan) if plan.compiled else HostEngine(plan)
    with closing(engine), closing(Validator(plan, stop)) as validator:
        yield from _Loop(plan, engine, validator, stop, start).events()


class _Loop:
    def __init__(
        self, plan: Plan, engine: Engine, validator: Validator, stop: threading.Event, start: float
    ) -> None:
        self.plan, self.settings, self.engine = plan, plan.settings, engine
        self.validator, self.stop, self.start = validator, stop, start
        self.tallies = {seed: EpochStats() for seed in plan.seeds}
        self.exact = True
        if plan.saved:
            arrays, facts = plan.saved.load(like=engine.snapshot().arrays)
            self.exact = engine.restore(Snapshot(arrays, facts["engine"]))
            self.tallies = dict(zip(plan.seeds, map(EpochStats.of, facts["tallies"]), strict=True))
            self.start -= facts["seconds"]
        self.saved_at = perf_counter()

    def events(self) -> Events:
        yield {seed: t.ready(self._seconds(), self.exact) for seed, t in self.tallies.items()}
        while going := {seed: t for seed, t in self.tallies.items() if self._goes_on(t)}:
            yield from self._play_epoch(going)
            reports = dict(zip(self.plan.seeds, self.engine.report(), strict=True))
            validations = {}
            if self.settings.validation_episodes and not self.stop.is_set():
                yield dict.fromkeys(going, Validating(self.engine.step))
                with suppress(Stopped):
                    for seed, tally in going.items():
                        policy, number = reports[seed].policy, tally.epochs + 1
                        validations[seed] = self.validator.validate(policy, seed, number)
            # A stop cuts the epoch short. The state is from before that, so `resume` plays it out.
            if stopped := self.stop.is_set():
                yield from self._save()
            yield {
                seed: tally.epoch(self.plan, reports[seed], validations.get(seed), self._seconds())
                for seed, tally in going.items()
            }
            if stopped:
                return
        yield from self._save()

    def _play_epoch(self, going: Mapping[int, EpochStats]) -> Events:
        settings, engine = self.settings, self.engine
        first_step = next(iter(going.values())).first_step
        next_multiple = (first_step // settings.epoch_steps + 1) * settings.epoch_steps
        while engine.step < (last_step := min(next_multiple, settings.total_steps)):
            if perf_counter() - self.saved_at >= settings.save_seconds:
                yield from self._save()
            began = perf_counter()
            played = dict(zip(self.plan.seeds, engine.advance(last_step), strict=True))
            seconds = perf_counter() - began
            yield {seed: t.add(engine.step, played[seed], seconds) for seed, t in going.items()}
            if self.stop.is_set() or self._is_late():
                return

    def _goes_on(self, tally: EpochStats) -> bool:
        """One that has reached its score stays behind for good, while the others train."""
        if tally.step < self.engine.step or (tally.reached and self.settings.stop_at is not None):
            return False
        is_over = tally.step >= self.settings.total_steps or (tally.step and self._is_late())
        return tally.step > tally.first_step or not is_over

    def _is_late(self) -> bool:
        return self._seconds() > (self.settings.max_seconds or math.inf)

    def _seconds(self) -> float:
        return perf_counter() - self.start

    def _save(self) -> Events:
        arrays, engine = self.engine.snapshot()
        tallies = [vars(tally) for tally in self.tallies.values()]
        facts = {"seconds": self._seconds(), "tallies": tallies, "engine": engine}
        yield dict.fromkeys(self.tallies, Saving(self.engine.step, Snapshot(arrays, facts)))
        self.saved_at = perf_counter()
