"""The optimiser that the settings describe, and schedules whose lengths may be traced."""

from typing import Any

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, ScalarLike

from rlcli.settings.common import Settings

# The settings of `make_optimiser` and of the usual schedule that an agent may have traced.
COMMON_HYPERPARAMETERS = (
    *("gamma", "steps", "learning_rate", "learning_rate_decay"),
    *("optimiser_epsilon", "rmsprop_decay", "weight_decay"),
)


def make_optimiser(settings: Settings) -> optax.GradientTransformation:
    """Build the optimiser, with gradient clipping and weight decay.

    Its rate is 1: `gradient_step` scales it.
    """
    match settings.optimiser:
        case "sgd":
            optimiser = optax.sgd(1.0)
        case "rmsprop":
            optimiser = optax.rmsprop(
                1.0,
                decay=settings.rmsprop_decay,
                eps=settings.optimiser_epsilon,
                initial_scale=settings.rmsprop_start,
                eps_in_sqrt=settings.rmsprop_epsilon_inside,
                centered=settings.rmsprop_centred,
            )
        case name:
            optimiser = getattr(optax, name)(1.0, eps=settings.optimiser_epsilon)
    if settings.max_gradient_norm:
        optimiser = optax.chain(optax.clip_by_global_norm(settings.max_gradient_norm), optimiser)

    def update(gradient: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        """Decay as AdamW does. One more link in a chain would rename what stored runs hold."""
        step, state = optimiser.update(gradient, state, params)
        if params is not None:
            step = optax.tree.add_scale(step, -settings.weight_decay, params)
        return step, state

    return optax.GradientTransformation(optimiser.init, update)


def learning_rate(
    settings: Settings, step: ScalarLike, steps: ScalarLike | None = None
) -> Float[Array, ""]:
    """Return the rate, after its decay, at `step` of the run or of so many `steps`."""
    return final_decay(settings, settings.learning_rate, settings.learning_rate_decay, step, steps)


def final_decay(
    settings: Settings,
    start: ScalarLike,
    decay: ScalarLike,
    step: ScalarLike,
    steps: ScalarLike | None = None,
) -> Float[Array, ""]:
    """Hold `start` until `decay_start` of the run has passed, then lose the share `decay` of it.

    Until then, it does not matter how long the run will be (Hägele et al. 2024).
    """
    steps = settings.total_steps if steps is None else steps
    held = settings.decay_start * steps
    return linear_decay(start, decay, step=step - held, steps=steps - held)


def actor_share(critic_first: int, step: ScalarLike) -> ScalarLike:
    """Return how much the actor learns: nothing for `critic_first` steps, and all after twice that.

    An untrained critic's first advantages would undo a policy that is already good.
    """
    if not critic_first:
        return 1
    return linear_schedule(0, 1, step=step - critic_first, steps=critic_first)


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
