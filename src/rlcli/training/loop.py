"""The one training loop. It writes no file and draws nothing: it yields events."""

import math
import threading
from collections.abc import Callable, Collection, Mapping
from time import perf_counter

from rlcli.agents.adapter import AgentAdapter
from rlcli.errors import UserError
from rlcli.evaluation.evaluator import Stopped
from rlcli.games.game import Game
from rlcli.games.reader import SHAPED_RETURN
from rlcli.runs.states import SavedState, Snapshot
from rlcli.training.callbacks import Callbacks, TrainingEnvs
from rlcli.training.engines import Engine
from rlcli.training.epochs import EpochStats
from rlcli.training.events import EndedByCallback, Epoch, Events, Saving, Validating
from rlcli.training.validation import Validator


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
    ) -> None:
        self.agent, self.settings, self.game, self.engine = agent, agent.settings, game, engine
        self.validator, self.callbacks, self.stop, self.start = validator, callbacks, stop, start
        self.stats = {seed: EpochStats() for seed in callbacks}
        self.exact, self.saved_at = True, perf_counter()

    def restore(self, saved: SavedState, ended: Collection[int]) -> None:
        """Go on from a state. Of the seeds that a callback has ended, those in `ended` stay so."""
        arrays, metadata = saved.load(like=self.engine.snapshot().arrays)
        # Up to format 2, such a game's scores so far were shaped returns.
        was_shaped = saved.format <= 2 and SHAPED_RETURN in self.game.metric_names
        self.exact = self.engine.restore(
            Snapshot(arrays, metadata["engine"] | {"lost": was_shaped})
        )
        self.stats = dict(zip(self.stats, map(EpochStats.of, metadata["epoch_stats"]), strict=True))
        self.start, self.saved_at = self.start - metadata["seconds"], perf_counter()
        for seed, stats in self.stats.items():
            stats.ended_by_callback &= seed in ended or stats.step < self.engine.step
            stats.best_score = None if was_shaped else stats.best_score

    def events(self) -> Events:
        yield {seed: stats.ready(self._seconds(), self.exact) for seed, stats in self.stats.items()}
        for callbacks in self.callbacks.values():
            callbacks.on_start()
        while going := {seed: stats for seed, stats in self.stats.items() if self._goes_on(stats)}:
            yield from self._play_epoch(going)
            weights = {}
            for seed, (weights[seed], metrics) in zip(
                self.stats, self.engine.catch_up(), strict=True
            ):
                self.stats[seed].metrics += metrics
            validations, failure = {}, None
            if self.settings.validation_episodes and not self.stop.is_set():
                yield dict.fromkeys(going, Validating(self.engine.step))
                try:
                    for seed, stats in going.items():
                        validations[seed] = self.validator.validate(
                            weights[seed], seed, stats.epochs + 1, promising=stats.promising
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
                    self.agent, self.game, weights[seed], validations.get(seed), self._seconds()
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
            try:
                played = dict(zip(self.stats, engine.advance(min(until, last_step)), strict=True))
            except UserError:
                if engine.can_save:
                    yield from self._save()
                raise
            progress = {seed: played[seed] for seed in going}
            for seed, stats in going.items():
                stats.add(progress[seed], perf_counter() - began)
            if settings.early_checks and len(played) == 1:  # seeds together share their epochs
                first.look_ahead(next(iter(played.values())), settings)
            yield progress
            for seed in going:
                yield from self._saving_if_it_fails(self.callbacks[seed].on_rollout)
            if self.stop.is_set() or self._is_late():
                return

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
        is_over = stats.step >= self.settings.total_steps or (stats.step and self._is_late())
        return stats.step > stats.first_step or not is_over

    def _is_late(self) -> bool:
        return self._seconds() > (self.settings.max_seconds or math.inf)

    def _seconds(self) -> float:
        return perf_counter() - self.start

    def _save(self) -> Events:
        arrays, engine = self.engine.snapshot()
        epoch_stats = [stats.as_json() for stats in self.stats.values()]
        metadata = {"seconds": self._seconds(), "epoch_stats": epoch_stats, "engine": engine}
        yield dict.fromkeys(self.stats, Saving(self.engine.step, Snapshot(arrays, metadata)))
        self.saved_at = perf_counter()


def _next_multiple(step: int, period: int) -> int:
    return (step // period + 1) * period
