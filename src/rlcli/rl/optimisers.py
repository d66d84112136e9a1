"""The optimiser that the settings describe."""

import optax
from jaxtyping import ArrayLike

from rlcli.rl.agent import Parameters
from rlcli.settings.common import Settings


class Optimiser:
    """Its rate decays as `at` goes from 0 to `span`, in whatever the agent counts."""

    def __init__(self, settings: Settings, span: int) -> None:
        final_rate = settings.learning_rate * (1 - settings.learning_rate_decay)
        self.rate = optax.linear_schedule(settings.learning_rate, final_rate, max(span, 1))
        self.direction = _direction(settings)
        if norm := settings.max_gradient_norm:
            self.direction = optax.chain(optax.clip_by_global_norm(norm), self.direction)

    def init(self, parameters: Parameters) -> optax.OptState:
        return self.direction.init(parameters)

    def step(
        self,
        parameters: Parameters,
        state: optax.OptState,
        gradient: Parameters,
        *,
        at: ArrayLike,
        rate_share: ArrayLike = 1,
    ) -> tuple[Parameters, optax.OptState]:
        direction, state = self.direction.update(gradient, state, parameters)
        change = optax.tree.scale(self.rate(at) * rate_share, direction)
        return optax.apply_updates(parameters, change), state


def _direction(settings: Settings) -> optax.GradientTransformation:
    match settings.optimiser:
        case "sgd":
            return optax.sgd(1.0)
        case "rmsprop":
            return optax.rmsprop(
                1.0,
                decay=settings.rmsprop_decay,
                eps=settings.optimiser_epsilon,
                initial_scale=settings.rmsprop_start,
                eps_in_sqrt=settings.rmsprop_epsilon_inside,
            )
    return getattr(optax, settings.optimiser)(1.0, eps=settings.optimiser_epsilon)
