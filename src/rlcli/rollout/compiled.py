"""Gathers rollouts from a JAX game, as pure functions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from rlcli import rl
from rlcli.agents.adapter import AgentAdapter, Hyperparameters
from rlcli.games.compiled import CompiledGame
from rlcli.games.goals import JaxRules
from rlcli.games.jax_game import EpisodeState, where
from rlcli.rollout.episodes import Endings


class Environments(NamedTuple):
    episodes: EpisodeState
    carry: rl.Carry
    action_key: PRNGKeyArray


class CompiledCollector(NamedTuple):
    """Plays `rollout_steps` in each of `envs` environments at a time."""

    agent: AgentAdapter
    game: CompiledGame
    envs: int
    rollout_steps: int

    def start(self, key: PRNGKeyArray, action_key: PRNGKeyArray) -> Environments:
        episodes = jax.vmap(self.game.reset)(jax.random.split(key, self.envs))
        return Environments(episodes, self.agent.initial_carry(self.envs), action_key)

    def collect(
        self,
        hyperparameters: Hyperparameters,
        envs: Environments,
        weights: rl.Weights,
        first_step: Int[Array, ""],
    ) -> tuple[Environments, tuple[rl.Rollout, Float[Array, "time env"], Endings]]:
        """Return a rollout, the agent's value of each state in it, and the episodes that ended."""
        observe = jax.vmap(self.game.observation)

        def play(envs: Environments, step: Array) -> tuple[Environments, Any]:
            observation = observe(envs.episodes)
            decision = self.agent.explore(
                hyperparameters, weights, observation, envs.carry, envs.action_key, step
            )
            after = jax.vmap(self.game.step)(envs.episodes, decision.action)
            transition = rl.Rollout(
                observation=observation,
                action=decision.action,
                reward=after.reward,
                terminated=after.terminated,
                truncated=after.truncated,
                discount=(~after.terminated).astype(jnp.float32),
                next_observation=observe(after),
                carry=envs.carry,
                extras=decision.extras,
            )
            if isinstance(goals := self.agent.spec.goals, JaxRules):
                transition = goals.with_states(transition, after.state)
            done = transition.done
            envs = envs._replace(
                episodes=jax.lax.cond(done.any(), self._reset, lambda _, same: same, done, after),
                carry=where(done, self.agent.initial_carry(self.envs), decision.carry),
            )
            return envs, (transition, decision.value, Endings.of(self.game, after))

        return jax.lax.scan(play, envs, first_step + self.envs * jnp.arange(self.rollout_steps))

    def _reset(self, which: Bool[Array, "env"], episodes: EpisodeState) -> EpisodeState:
        return where(which, jax.vmap(self.game.reset)(episodes.key), episodes)
