"""Choosing actions. Each row of a batch has its own key, so no episode depends on another."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, ScalarLike, Shaped

from rlcli.rl.agent import Carry
from rlcli.rl.distributions import Distribution, Gaussian
from rlcli.spaces.actions import ActionSpec
from rlcli.spaces.masks import random_allowed


def epsilon_greedy(
    q: Float[Array, "batch actions"], keys: PRNGKeyArray, epsilon: ScalarLike
) -> Int[Array, "batch"]:
    """Take the action of the highest value or, with chance `epsilon`, a random one.

    An action whose value is -inf is forbidden, and is never taken.
    """

    def choose(q: Array, key: PRNGKeyArray) -> Array:
        explore_key, action_key = jax.random.split(key)
        random_action = random_allowed(action_key, q != -jnp.inf)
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
    """Take the policy's mode, or `sample` from it; with chance `epsilon`, act at random instead.

    Each part of a MultiDiscrete action has that chance by itself. No forbidden action is taken.
    """

    def choose(policy: Distribution, key: PRNGKeyArray) -> Array:
        _, action_key = jax.random.split(key)
        action = policy.sample(action_key) if sample else policy.mode()
        if isinstance(epsilon, Array) or epsilon:  # a draw costs more than a small network does
            mask = None if isinstance(policy, Gaussian) else policy.allowed()
            action = _or_random(action, key, actions, epsilon, mask)
        return action

    return jax.vmap(choose)(policy, keys)


def sometimes_random(
    action: Shaped[Array, "batch *action"],
    keys: PRNGKeyArray,
    actions: ActionSpec,
    epsilon: ScalarLike,
) -> Shaped[Array, "batch *action"]:
    """Return each action or, with chance `epsilon`, a uniformly random one."""
    choose = partial(_or_random, actions=actions, epsilon=epsilon)
    ever = jnp.greater(epsilon, 0)  # a draw costs more than a small network does
    return jax.lax.cond(ever, jax.vmap(choose), lambda action, _: action, action, keys)


def _or_random(
    action: Array,
    key: PRNGKeyArray,
    actions: ActionSpec,
    epsilon: ScalarLike,
    mask: Array | None = None,
) -> Array:
    explore_key, action_key = jax.random.split(key)
    explores = jax.random.uniform(explore_key, () if actions.continuous else action.shape) < epsilon
    return jnp.where(explores, actions.sample(action_key, mask), action)


class CorrelatedNoise(NamedTuple):
    """Standard normal noise for `size` actions, with this `correlation` from a step to the next.

    It is an Ornstein-Uhlenbeck process, which starts each episode from 0 and is the agent's carry.
    """

    size: int
    correlation: float

    def initial_carry(self, envs: int) -> Carry:
        return jnp.zeros((envs, self.size)) if self.correlation else ()

    def draw(self, carry: Carry, keys: PRNGKeyArray) -> tuple[Float[Array, "batch size"], Carry]:
        """Return the noise of each environment, and the next carry."""
        noise = jax.vmap(lambda key: jax.random.normal(key, (self.size,)))(keys)
        if not self.correlation:
            return noise, ()
        noise = self.correlation * carry + math.sqrt(1 - self.correlation**2) * noise
        return noise, noise
