"""The one training loop. It writes no file and draws nothing: it yields events."""

import math
import threading
from collections.abc import Callable, Mapping
from contextlib import closing
from time import perf_counter

from rlcli.errors import UserError
from rlcli.evaluation.evaluator import Stopped
from rlcli.games.global_random import seeded_globals
from rlcli.runs.states import Snapshot
from rlcli.training.callbacks import Callbacks
from rlcli.training.engines import Engine
from rlcli.training.engines.compiled import CompiledEngine
from rlcli.training.engines.host import HostEngine
from rlcli.training.events import EndedByCallback, Epoch, Events, Saving, Validating
from rlcli.training.metrics import EpochStats
from rlcli.training.plan import Plan
from rlcli.training.progress_row import progress_row
from rlcli.training.validation import Validator


def loop(plan: Plan, callbacks: Mapping[int, Callbacks], stop: threading.Event) -> Events:
    """Train to the last step, to `--max-seconds` or `--stop-at`, until a seed's callback returns
    True, or until `stop` is set.
    """
    start = perf_counter()
    with seeded_globals(plan.settings.seed):
        engine: Engine = CompiledEngine(plan) if plan.compiled else HostEngine(plan)
        with closing(engine), closing(Validator(plan, stop)) as validator:
            yield from _Loop(plan, engine, validator, callbacks, stop, start).events()


class _Loop:
    def __init__(
        self,
        plan: Plan,
        engine: Engine,
        validator: Validator,
        callbacks: Mapping[int, Callbacks],
        stop: threading.Event,
        start: float,
    ) -> None:
        self.plan, self.settings, self.engine = plan, plan.settings, engine
        self.validator, self.callbacks, self.stop, self.start = validator, callbacks, stop, start
        self.stats = {seed: EpochStats() for seed in plan.seeds}
        self.exact = True
        if plan.saved:
            arrays, facts = plan.saved.load(like=engine.snapshot().arrays)
            self.exact = engine.restore(Snapshot(arrays, facts["engine"]))
            self.stats = dict(
                zip(plan.seeds, map(EpochStats.of, facts["epoch_stats"]), strict=True)
            )
            self.start -= facts["seconds"]
        for seed, stats in self.stats.items():  # a new length lifts a callback's ending
            stats.ended_by_callback &= seed in plan.ended_by_callback or stats.step < engine.step
        self.saved_at = perf_counter()

    def events(self) -> Events:
        yield {seed: stats.ready(self._seconds(), self.exact) for seed, stats in self.stats.items()}
        for callbacks in self.callbacks.values():
            callbacks.on_start()
        while going := {seed: stats for seed, stats in self.stats.items() if self._goes_on(stats)}:
            yield from self._play_epoch(going)
            reports = dict(zip(self.plan.seeds, self.engine.report(), strict=True))
            for seed, stats in going.items():
                stats.add_figures(reports[seed].figures)
            validations, failure = {}, None
            if self.settings.validation_episodes and not self.stop.is_set():
                yield dict.fromkeys(going, Validating(self.engine.step))
                try:
                    for seed, stats in going.items():
                        weights, number = reports[seed].weights, stats.epochs + 1
                        validations[seed] = self.validator.validate(
                            weights, seed, number, promising=stats.promising
                        )
                except Stopped:
                    pass
                except (Exception, KeyboardInterrupt) as error:  # such as the game's fault
                    failure = error
            # A stop, or a validation that fails, cuts the epoch short. The state is from
            # before that, so `resume` plays it out.
            if stopped := self.stop.is_set() or failure is not None:
                yield from self._save()
            epochs = {
                seed: stats.end_epoch(
                    self.plan, reports[seed].weights, validations.get(seed), self._seconds()
                )
                for seed, stats in going.items()
            }
            yield epochs
            if failure:
                raise failure
            if stopped:
                return
            yield from self._after_epoch(epochs)
        yield from self._save()

    def _play_epoch(self, going: Mapping[int, EpochStats]) -> Events:
        settings, engine = self.settings, self.engine
        first = next(iter(going.values()))
        epoch_end = _next_multiple(first.first_step, settings.epoch_steps)
        last_step = min(epoch_end, settings.total_steps)
        while engine.step < last_step and not first.promising:
            if perf_counter() - self.saved_at >= settings.save_seconds:
                yield from self._save()
            began, until = perf_counter(), _next_multiple(engine.step, settings.log_steps)
            played = dict(zip(self.plan.seeds, engine.advance(min(until, last_step)), strict=True))
            seconds = perf_counter() - began
            progress = {
                seed: stats.add(engine.step, played[seed], seconds) for seed, stats in going.items()
            }
            if settings.early_checks and len(played) == 1:  # seeds together share their epochs
                first.look_ahead(played[settings.seed], settings)
            yield progress
            for seed in going:
                yield from self._saving_if_it_fails(self.callbacks[seed].on_rollout)
            if self.stop.is_set() or self._is_late():
                return

    def _after_epoch(self, epochs: Mapping[int, Epoch]) -> Events:
        def call_back() -> None:
            for seed, epoch in epochs.items():
                row = progress_row(self.plan, epoch)
                self.stats[seed].ended_by_callback = self.callbacks[seed].on_epoch(epoch.step, row)

        yield from self._saving_if_it_fails(call_back)
        if ended := [seed for seed in epochs if self.stats[seed].ended_by_callback]:
            yield dict.fromkeys(ended, EndedByCallback())

    def _saving_if_it_fails(self, call_back: Callable[[], None]) -> Events:
        """Call a callback. A mistake in it costs no training: `resume` goes on from here."""
        try:
            call_back()
        except (UserError, KeyboardInterrupt):
            yield from self._save()
            raise

    def _goes_on(self, stats: EpochStats) -> bool:
        """Return whether a seed plays another epoch. One that ends early stays behind for good."""
        reached = stats.reached and self.settings.stop_at is not None
        if stats.step < self.engine.step or reached or stats.ended_by_callback:
            return False
        is_over = stats.step >= self.settings.total_steps or (stats.step and self._is_late())
        return stats.step > stats.first_step or not is_over

    def _is_late(self) -> bool:
        return self._seconds() > (self.settings.max_seconds or math.inf)

    def _seconds(self) -> float:
        return perf_counter() - self.start

    def _save(self) -> Events:
        arrays, engine = self.engine.snapshot()
        epoch_stats = [stats.as_json() for stats in self.stats.values()]
        facts = {"seconds": self._seconds(), "epoch_stats": epoch_stats, "engine": engine}
        yield dict.fromkeys(self.stats, Saving(self.engine.step, Snapshot(arrays, facts)))
        self.saved_at = perf_counter()


def _next_multiple(step: int, period: int) -> int:
    return (step // period + 1) * period
