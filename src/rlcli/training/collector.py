"""Gathers rollouts from environments that are stepped in Python."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from rlcli.errors import diverged
from rlcli.evaluation.episodes import Episode
from rlcli.evaluation.seeds import Stream
from rlcli.games.interface import Game, Steps
from rlcli.rl.agent import Agent, Observation, Rollout, Weights
from rlcli.runs.states import Snapshot
from rlcli.settings.common import Settings
from rlcli.training.engine import decide_all
from rlcli.training.tasks import spec_of

UNDER_WAY = ("observation", "memory", "score", "length")


class Collected(NamedTuple):
    """A rollout, the agent's value of each state in it, and each episode with its last step."""

    rollout: Rollout
    values: Float[np.ndarray, "time env"]
    episodes: list[tuple[int, Episode]]


class HostCollector:
    def __init__(self, settings: Settings, game: Game, agent: Agent) -> None:
        self.settings, self.agent = settings, agent
        self.envs = game.make_envs(settings.envs, settings.workers)
        self.observation: Observation = jax.device_get(spec_of(game).blank(settings.envs))
        self.lost = False  # whether the episodes under way could not be restored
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
        if not self.step:
            self.observation = self._fresh_episodes()
        for _ in range(self.settings.rollout_steps):
            before = self.observation
            decision = self._decide(weights, self.memory, before, self.key, self.step)
            action, value = np.asarray(decision.action), np.asarray(decision.value)
            # A discrete action would hide a NaN, and a continuous one would pass it to the game.
            if not np.isfinite(np.asarray(decision.scores).sum() + action.sum() + value.sum()):
                raise diverged("the network's output", self.step)
            steps = self._cut_off() if self.lost else self.envs.step(action)
            ended = steps.terminated | steps.truncated
            terminated = steps.terminated | steps.cut
            reward, after = steps.reward.astype(np.float32), steps.observation
            row: Any = (before, action, reward, terminated, ended, after, self.memory)
            transitions.append(Rollout(*row))
            values.append(value)

            self.step += count
            self.score += steps.reward
            self.length += 1
            for env in np.flatnonzero(ended & (not self.lost)).tolist():
                episodes.append((self.step, self._episode(env, steps)))
            self.score[ended], self.length[ended] = 0, 0
            if self.lost:
                self.observation, self.lost = self._fresh_episodes(), False
            else:
                self.observation = self.envs.reset(ended) if ended.any() else after
            self.memory = jax.tree.map(
                partial(np.where, ended[:, None]), self.blank, decision.memory
            )
        rollout = jax.tree.map(lambda *column: np.array(column), *transitions)
        return Collected(rollout, np.array(values), episodes)

    def snapshot(self) -> Snapshot:
        arrays = {"games": {name: getattr(self, name) for name in UNDER_WAY}}
        games = self.envs.snapshot() if self.step else None
        return Snapshot(arrays, {"step": self.step, "games": games})

    def restore(self, saved: Snapshot) -> bool:
        vars(self).update(saved.arrays["games"], step=saved.facts["step"])
        if self.step:
            seen = self.envs.restore(saved.facts["games"])
            self.lost = seen is None or not jax.tree.all(
                jax.tree.map(np.array_equal, seen, self.observation)
            )
        return not self.lost

    def close(self) -> None:
        self.envs.close()

    def _fresh_episodes(self) -> Observation:
        seeds = Stream.ENVIRONMENTS.seeds(self.settings.seed, self.settings.envs, part=self.step)
        return self.envs.reset(np.ones(len(seeds), bool), seeds)

    def _cut_off(self) -> Steps:
        """A step that goes nowhere and runs out of time, so that no agent joins two episodes."""
        no = np.zeros(self.settings.envs, bool)
        return Steps(self.observation, np.zeros(len(no)), no, ~no, no, {})

    def _episode(self, env: int, steps: Steps) -> Episode:
        metrics = {
            name: None if np.isnan(values[env]) else float(values[env])
            for name, values in steps.metrics.items()
        }
        score, length = float(self.score[env]), int(self.length[env])
        return Episode(score, length, bool(steps.truncated[env]), metrics)
