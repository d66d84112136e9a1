"""Judging a policy during training, on environments of its own."""

from contextlib import closing
from copy import deepcopy
from functools import cached_property
from statistics import fmean
from threading import Event
from time import perf_counter
from typing import Any, NamedTuple

from rlcli.agents.interface import Weights
from rlcli.training.episodes import Episode, lower_bound
from rlcli.training.evaluation import ENDLESS_STEPS, Evaluator
from rlcli.training.plan import Plan
from rlcli.training.policy import Manner, Policy
from rlcli.training.seeds import Stream

CONFIDENCE = 0.95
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
        self.policy = Policy(plan.game, plan.agent, None, Manner.of(plan.settings))
        self.evaluator = Evaluator(plan.game, stop)

    def validate(self, weights: Weights, epoch: int) -> Validation:
        start, settings, policy = perf_counter(), self.settings, self.policy.twin(weights)
        value = fmean(map(policy.value, self.fixed_states))
        seeds = Stream.VALIDATION.seeds(settings.seed, settings.validation_episodes, part=epoch)
        episodes = list(self.evaluator.episodes(policy, seeds, settings.validation_max_steps))
        score, reached = fmean(episode.score for episode in episodes), False
        if settings.stop_at is not None and score >= settings.stop_at:
            # Those episodes were picked for being good, so only fresh, whole ones count as proof.
            seeds = Stream.CONFIRMATION.seeds(settings.seed, settings.stop_episodes, part=epoch)
            cap = self.game.max_steps or max(ENDLESS_STEPS, settings.validation_max_steps)
            proof = list(self.evaluator.episodes(policy, seeds, cap))
            episodes, reached = episodes + proof, lower_bound(proof, CONFIDENCE) >= settings.stop_at
        return Validation(episodes, value, reached, perf_counter() - start)

    def close(self) -> None:
        self.evaluator.close()

    @cached_property
    def fixed_states(self) -> list[Any]:
        """States of random play, the same all through the run (Mnih et al. 2013, section 5.1)."""
        seed, states = Stream.FIXED_STATES.seed(self.settings.seed), []
        with closing(self.game.make_env()) as env:
            env.reset(seed=seed)
            env.action_space.seed(seed)
            for _ in range(FIXED_STATES * STEPS_BETWEEN_THEM):
                observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
                states.append(deepcopy(env.reset()[0] if terminated or truncated else observation))
        return states[::STEPS_BETWEEN_THEM]
