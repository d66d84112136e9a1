"""Proximal policy optimisation (Schulman et al. 2017): many clipped updates from each rollout."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from rlcli.agents.actor_critic import ActorCritic, Experience, PolicyState
from rlcli.agents.distributions import Distribution
from rlcli.agents.interface import Learned, Rollout
from rlcli.agents.rules import clipped_objective
from rlcli.settings.actor_critic import PPOSettings


class PPO(ActorCritic[PPOSettings]):
    def improve(self, state: PolicyState, rollout: Rollout) -> tuple[PolicyState, Learned]:
        size = rollout.reward.size
        experience = self.bootstrapped(state.weights, rollout, self.settings.gae_lambda)
        steps = jax.tree.map(lambda x: x.reshape(1, size, *x.shape[2:]), experience)

        def update(state: PolicyState, batch: Int[Array, "batch"]) -> tuple[PolicyState, Array]:
            return self.descend(state, jax.tree.map(lambda x: x[:, batch], steps))

        key, shuffle_key = jax.random.split(state.key)
        orders = jnp.tile(jnp.arange(size), (self.settings.passes, 1))
        orders = jax.random.permutation(shuffle_key, orders, axis=1, independent=True)
        # What does not fill a batch is left out of that pass.
        batch_size = min(self.settings.batch_size, size)
        batches = orders[:, : size - size % batch_size].reshape(-1, batch_size)
        state, losses = jax.lax.scan(update, state._replace(key=key), batches)
        return state, Learned(jnp.array(len(batches)), losses.sum())

    def objective(
        self, policy: Distribution, experience: Experience, step: Int[Array, ""]
    ) -> Float[Array, "sequence time"]:
        settings = self.settings
        return clipped_objective(
            ratio=jnp.exp(policy.log_probability(experience.action) - experience.log_probability),
            advantage=experience.advantage,
            clip=settings.clip_range * (1 - settings.clip_decay * step / settings.total_steps),
        )
