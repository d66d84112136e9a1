"""Scoring a policy during training, on environments of its own."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from statistics import fmean
from threading import Event
from time import perf_counter
from typing import Any, NamedTuple

import jax
import numpy as np

from rlcli import rl
from rlcli.agents.adapter import AgentAdapter
from rlcli.evaluation.actor import Actor, EvalMode
from rlcli.evaluation.evaluator import ENDLESS_STEPS, Evaluator
from rlcli.evaluation.match import Opponent
from rlcli.games.game import Game
from rlcli.rollout.episodes import Episode, Gain, mean_metrics
from rlcli.rollout.random_play import random_steps
from rlcli.rollout.seeds import Stream
from rlcli.settings.columns import column_of

RISK = 0.05  # of confirming a score that the policy does not have, over a whole run
FIRST_LOOK = 8  # episodes. Each later look is at twice as many
FEWEST_EPISODES = 16  # that can confirm a score
RARE_FAILURE = 6_000  # steps between failures that a confirmation must be long enough to meet
FIXED_STATES, STEPS_BETWEEN_THEM = 100, 4


class Validation(NamedTuple):
    """`value` is the mean over fixed states. `reached` says that `--stop-at` is confirmed."""

    episodes: list[Episode]
    value: float
    reached: bool
    seconds: float
    usual: int  # how many of the episodes are those that every epoch plays

    @property
    def was_attempt(self) -> bool:
        """Whether it tried to confirm `--stop-at`."""
        return len(self.episodes) > self.usual

    @property
    def score(self) -> float:
        return fmean(episode.score for episode in self.episodes)

    def metric(self, best_by: str | None) -> float | None:
        """Return the mean of the metric that `--best-by` names, if any episode gave it."""
        name = best_by and column_of(best_by.removeprefix("-"))
        return mean_metrics(self.episodes)[name] if name else None


class Validator:
    def __init__(
        self, agent: AgentAdapter, game: Game, device: Any, stop: Event, *, compiled: bool
    ) -> None:
        self.settings, self.game, self.device = agent.settings, game, device
        # The greedy action of a user's agent may depend on a hyperparameter, which is compiled in.
        programs = agent.programs if agent.kind.is_built_in else {}
        self.actor, self.mode = (
            programs.setdefault("actor", Actor(agent)),
            EvalMode.of(self.settings),
        )
        evaluator = partial(
            Evaluator,
            self.actor,
            game=game,
            compiled=compiled,
            training_envs=self.settings.envs,
            stop=stop,
            platform=device.platform,
        )
        self.evaluator = evaluator(self.mode)
        self.evaluator.player = programs.setdefault("player", self.evaluator.player)
        self.rival: Evaluator | None = None
        if game.has_opponents:
            varied = EvalMode.varied(agent)
            self.rival = evaluator(varied, opponent=Opponent("", self.actor, varied, ()))
            self.rival.player = programs.setdefault("rival", self.rival.player)
        self.cap = self.settings.validation_max_steps or ENDLESS_STEPS
        self.states: dict[int, rl.Observation] = {}

    def fixed_states(self, seed: int) -> rl.Observation:
        """Return states of random play, the same all through a run (Mnih et al. 2013, 5.1)."""
        if seed not in self.states:
            steps = FIXED_STATES * STEPS_BETWEEN_THEM
            played = random_steps(self.game, Stream.FIXED_STATES.seed(seed), steps).rollout
            rows = np.arange(steps) if played.valid is None else np.flatnonzero(played.valid)
            self.states[seed] = jax.tree.map(
                lambda x: x[rows[::STEPS_BETWEEN_THEM], 0], played.observation
            )
        return self.states[seed]

    def play(self, weights: rl.Weights, seed: int, count: int, known: int = 0) -> list[Episode]:
        """Play validation's first episodes, which are the same all through a run.

        So many are `known`, and are left out of the result.
        """
        first = known if self.game.follows_seed else 0
        seeds = Stream.VALIDATION.seeds(seed, count)[first:]
        episodes = self.evaluator.evaluate(jax.device_put(weights, self.device), seeds, self.cap)
        return episodes[known - first :]

    def match(self, ours: rl.Weights, theirs: rl.Weights, seed: int) -> list[Episode]:
        """Play two of the run's policies against each other, in a game of opponents."""
        assert self.rival
        ours, self.rival.their_weights = jax.device_put((ours, theirs), self.device)
        seeds = Stream.VALIDATION.seeds(seed, self.settings.validation_episodes)
        with closing(self.rival):
            return self.rival.evaluate(ours, seeds, self.cap)

    def start_over(self) -> None:
        """Have a game that may keep something between episodes start where a new copy does."""
        if not self.game.follows_seed:
            self.evaluator.close()

    def validate(self, weights: rl.Weights, seed: int, epoch: int, attempts: int = 0) -> Validation:
        """Score a policy. The run has made so many `attempts` to confirm `--stop-at` before."""
        start, settings = perf_counter(), self.settings
        weights = jax.device_put(weights, self.device)
        value = self._mean_value(weights, seed)
        episodes = self.play(weights, seed, settings.validation_episodes)
        target, usual, reached = settings.stop_at, len(episodes), False
        if target is not None and fmean(each.score for each in episodes) >= target:
            seeds = Stream.CONFIRMATION.seeds(seed, settings.stop_episodes, part=epoch)
            cap = self.game.max_steps or max(ENDLESS_STEPS, settings.validation_max_steps or 0)
            play = partial(self.evaluator.evaluate, weights, max_steps=cap)
            length = fmean(each.length for each in episodes)
            fresh, reached = confirm(play, seeds, target, attempts + 1, length)
            episodes += fresh
        self.start_over()
        return Validation(episodes, value, reached, perf_counter() - start, usual)

    def close(self) -> None:
        self.evaluator.close()

    def _mean_value(self, weights: rl.Weights, seed: int) -> float:
        """Return the mean value of the fixed states, in batches of the size that episodes use."""
        states, rows = self.fixed_states(seed), self.evaluator.rows
        decide = self.actor.on_host(weights, self.mode)
        carry, zeros = (
            jax.device_get(self.actor.initial_carry(rows)),
            np.zeros(rows, np.int32),
        )
        (count,), values = self.game.spec.batch_shape(states), list[float]()
        for first in range(0, count, rows):
            batch = rl.take(states, np.arange(first, first + rows) % count)
            values += decide(batch, carry, zeros.astype("u4"), zeros).value.tolist()
        return fmean(values[:count])


def confirm(
    play: Callable[[Sequence[int]], list[Episode]],
    seeds: Sequence[int],
    score: float,
    attempt: int,
    episode_steps: float,
) -> tuple[list[Episode], bool]:
    """Play fresh episodes until it is plain whether they confirm a score. Return them, and that.

    It is a sequential t-test. Attempt n has 1 / (n (n + 1)) of the run's `RISK`, which adds up to
    all of it, and shares that among the looks that may confirm. It is given up once the episodes
    so far would not do even if the rest were like them.

    A good policy's scores are skewed by its rare failures. So no look confirms while those may
    well be unseen, and the worst episode counts twice.
    """
    doubling = (FIRST_LOOK * 2**n for n in range(len(seeds).bit_length()))
    looks = [*(look for look in doubling if look < len(seeds)), len(seeds)]
    risk = RISK / (attempt * (attempt + 1))
    to_meet_a_failure = -math.log(risk) * RARE_FAILURE / max(episode_steps, 1)
    fewest = min(max(FEWEST_EPISODES, to_meet_a_failure), len(seeds))
    confidence, episodes = 1 - risk / sum(look >= fewest for look in looks), list[Episode]()
    for look in looks:
        episodes += play(seeds[len(episodes) : look])
        scores = [episode.score for episode in episodes]
        wary = Gain.of([*scores, min(scores)], [score] * (look + 1))
        if look >= fewest and wary.lower_bound(confidence) >= 0:
            return episodes, True
        gain = Gain.of(scores, [score] * look)
        in_the_end = Gain(gain.mean, gain.error * (look / len(seeds)) ** 0.5, len(seeds))
        if in_the_end.lower_bound(confidence) < 0:
            break
    return episodes, False
