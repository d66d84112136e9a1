"""Learning rules, each for one transition; `jax.vmap` makes batches of them."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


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
