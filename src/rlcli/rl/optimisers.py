"""The optimiser that the settings describe."""

from typing import Any

import optax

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
