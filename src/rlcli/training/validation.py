"""Scoring a policy during training, on environments of its own."""

from contextlib import closing, nullcontext
from functools import cache
from itertools import islice
from statistics import fmean
from threading import Event
from time import perf_counter
from typing import NamedTuple

import jax
import numpy as np

from rlcli import rl
from rlcli.evaluation.actor import Actor, EvalMode
from rlcli.evaluation.evaluator import ENDLESS_STEPS, Evaluator
from rlcli.evaluation.host import ROWS
from rlcli.games.global_random import seeded_globals
from rlcli.games.random_play import random_play
from rlcli.rollout.episodes import Episode, lower_bound, mean_metrics
from rlcli.rollout.seeds import Stream
from rlcli.settings.columns import column_of
from rlcli.training.plan import Plan

CONFIDENCE = 0.95
LOOKS = (4, 16, 64, 256, 1_024)  # a confirmation is given up if its mean falls short after so many
FIXED_STATES, STEPS_BETWEEN_THEM = 100, 4


class Validation(NamedTuple):
    """`value` is the mean over fixed states. `reached` says that `--stop-at` is confirmed."""

    episodes: list[Episode]
    value: float
    reached: bool
    seconds: float

    @property
    def score(self) -> float:
        return fmean(episode.score for episode in self.episodes)

    def metric(self, best_by: str | None) -> float | None:
        """Return the mean of the metric that `--best-by` names, if any episode gave it."""
        name = best_by and column_of(best_by.removeprefix("-"))
        return mean_metrics(self.episodes)[name] if name else None


class Validator:
    def __init__(self, plan: Plan, stop: Event) -> None:
        self.settings, self.game = plan.settings, plan.game
        self.device = plan.device
        if not plan.agent.kind.is_built_in:  # its greedy action may depend on a hyperparameter
            plan = plan._replace(programs=None)
        self.actor, self.mode = plan.shared("actor", Actor(plan.agent)), EvalMode.of(plan.settings)
        self.evaluator = Evaluator(
            self.actor,
            self.mode,
            plan.game,
            compiled=bool(plan.compiled),
            copies=plan.settings.envs,
            stop=stop,
            platform=plan.device.platform,
        )
        self.evaluator.compiled = plan.shared("player", self.evaluator.compiled)
        self.fixed_states = cache(self._fixed_states)
        self.own_envs = self.evaluator.envs[0]
        if plan.settings.validation_episodes and not plan.compiled and not plan.game.thread_safe:
            # A game that allows no more copies fails now, and not after an epoch.
            with seeded_globals(plan.settings.seed):
                self.evaluator.fill(self.own_envs, plan.settings.validation_episodes)

    def validate(
        self, weights: rl.Weights, seed: int, epoch: int, *, promising: bool = False
    ) -> Validation:
        """Score a policy. One that is `promising` is at once asked to confirm `--stop-at`."""
        start, settings = perf_counter(), self.settings
        weights = jax.device_put(weights, self.device)
        value = self._mean_value(weights, seed)
        target, episodes, reached = settings.stop_at, list[Episode](), False
        if target is None or not promising:
            seeds = Stream.VALIDATION.seeds(seed, settings.validation_episodes, part=epoch)
            episodes = self.evaluator.evaluate(weights, seeds, settings.validation_max_steps)
        if target is not None and (promising or fmean(each.score for each in episodes) >= target):
            fresh, reached = self._confirm(weights, target, seed, epoch, seen=len(episodes))
            episodes += fresh
        return Validation(episodes, value, reached, perf_counter() - start)

    def close(self) -> None:
        self.evaluator.close()

    def _confirm(
        self, weights: rl.Weights, score: float, seed: int, epoch: int, *, seen: int
    ) -> tuple[list[Episode], bool]:
        """Play fresh, whole episodes, and return them with whether they confirm the score.

        The `seen` ones of a validation cannot: they were picked for being good. But they stand in
        for the first looks, so that more games are played at once.
        """
        seeds = Stream.CONFIRMATION.seeds(seed, self.settings.stop_episodes, part=epoch)
        cap = self.game.max_steps or max(ENDLESS_STEPS, self.settings.validation_max_steps)
        episodes: list[Episode] = []
        for look in (*(look for look in LOOKS if seen < look < len(seeds)), len(seeds)):
            episodes += self.evaluator.evaluate(weights, seeds[len(episodes) : look], cap)
            if fmean(episode.score for episode in episodes) < score:
                return episodes, False
        return episodes, lower_bound(episodes, CONFIDENCE) >= score

    def _mean_value(self, weights: rl.Weights, seed: int) -> float:
        """Return the mean value of the fixed states, in batches of the size that episodes use."""
        carry, zeros = self.actor.agent.initial_carry(ROWS), np.zeros(ROWS, np.int32)
        decisions = [
            self.actor.decide(weights, batch, carry, zeros.astype("u4"), zeros, mode=self.mode)
            for batch in self.fixed_states(seed)
        ]
        return fmean(np.concatenate([each.value for each in decisions])[:FIXED_STATES].tolist())

    def _fixed_states(self, run_seed: int) -> list[rl.Observation]:
        """Return states of random play, the same all through a run (Mnih et al. 2013, section 5.1).

        They come in batches of `ROWS`, and the last is filled up with repeats.
        """
        seed = Stream.FIXED_STATES.seed(run_seed)
        one = nullcontext(self.own_envs[0]) if self.own_envs else closing(self.game.make_env())
        with seeded_globals(seed), one as env:
            steps = islice(
                random_play(env, self.game.spec, seed), FIXED_STATES * STEPS_BETWEEN_THEM
            )
            states = [step.following for step in islice(steps, 0, None, STEPS_BETWEEN_THEM)]
        states += states[: -len(states) % ROWS]
        return [
            jax.tree.map(lambda *rows: np.stack(rows), *states[first : first + ROWS])
            for first in range(0, len(states), ROWS)
        ]
