"""Gathers rollouts from environments that are stepped in Python."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from rlcli.agents.interface import Agent, Observation, Rollout, Weights
from rlcli.errors import diverged
from rlcli.games.interface import Game, Steps
from rlcli.settings.common import Settings
from rlcli.training.engine import decide_all
from rlcli.training.episodes import Episode
from rlcli.training.seeds import Stream


class Collected(NamedTuple):
    """A rollout, the agent's value of each state in it, and each episode with its last step."""

    rollout: Rollout
    values: Float[np.ndarray, "time env"]
    episodes: list[tuple[int, Episode]]


class HostCollector:
    def __init__(self, settings: Settings, game: Game, agent: Agent) -> None:
        self.settings, self.agent = settings, agent
        self.envs = game.make_envs(settings.envs, settings.workers)
        self.observation: Observation = None  # until the first rollout
        self.blank = jax.device_get(
            jax.vmap(lambda _: agent.blank_memory())(np.ones(settings.envs))
        )
        self.memory = self.blank
        self.score, self.length = np.zeros(settings.envs), np.zeros(settings.envs, int)
        self.step = 0
        self.key = jax.random.key(Stream.ACTIONS.seed(settings.seed))
        self._decide = jax.jit(partial(decide_all, agent))

    def collect(self, weights: Weights) -> Collected:
        transitions, values, episodes, count = [], [], [], self.settings.envs
        if self.observation is None:
            seeds = Stream.ENVIRONMENTS.seeds(self.settings.seed, count)
            self.observation = self.envs.reset(np.ones(count, bool), seeds)
        for _ in range(self.settings.rollout_steps):
            before = self.observation
            decision = self._decide(weights, self.memory, before, self.key, self.step)
            action, value = np.asarray(decision.action), np.asarray(decision.value)
            # A discrete action would hide a NaN, and a continuous one would pass it to the game.
            if not np.isfinite(np.asarray(decision.scores).sum() + action.sum() + value.sum()):
                raise diverged("the network's output", self.step)
            steps = self.envs.step(action)
            ended = steps.terminated | steps.truncated
            terminated = steps.terminated | steps.cut
            reward, after = steps.reward.astype(np.float32), steps.observation
            row: Any = (before, action, reward, terminated, ended, after, self.memory)
            transitions.append(Rollout(*row))
            values.append(value)

            self.step += count
            self.score += steps.reward
            self.length += 1
            for env in np.flatnonzero(ended).tolist():
                episodes.append((self.step, self._episode(env, steps)))
            self.score[ended], self.length[ended] = 0, 0
            self.observation = self.envs.reset(ended) if ended.any() else after
            self.memory = jax.tree.map(
                partial(np.where, ended[:, None]), self.blank, decision.memory
            )
        rollout = jax.tree.map(lambda *column: np.array(column), *transitions)
        return Collected(rollout, np.array(values), episodes)

    def close(self) -> None:
        self.envs.close()

    def _episode(self, env: int, steps: Steps) -> Episode:
        metrics = {
            name: None if np.isnan(values[env]) else float(values[env])
            for name, values in steps.metrics.items()
        }
        score, length = float(self.score[env]), int(self.length[env])
        return Episode(score, length, bool(steps.truncated[env]), metrics)
