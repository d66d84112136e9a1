"""The one training loop. It writes no file and draws nothing: it yields events."""

import math
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from time import perf_counter

import jax
import numpy as np

from rlcli import rl
from rlcli.agents.adapter import AgentAdapter
from rlcli.data.dataset import Dataset
from rlcli.errors import UserError
from rlcli.evaluation.evaluator import Stopped
from rlcli.games.game import Game
from rlcli.games.reader import SHAPED_RETURN
from rlcli.runs.states import SavedState, Snapshot
from rlcli.training.best import Best
from rlcli.training.callbacks import Callbacks, TrainingEnvs
from rlcli.training.engines import Engine
from rlcli.training.engines.offline import OfflineEngine
from rlcli.training.epochs import EpochStats
from rlcli.training.events import (
    EndedByCallback,
    Epoch,
    Events,
    Planned,
    Saving,
    Validating,
    Verdict,
)
from rlcli.training.length import Length
from rlcli.training.validation import Validation, Validator
from rlcli.training.verdict import beside_log, judge, without_score


class Loop:
    """Trains the seeds that have `callbacks`: to the last step, to `--max-seconds` or `--stop-at`,
    until a seed's callback returns True, or until `stop` is set. `start` is when its clock began.
    """

    def __init__(
        self,
        agent: AgentAdapter,
        game: Game,
        engine: Engine,
        validator: Validator,
        callbacks: Mapping[int, Callbacks],
        stop: threading.Event,
        start: float,
        data: Dataset | None = None,
    ) -> None:
        self.data = data
        self.agent, self.settings, self.game, self.engine = agent, agent.settings, game, engine
        self.validator, self.callbacks, self.stop, self.start = validator, callbacks, stop, start
        self.stats = {seed: EpochStats() for seed in callbacks}
        self.length, self.planned = Length(self.settings), self.settings.total_steps
        self.best = self._catch_up()  # each seed's weights
        self.exact, self.saved_at = True, perf_counter()

    def restore(self, saved: SavedState, ended: Collection[int]) -> None:
        """Go on from a state. Of the seeds that a callback has ended, those in `ended` stay so."""
        arrays, metadata = saved.load(like=self._snapshot().arrays)
        # Up to format 2, such a game's scores so far were shaped returns.
        was_shaped = saved.format <= 2 and SHAPED_RETURN in self.game.metric_names
        self.exact = self.engine.restore(
            Snapshot(arrays, metadata["engine"] | {"lost": was_shaped})
        )
        self.stats = dict(zip(self.stats, map(EpochStats.of, metadata["epoch_stats"]), strict=True))
        self.start, self.saved_at = self.start - metadata["seconds"], perf_counter()
        best = {seed: rl.take(arrays["best"], n) for n, seed in enumerate(self.stats)}
        self.best = best if saved.format > 2 else self._catch_up()
        self.length.restore(metadata.get("length", {}))
        for seed, stats in self.stats.items():
            stats.ended_by_callback &= seed in ended or stats.step < self.engine.step
            stats.best_score = None if was_shaped else stats.best_score

    def events(self) -> Events:
        yield {seed: stats.ready(self._seconds(), self.exact) for seed, stats in self.stats.items()}
        for callbacks in self.callbacks.values():
            callbacks.on_start()
        while going := {seed: stats for seed, stats in self.stats.items() if self._goes_on(stats)}:
            yield from self._play_epoch(going)
            weights, validations, wins, failure = self._catch_up(), {}, {}, None
            before = {seed: deepcopy(stats.best) for seed, stats in going.items()}
            if self.settings.validation_episodes and not self.stop.is_set():
                yield dict.fromkeys(going, Validating(self.engine.step))
                try:
                    for seed, stats in going.items():
                        validations[seed], wins[seed] = self._validate(weights[seed], seed, stats)
                except Stopped:
                    pass
                except (Exception, KeyboardInterrupt) as error:  # such as the game's fault
                    failure = error
            # A stop, or a validation that fails, cuts the epoch short. The state is from
            # before that, so `resume` plays it out.
            if stopped := self.stop.is_set() or failure is not None:
                yield from self._save(before)
            epochs = {
                seed: stats.end_epoch(
                    self.agent,
                    self.game,
                    weights[seed],
                    validations.get(seed),
                    wins.get(seed),
                    self._seconds(),
                    self._held_out(weights[seed]),
                )
                for seed, stats in going.items()
            }
            self.best |= {seed: weights[seed] for seed, epoch in epochs.items() if epoch.best}
            yield epochs
            if failure:
                raise failure
            if stopped:
                return
            self._go_on_if_it_pays(going.values())
            yield from self._after_epoch(epochs)
        yield from self._save()
        yield dict.fromkeys(self.stats, Validating(self.engine.step))
        self.engine.close()  # a verdict needs two copies of the game, and a licence may allow few
        with suppress(Stopped):
            yield {seed: self._verdict(seed) for seed in self.stats}

    def _catch_up(self) -> dict[int, rl.Weights]:
        """Wait for learning, and return each seed's weights."""
        weights = {}
        for seed, (weights[seed], metrics) in zip(self.stats, self.engine.catch_up(), strict=True):
            self.stats[seed].metrics += metrics
        return weights

    def _validate(
        self, weights: rl.Weights, seed: int, stats: EpochStats
    ) -> tuple[Validation, bool | None]:
        """Return too whether these weights beat the best so far, if their scores decide that."""
        began, validator = perf_counter(), self.validator
        validation = validator.validate(weights, seed, stats.epochs + 1, stats.attempts)
        if self.settings.best_by or validation.reached:
            return validation, None
        both = weights, self.best[seed]
        wins = stats.best.loses_to(validation, both, validator, seed, stats.step)
        if wins is False and self.game.has_opponents:
            wins = stats.best.is_matched_by(validation, both, validator, seed)
        return validation._replace(seconds=perf_counter() - began), wins

    def _held_out(self, weights: rl.Weights) -> Mapping[str, float]:
        return self.engine.held_out(weights) if isinstance(self.engine, OfflineEngine) else {}

    def _verdict(self, seed: int) -> Verdict:
        stats, best = self.stats[seed], jax.device_put(self.best[seed], self.validator.device)
        has_levelled, seconds = self.length.has_levelled, self._seconds() / len(self.stats)
        if self.data and self.settings.is_offline and not self.settings.validation_episodes:
            return without_score(self._held_out(self.best[seed]), self.data)
        verdict = judge(
            stats, best, self.validator, seed, has_levelled=has_levelled, seconds=seconds
        )
        return beside_log(verdict, stats, self.data) if self.data else verdict

    def _play_epoch(self, going: Mapping[int, EpochStats]) -> Events:
        settings, engine = self.settings, self.engine
        first = next(iter(going.values()))
        epoch_end = _next_multiple(first.first_step, settings.epoch_steps)
        while engine.step < (end := min(epoch_end, self.length.end)) and not first.promising:
            if self.planned != self.length.total:
                self.planned = self.length.total
                engine.plan(self.planned)
                yield dict.fromkeys(going, Planned(self.planned))
            if perf_counter() - self.saved_at >= settings.save_seconds:
                yield from self._save()
            began, until = perf_counter(), _next_multiple(engine.step, settings.log_steps)
            try:
                played = dict(zip(self.stats, engine.advance(min(until, end)), strict=True))
            except UserError:
                if engine.can_save:
                    yield from self._save()
                raise
            progress = {seed: played[seed] for seed in going}
            for seed, stats in going.items():
                stats.add(progress[seed], perf_counter() - began)
            if settings.early_checks and len(played) == 1:  # seeds together share their epochs
                first.look_ahead(next(iter(played.values())), settings)
            self.length.fit(engine.step, self._seconds())
            yield progress
            for seed in going:
                yield from self._saving_if_it_fails(self.callbacks[seed].on_rollout)
            if self.stop.is_set() or self._is_late():
                return

    def _go_on_if_it_pays(self, going: Iterable[EpochStats]) -> None:
        """Put the end off for another epoch, if any of the seeds has a use for that."""
        next_step = _next_multiple(self.engine.step, self.settings.epoch_steps)
        if self.length.is_due(self.engine.step, next_step):
            if any(stats.is_worth_going_on(self.settings) for stats in going):
                self.length.put_off(next_step)
            else:
                self.length.has_levelled = True

    def _after_epoch(self, epochs: Mapping[int, Epoch]) -> Events:
        def call_back() -> None:
            for seed, epoch in epochs.items():
                ends = self.callbacks[seed].on_epoch(
                    epoch.step, epoch.row, TrainingEnvs(self.engine.envs)
                )
                self.stats[seed].ended_by_callback = ends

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
        is_over = stats.step >= self.length.end or (stats.step and self._is_late())
        return stats.step > stats.first_step or not is_over

    def _is_late(self) -> bool:
        return self._seconds() > (self.settings.max_seconds or math.inf)

    def _seconds(self) -> float:
        return perf_counter() - self.start

    def _snapshot(self) -> Snapshot:
        arrays, engine = self.engine.snapshot()
        best = jax.tree.map(lambda *each: np.stack(each), *self.best.values())
        return Snapshot(arrays | {"best": best}, engine)

    def _save(self, best: Mapping[int, Best] = {}) -> Events:
        """Save, with each seed's `best` as it was before a validation that was cut short."""
        arrays, engine = self._snapshot()
        each = (
            replace(stats, best=best.get(seed, stats.best)) for seed, stats in self.stats.items()
        )
        epoch_stats = [stats.as_json() for stats in each]
        metadata = {"seconds": self._seconds(), "epoch_stats": epoch_stats, "engine": engine}
        metadata["length"] = self.length.as_json()
        yield dict.fromkeys(self.stats, Saving(self.engine.step, Snapshot(arrays, metadata)))
        self.saved_at = perf_counter()


def _next_multiple(step: int, period: int) -> int:
    return (step // period + 1) * period
