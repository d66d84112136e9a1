"""Gathers rollouts from a JAX game, as pure functions."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from rlcli.evaluation.episodes import Episode
from rlcli.games.compiled.adapter import Compiled
from rlcli.games.compiled.episode import EpisodeState
from rlcli.rl.agent import Agent, Memory, Rollout, Weights
from rlcli.settings.common import Settings
from rlcli.training.engine import decide_all


class Environments(NamedTuple):
    playing: EpisodeState
    memory: Memory
    action_key: PRNGKeyArray


class Endings(NamedTuple):
    """Each episode as it stood after a step. Where it went on, its `length` is given as 0."""

    length: Int[Array, "*time env"]
    score: Float[Array, "*time env"]
    truncated: Bool[Array, "*time env"]
    metrics: list[Float[Array, "*time env"]]

    @classmethod
    def of(cls, game: Compiled, playing: EpisodeState) -> "Endings":
        length = jnp.where(playing.terminated | playing.truncated, playing.length, 0)
        return cls(length, playing.score, playing.truncated, jax.vmap(game.metrics)(playing))

    def episode(self, index: int, names: Sequence[str]) -> Episode:
        length, score, truncated, metrics = jax.tree.map(lambda x: x[index].item(), self)
        known = (value if math.isfinite(value) else None for value in metrics)
        return Episode(score, length, truncated, dict(zip(names, known, strict=True)))


def where(which: Bool[Array, "env"], these: Any, others: Any) -> Any:
    """Choose between two pytrees for each environment."""
    return jax.tree.map(lambda a, b: jax.vmap(jnp.where)(which, a, b), these, others)


class CompiledCollector:
    def __init__(self, settings: Settings, game: Compiled, agent: Agent) -> None:
        self.settings, self.game, self.agent = settings, game, agent

    def start(self, key: PRNGKeyArray, action_key: PRNGKeyArray) -> Environments:
        playing = jax.vmap(self.game.begin)(jax.random.split(key, self.settings.envs))
        return Environments(playing, self._blank_memory(), action_key)

    def collect(
        self, envs: Environments, weights: Weights, first_step: Int[Array, ""]
    ) -> tuple[Environments, tuple[Rollout, Float[Array, "time env"], Endings]]:
        """A rollout, the agent's value of each state in it, and the episodes that ended."""
        game, observe = self.game, jax.vmap(self.game.observation)

        def play(envs: Environments, step: Array) -> tuple[Environments, Any]:
            seen, memory = observe(envs.playing), envs.memory
            decision = decide_all(self.agent, weights, memory, seen, envs.action_key, step)
            after = jax.vmap(game.advance)(envs.playing, decision.action)
            ended = after.terminated | after.truncated
            envs = envs._replace(
                playing=jax.lax.cond(ended.any(), self._reset, lambda _, same: same, ended, after),
                memory=where(ended, self._blank_memory(), decision.memory),
            )
            transition = Rollout(
                seen, decision.action, after.reward, after.terminated, ended, observe(after), memory
            )
            return envs, (transition, decision.value, Endings.of(game, after))

        steps = first_step + self.settings.envs * jnp.arange(self.settings.rollout_steps)
        return jax.lax.scan(play, envs, steps)

    def _reset(self, which: Bool[Array, "env"], playing: EpisodeState) -> EpisodeState:
        return where(which, jax.vmap(self.game.begin)(playing.key), playing)

    def _blank_memory(self) -> Memory:
        return jax.vmap(lambda _: self.agent.blank_memory())(jnp.arange(self.settings.envs))
