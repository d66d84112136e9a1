"""Proximal policy optimisation (Schulman et al. 2017): many clipped updates from each rollout."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from rlcli.agents.actor_critic import ActorCritic, Experience, PolicyState
from rlcli.rl.distributions import Distribution
from rlcli.rl.agent import Learned, Rollout
from rlcli.rl.returns import clipped_objective
from rlcli.settings.actor_critic import PPOSettings


class PPO(ActorCritic[PPOSettings]):
    def improve(self, state: PolicyState, rollout: Rollout) -> tuple[PolicyState, Learned]:
        size, passes = rollout.reward.size, self.settings.passes
        experience = self.bootstrapped(state.weights, rollout, self.settings.gae_lambda)
        steps = jax.tree.map(lambda x: x.reshape(1, size, *x.shape[2:]), experience)

        def update(state: PolicyState, batch: Int[Array, "batch"]) -> tuple[PolicyState, Array]:
            return self.descend(state, jax.tree.map(lambda x: x[:, batch], steps))

        if (batch_size := self.settings.batch_size) >= size:  # there is nothing to shuffle
            state, losses = jax.lax.scan(lambda s, _: self.descend(s, steps), state, length=passes)
        else:
            key, shuffle_key = jax.random.split(state.key)
            orders = jnp.tile(jnp.arange(size), (passes, 1))
            orders = jax.random.permutation(shuffle_key, orders, axis=1, independent=True)
            # What does not fill a batch is left out of that pass.
            batches = orders[:, : size - size % batch_size].reshape(-1, batch_size)
            state, losses = jax.lax.scan(update, state._replace(key=key), batches)
        return state, Learned(jnp.array(len(losses)), losses.sum())

    def objective(
        self, policy: Distribution, experience: Experience, step: Int[Array, ""]
    ) -> Float[Array, "sequence time"]:
        settings = self.settings
        return clipped_objective(
            ratio=jnp.exp(policy.log_probability(experience.action) - experience.log_probability),
            advantage=experience.advantage,
            clip=settings.clip_range * (1 - settings.clip_decay * step / settings.total_steps),
        )
