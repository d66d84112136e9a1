"""Learning from whole episodes, whose returns never bootstrap: REINFORCE, and A2C in that form."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from rlcli.agents.actor_critic import ActorCritic, Experience, PolicyState
from rlcli.rl.distributions import Categorical, Distribution
from rlcli.rl.episode_buffer import Episodes
from rlcli.rl.agent import Learned, Rollout, Weights
from rlcli.rl.returns import discounted_sums
from rlcli.settings.actor_critic import A2CSettings, PGSettings


class MonteCarlo(ActorCritic[A2CSettings | PGSettings]):
    def init(self, key: PRNGKeyArray, start: Weights | None = None) -> PolicyState:
        episodes = Episodes.empty(
            self.task,
            envs=self.settings.envs,
            rollout_steps=self.settings.rollout_steps,
            rows=self.settings.update_episodes,
            longest=self.settings.episode_steps,
        )
        return super().init(key, start)._replace(episodes=episodes)

    def epsilon(self, step: ArrayLike) -> float | None:
        return getattr(self.settings, "epsilon", None)

    def improve(self, state: PolicyState, rollout: Rollout) -> tuple[PolicyState, Learned]:
        episodes, lengths = state.episodes.add(rollout)
        times, envs = jnp.nonzero(lengths, size=lengths.size)
        state = state._replace(episodes=())

        def take(
            index: Int[Array, ""], carry: tuple[PolicyState, Episodes, Learned]
        ) -> tuple[PolicyState, Episodes, Learned]:
            (state, episodes, learned), time, env = carry, times[index], envs[index]
            episodes = episodes.keep(env, ago=len(lengths) - 1 - time, length=lengths[time, env])
            full = episodes.lengths.all()
            state, loss = jax.lax.cond(
                full,
                lambda: self.descend(state, self.experience(state.weights, episodes)),
                lambda: (state, jnp.zeros(())),
            )
            episodes = episodes._replace(lengths=jnp.where(full, 0, episodes.lengths))
            return state, episodes, Learned(learned.updates + full, learned.loss + loss)

        carry = state, episodes, Learned(jnp.array(0), jnp.zeros(()))
        state, episodes, learned = jax.lax.fori_loop(0, jnp.count_nonzero(lengths), take, carry)
        return state._replace(episodes=episodes), learned

    def experience(self, weights: Weights, episodes: Episodes) -> Experience:
        (observation, action, reward), valid = episodes.whole, episodes.valid()
        reward = jnp.where(valid, reward / weights.scales.reward_unit(), 0)
        returns = jax.vmap(discounted_sums)(reward, discounts=self.settings.gamma * valid)
        consider = partial(self.consider, weights, memory=self.blank_memory())
        policy, value, memory = jax.vmap(jax.vmap(consider))(observation)
        return Experience(
            observation=observation,
            memory=memory,
            action=action,
            ended=~valid,
            valid=valid,
            advantage=returns - value if getattr(self.settings, "baseline", True) else returns,
            target=returns,
            log_probability=policy.log_probability(action),
        )

    def objective(
        self, policy: Distribution, experience: Experience, step: Int[Array, ""]
    ) -> Float[Array, "sequence time"]:
        """It is the mixture with random actions that chose, and so the one to differentiate."""
        if isinstance(policy, Categorical):
            policy = policy.mixed(self.epsilon(0) or 0)
        return super().objective(policy, experience, step)
