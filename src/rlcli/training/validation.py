"""Judging a policy during training, on environments of its own."""

from contextlib import closing
from copy import deepcopy
from functools import cache
from statistics import fmean
from threading import Event
from time import perf_counter
from typing import Any, NamedTuple

import jax

from rlcli.evaluation.compiled import CompiledEvaluator
from rlcli.evaluation.episodes import Episode, lower_bound
from rlcli.evaluation.evaluator import ENDLESS_STEPS, Evaluator
from rlcli.evaluation.policy import EvalMode, Policy
from rlcli.evaluation.seeds import Stream
from rlcli.rl.agent import Weights
from rlcli.training.plan import Plan

CONFIDENCE = 0.95
BETWEEN_LOOKS = 4  # episodes of a proof, which is given up as soon as its mean falls short
FIXED_STATES, STEPS_BETWEEN_THEM = 100, 4


class Validation(NamedTuple):
    """`reached` says that the score of `--stop-at` is confirmed."""

    episodes: list[Episode]
    value: float
    reached: bool
    seconds: float

    @property
    def score(self) -> float:
        return fmean(episode.score for episode in self.episodes)


class Validator:
    def __init__(self, plan: Plan, stop: Event) -> None:
        self.settings, self.game = plan.settings, plan.game
        self.policy = Policy(plan.game, plan.agent, None, EvalMode.of(plan.settings))
        self.evaluator = (
            CompiledEvaluator(plan.compiled, self.policy)
            if plan.compiled
            else Evaluator(plan.game, stop)
        )
        self.fixed_states = cache(self._fixed_states)

    def validate(self, weights: Weights, seed: int, epoch: int) -> Validation:
        start, settings, policy = (
            perf_counter(),
            self.settings,
            self.policy.twin(jax.device_put(weights)),
        )
        value = fmean(map(policy.value, self.fixed_states(seed)))
        seeds = Stream.VALIDATION.seeds(seed, settings.validation_episodes, part=epoch)
        episodes = list(self.evaluator.episodes(policy, seeds, settings.validation_max_steps))
        score, reached = fmean(episode.score for episode in episodes), False
        if settings.stop_at is not None and score >= settings.stop_at:
            proof, reached = self._confirm(policy, settings.stop_at, seed, epoch)
            episodes += proof
        return Validation(episodes, value, reached, perf_counter() - start)

    def close(self) -> None:
        self.evaluator.close()

    def _confirm(
        self, policy: Policy, score: float, seed: int, epoch: int
    ) -> tuple[list[Episode], bool]:
        """A validation's episodes were picked for being good: only fresh, whole ones are proof."""
        seeds = Stream.CONFIRMATION.seeds(seed, self.settings.stop_episodes, part=epoch)
        cap = self.game.max_steps or max(ENDLESS_STEPS, self.settings.validation_max_steps)
        proof: list[Episode] = []
        for first in range(0, len(seeds), BETWEEN_LOOKS):
            proof += self.evaluator.episodes(policy, seeds[first : first + BETWEEN_LOOKS], cap)
            if fmean(episode.score for episode in proof) < score:
                return proof, False
        return proof, lower_bound(proof, CONFIDENCE) >= score

    def _fixed_states(self, run_seed: int) -> list[Any]:
        """States of random play, the same all through the run (Mnih et al. 2013, section 5.1)."""
        seed, states = Stream.FIXED_STATES.seed(run_seed), []
        with closing(self.game.make_env()) as env:
            env.reset(seed=seed)
            env.action_space.seed(seed)
            for _ in range(FIXED_STATES * STEPS_BETWEEN_THEM):
                observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
                states.append(deepcopy(env.reset()[0] if terminated or truncated else observation))
        return states[::STEPS_BETWEEN_THEM]
