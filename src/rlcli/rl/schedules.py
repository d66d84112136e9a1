"""Values that change as a run goes on. Unlike Optax's, their lengths may be traced."""

import jax.numpy as jnp
from jaxtyping import Array, Float, ScalarLike


def linear_schedule(
    start: ScalarLike, end: ScalarLike, *, step: ScalarLike, steps: ScalarLike
) -> Float[Array, ""]:
    """Go from `start` to `end` as `step` goes from 0 to `steps`, and stay there."""
    left = 1 - jnp.clip(step / jnp.maximum(steps, 1), 0, 1)
    return left * jnp.subtract(start, end) + end  # in this form, a constant is exactly constant


def linear_decay(
    start: ScalarLike, decay: ScalarLike, *, step: ScalarLike, steps: ScalarLike
) -> Float[Array, ""]:
    """Lose the share `decay` of `start` as `step` goes from 0 to `steps`."""
    return linear_schedule(start, jnp.multiply(start, 1 - decay), step=step, steps=steps)


def exponential_schedule(
    start: ScalarLike, end: ScalarLike, *, step: ScalarLike, steps: ScalarLike
) -> Float[Array, ""]:
    """Go from a positive `start` to `end` by the same factor at each step, and stay there."""
    return jnp.divide(end, start) ** linear_schedule(0, 1, step=step, steps=steps) * start
