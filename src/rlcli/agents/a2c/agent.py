"""Advantage actor-critic: one update from each rollout."""

import jax.numpy as jnp

from rlcli.agents.actor_critic import ActorCritic, PolicyState
from rlcli.rl.agent import Learned, Rollout
from rlcli.settings.actor_critic import A2CSettings


class A2C(ActorCritic[A2CSettings]):
    def improve(self, state: PolicyState, rollout: Rollout) -> tuple[PolicyState, Learned]:
        experience = self.bootstrapped(state.weights, rollout, self.settings.gae_lambda)
        state, loss = self.descend(state, experience)
        return state, Learned(jnp.array(1), loss)
