"""Choosing actions. Each row of a batch has its own key, so no episode depends on another."""

import math
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, ScalarLike, Shaped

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


class RepeatedActions(NamedTuple):
    """Random actions that are each held for up to `longest` steps: ez-greedy (Dabney et al. 2021).

    A hold lasts n steps or more with chance 1/n. So most are short, and a few go a long way, where
    fresh actions at each step would cancel out. The holds under way are a carry.
    """

    actions: ActionSpec
    longest: int

    def initial_carry(self, envs: int) -> Carry:
        return (self.actions.zeros(envs), jnp.zeros(envs, jnp.int32)) if self.longest > 1 else ()

    def choose(
        self,
        action: Shaped[Array, "batch *action"],
        carry: Carry,
        keys: PRNGKeyArray,
        epsilon: ScalarLike,
        mask: Bool[Array, "batch actions"] | None = None,
    ) -> tuple[Shaped[Array, "batch *action"], Carry]:
        """Return each action or, in a share `epsilon` of all steps, a held one; and the carry."""
        if not carry:
            return sometimes_random(action, keys, self.actions, epsilon), ()
        mean_hold = sum(1 / n for n in range(1, self.longest + 1))
        chance = epsilon / (epsilon + mean_hold * (1 - epsilon))

        def one(action: Array, carry: Carry, key: PRNGKeyArray, mask: Any) -> tuple[Array, Carry]:
            (held, left), (hold_key, action_key) = carry, jax.random.split(key)
            if mask is not None:  # a hold ends where its action is forbidden
                left *= mask[cast(Any, self.actions).positions(held)].all()
            for_start, for_length = jax.random.uniform(hold_key, (2,))
            starts = (left == 0) & (for_start < chance)
            held = jnp.where(starts, self.actions.sample(action_key, mask), held)
            left = jnp.where(starts, jnp.minimum(1 / for_length, self.longest).astype(int), left)
            return jnp.where(left > 0, held, action), (held, jnp.maximum(left - 1, 0))

        ever = jnp.greater(epsilon, 0)  # a draw costs more than a small network does
        return jax.lax.cond(ever, jax.vmap(one), lambda *same: same[:2], action, carry, keys, mask)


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
        if isinstance(carry, tuple):  # there is none
            return noise, ()
        noise = self.correlation * carry + math.sqrt(1 - self.correlation**2) * noise
        return noise, noise
