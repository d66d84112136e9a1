"""Learning rules, each for one transition or one sequence; `jax.vmap` makes batches of them."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int


def n_step_return(
    *,
    rewards: Float[Array, "n"],
    terminated: Bool[Array, "n"],
    played: Bool[Array, "n"],
    gamma: float,
) -> tuple[Float[Array, ""], Float[Array, ""], Int[Array, ""]]:
    """The discounted reward of a window, the weight of the value after it, and its length.

    The window stops after a termination, where that weight is 0, and before a step that was not
    played, as at a time-out, where it is not (Sutton and Barto 2018, equation 7.1).
    """
    after_termination = jnp.cumsum(terminated) > terminated
    inside = jnp.cumsum(after_termination | ~played) == 0
    length = inside.sum()
    total = jnp.where(inside, gamma ** jnp.arange(len(rewards)) * rewards, 0).sum()
    return total, jnp.where((inside & terminated).any(), 0, gamma**length), length


def q_target(
    *,
    reward: Float[Array, ""],
    discount: Float[Array, ""],
    chooser: Float[Array, "actions"],
    valuer: Float[Array, "actions"],
) -> Float[Array, ""]:
    """One set of next values picks the action and another values it (van Hasselt et al. 2016).

    Given the same set twice, this is the target of DQN (Mnih et al. 2015).
    """
    return reward + discount * valuer[chooser.argmax()]


def importance_weights(priority: Float[Array, "batch"], exponent: float) -> Float[Array, "batch"]:
    """Weights that undo drawing by priority (Schaul et al. 2016, section 3.4).

    Their mean is 1, where the paper makes their maximum 1: so the size of an update does not
    hang on the one least likely transition of the batch.
    """
    weights = priority**-exponent
    return weights / weights.mean()


def discounted_sums(
    values: Float[Array, "time"], *, discounts: Float[Array, "time"]
) -> Float[Array, "time"]:
    """Each value plus its discount times the next sum. Nothing follows the last."""

    def add(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        total = step[0] + step[1] * later
        return total, total

    return jax.lax.scan(add, jnp.zeros(()), (values, discounts), reverse=True)[1]


def generalised_advantages(
    *,
    rewards: Float[Array, "time"],
    values: Float[Array, "time"],
    next_values: Float[Array, "time"],
    terminated: Bool[Array, "time"],
    ended: Bool[Array, "time"],
    gamma: float,
    lambda_: float,
) -> Float[Array, "time"]:
    """GAE (Schulman et al. 2016, equation 16). With a lambda of 1: n-step returns less values.

    Either kind of ending cuts the trace, and only a termination drops the value that follows.
    """
    errors = rewards + jnp.where(terminated, 0, gamma * next_values) - values
    return discounted_sums(errors, discounts=jnp.where(terminated | ended, 0, gamma * lambda_))


def standardised(x: Float[Array, "*shape"], valid: Bool[Array, "*shape"]) -> Float[Array, "*shape"]:
    """With a mean of 0 and a deviation of 1 over what is valid. Equal values all become 0."""
    # Taking one of the values off first leaves exact zeros, where a mean would leave its rounding.
    x = x - x.max(where=valid, initial=-jnp.inf)
    return (x - x.mean(where=valid)) / (x.std(where=valid) + 1e-8)


def clipped_objective(
    *, ratio: Float[Array, "*batch"], advantage: Float[Array, "*batch"], clip: ArrayLike
) -> Float[Array, "*batch"]:
    """What PPO maximises (Schulman et al. 2017, equation 7)."""
    return jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)
