"""Returns and advantages. Time is the first axis, and any further axes are a batch."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, ScalarLike


def discounted_returns(
    reward: Float[Array, "time *batch"], discount: Float[Array, "time *batch"]
) -> Float[Array, "time *batch"]:
    """Return G_t = r_t + discount_t G_(t+1), where nothing follows the last step."""

    def add(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        reward, discount = step
        total = reward + discount * later
        return total, total

    return jax.lax.scan(add, jnp.zeros(reward.shape[1:]), (reward, discount), reverse=True)[1]


def gae(
    *,
    reward: Float[Array, "time *batch"],
    value: Float[Array, "time *batch"],
    next_value: Float[Array, "time *batch"],
    discount: Float[Array, "time *batch"],
    done: Bool[Array, "time *batch"],
    lambda_: ScalarLike,
) -> Float[Array, "time *batch"]:
    """Return generalised advantage estimates (Schulman et al. 2016, equation 16).

    `discount` is gamma, or 0 where no value follows the step. `done` cuts the trace but keeps the
    bootstrap, as a time limit must. The result plus `value` is the lambda-return.
    """
    td_error = reward + discount * next_value - value
    advantage = discounted_returns(td_error, jnp.where(done, 0, discount * lambda_))
    return jax.lax.stop_gradient(advantage)


def next_values(
    value_of: Callable[[Any], Array],
    next_state: Any,
    value: Float[Array, "time env"],
    truncated: Bool[Array, "time env"],
) -> Float[Array, "time env"]:
    """Return `value_of(next_state)` for each step of a rollout, at the least cost.

    A step leads to the state of the next one, whose `value` is known, unless a time limit cut in.
    After a termination the result is the next episode's, which a discount of 0 drops.
    """

    def add_row(loop: tuple[Array, Array]) -> tuple[Array, Array]:
        unknown, values = loop
        row = unknown.argmax()
        found = value_of(jax.tree.map(lambda x: jnp.asarray(x)[row][None], next_state))
        return unknown.at[row].set(False), values.at[row].set(found[0])

    unknown = jnp.append(truncated[:-1].any(axis=1), True)
    start = unknown, jnp.roll(value, -1, axis=0)
    return jax.lax.while_loop(lambda loop: loop[0].any(), add_row, start)[1]


def n_step_return(
    *,
    reward: Float[Array, "n"],
    terminal: Bool[Array, "n"],
    played: Bool[Array, "n"],
    gamma: ScalarLike,
) -> tuple[Float[Array, ""], Float[Array, ""], Int[Array, ""]]:
    """Return a window's discounted reward, the discount of the value after it, and its length.

    The window stops after a `terminal` step, where that discount is 0. It also stops before a step
    that was not `played`, as at a time limit, and then bootstraps (Sutton and Barto 2018, 7.1).
    """
    after_terminal = jnp.cumsum(terminal) > terminal
    inside = jnp.cumsum(after_terminal | ~played) == 0
    length, powers = inside.sum(), gamma ** jnp.arange(len(reward) + 1.0)
    total = jnp.where(inside, powers[:-1] * reward, 0).sum()
    return total, jnp.where((inside & terminal).any(), 0, powers[length]), length


def standardise(
    advantage: Float[Array, "*shape"], valid: Bool[Array, "*shape"] | None = None
) -> Float[Array, "*shape"]:
    """Give the `valid` advantages a mean of 0 and a deviation of 1. Equal ones all become 0.

    A single advantage is left as it is: as 0, it would teach the policy nothing.
    """
    # Taking one of the values off first leaves exact zeros, where a mean would leave its rounding.
    shifted = advantage - advantage.max(where=valid, initial=-jnp.inf)
    standard = (shifted - shifted.mean(where=valid)) / (shifted.std(where=valid) + 1e-8)
    return jnp.where((advantage.size if valid is None else valid.sum()) > 1, standard, advantage)
