"""The optimiser that the settings describe."""

import optax

from rlcli.settings.common import Settings


def make_optimiser(settings: Settings, updates: int) -> optax.GradientTransformation:
    """`updates` is how many the whole run makes: the rate decays over them."""
    final_rate = settings.learning_rate * (1 - settings.learning_rate_decay)
    rate = optax.linear_schedule(settings.learning_rate, final_rate, max(updates, 1))
    if settings.optimiser == "sgd":
        optimiser = optax.sgd(rate)
    else:
        optimiser = getattr(optax, settings.optimiser)(rate, eps=settings.optimiser_epsilon)
    if settings.max_gradient_norm:
        return optax.chain(optax.clip_by_global_norm(settings.max_gradient_norm), optimiser)
    return optimiser
