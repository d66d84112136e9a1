"""A3C (Mnih et al. 2016), with its staleness on a fixed schedule.

Each environment is a worker. All start a rollout with the same weights and take their gradients
there. The gradients are then applied in turn, so that of worker i is i updates old.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rlcli.agents.actor_critic import ActorCritic, PolicyState
from rlcli.rl.agent import Learned, Memory, Rollout
from rlcli.settings.actor_critic import A3CSettings


class A3C(ActorCritic[A3CSettings]):
    def blank_memory(self) -> Memory:
        blank = jnp.zeros(self.settings.lstm_size)
        carry = (blank, blank) if self.settings.network == "lstm" else ()
        return dict.fromkeys(super().blank_memory(), carry)

    def improve(self, state: PolicyState, rollout: Rollout) -> tuple[PolicyState, Learned]:
        settings, start = self.settings, state.weights

        def apply(
            state: PolicyState, worker: tuple[Rollout, Float[Array, ""]]
        ) -> tuple[PolicyState, Float[Array, ""]]:
            own, rate_share = worker
            alone = jax.tree.map(lambda x: x[None], own)
            experience = self.bootstrapped(start, alone, settings.gae_lambda)
            return self.descend(state, experience, taken_at=start.network, rate_share=rate_share)

        rate_shares = jnp.geomspace(1, 1 / settings.learning_rate_spread, settings.envs)[::-1]
        state, losses = jax.lax.scan(apply, state, (rollout, rate_shares))
        return state, Learned(jnp.array(settings.envs), losses.sum())
