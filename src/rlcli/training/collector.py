"""Gathers rollouts from environments that are stepped in Python."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from rlcli.agents.interface import Agent, Decision, Memory, Rollout, Weights
from rlcli.games.interface import Game
from rlcli.settings.common import Settings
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
        self.envs = game.make_envs(settings.envs)
        self.fresh = np.ones(settings.envs, bool)
        seeds = Stream.ENVIRONMENTS.seeds(settings.seed, settings.envs)
        self.observation = self.envs.reset(self.fresh, seeds)
        self.memory = jax.vmap(lambda _: agent.blank_memory())(self.fresh)
        self.score, self.length = np.zeros(settings.envs), np.zeros(settings.envs, int)
        self.step = 0
        self._decide = jax.jit(self._decide_all)

    def collect(self, weights: Weights) -> Collected:
        transitions, values, episodes = [], [], []
        for _ in range(self.settings.rollout_steps):
            before, epsilon = self.observation, self.agent.epsilon(self.step)
            decision = self._decide(weights, self.memory, before, self.fresh, self.step, epsilon)
            action = np.asarray(decision.action)
            steps = self.envs.step(action)
            ended = steps.terminated | steps.truncated
            terminated = steps.terminated | steps.cut
            transitions.append((before, action, steps.reward, terminated, ended, steps.observation))
            values.append(np.asarray(decision.value))

            self.step += self.settings.envs
            self.score += steps.reward
            self.length += 1
            for env in np.flatnonzero(ended):
                metrics = {name: float(metric[env]) for name, metric in steps.metrics.items()}
                score, length = float(self.score[env]), int(self.length[env])
                episode = Episode(score, length, bool(steps.truncated[env]), metrics)
                episodes.append((self.step, episode))
            self.score[ended], self.length[ended] = 0, 0
            self.observation = self.envs.reset(ended) if ended.any() else steps.observation
            self.memory, self.fresh = decision.memory, ended
        columns: Any = (np.stack(column) for column in zip(*transitions, strict=True))
        return Collected(Rollout(*columns), np.stack(values), episodes)

    def close(self) -> None:
        self.envs.close()

    def _decide_all(
        self,
        weights: Weights,
        memory: Memory,
        observation: jax.Array,
        fresh: jax.Array,
        step: jax.Array,
        epsilon: jax.Array,
    ) -> Decision:
        def decide(memory: Memory, observation: jax.Array, fresh: jax.Array, env: Any) -> Decision:
            blank = self.agent.blank_memory()
            memory = jax.tree.map(lambda new, old: jnp.where(fresh, new, old), blank, memory)
            key = jax.random.key(Stream.ACTIONS.seed(self.settings.seed))
            return self.agent.act(
                weights, memory, observation, jax.random.fold_in(key, step + env), epsilon
            )

        return jax.vmap(decide)(memory, observation, fresh, jnp.arange(len(fresh)))
