"""Choosing actions. Each row of a batch has its own key, so no episode depends on another."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, ScalarLike, Shaped

from rlcli.rl.distributions import Distribution
from rlcli.spaces.actions import ActionSpec


def epsilon_greedy(
    q: Float[Array, "batch actions"], keys: PRNGKeyArray, epsilon: ScalarLike
) -> Int[Array, "batch"]:
    """Take the action of the highest value or, with chance `epsilon`, a random one."""

    def choose(q: Array, key: PRNGKeyArray) -> Array:
        explore_key, action_key = jax.random.split(key)
        random_action = jax.random.randint(action_key, (), 0, len(q))
        return jnp.where(jax.random.uniform(explore_key) < epsilon, random_action, q.argmax())

    return jax.vmap(choose)(q, keys)


def choose_action(
    policy: Distribution,
    keys: PRNGKeyArray,
    actions: ActionSpec,
    *,
    epsilon: ScalarLike,
    sample: bool,
) -> Shaped[Array, "batch *action"]:
    """Take the policy's mode, or `sample` from it; with chance `epsilon`, act at random instead."""

    def choose(policy: Distribution, key: PRNGKeyArray) -> Array:
        explore_key, action_key = jax.random.split(key)
        action = policy.sample(action_key) if sample else policy.mode()
        if isinstance(epsilon, Array) or epsilon:  # a draw costs more than a small network does
            explores = jax.random.uniform(explore_key) < epsilon
            action = jnp.where(explores, actions.sample(action_key), action)
        return action

    return jax.vmap(choose)(policy, keys)
