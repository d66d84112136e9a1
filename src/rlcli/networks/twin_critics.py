"""An actor of continuous actions, and two critics that value an action in a state."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from rlcli.networks.dense import MLP
from rlcli.networks.torso import Inputs, Torso

Actions = Float[Array, "batch actions"]


class ActorWithCritics(nn.Module):
    """Three networks that share nothing. Call one with `method="pi"` or `method="q"`.

    Their parameters are `actor` and `critics`. The actor has `actor_outputs` for each action, such
    as a mean and a deviation, and a critic has `critic_outputs`: one value, or its quantiles.
    """

    torso: Torso
    hidden: tuple[int, ...]
    critic_hidden: tuple[int, ...] | None = None
    actor_outputs: int = 1
    critic_outputs: int = 1

    def setup(self) -> None:
        outputs = self.actor_outputs * self.torso.spec.actions.size
        self.actor = Head(self.torso, self.hidden, outputs)
        hidden = self.hidden if self.critic_hidden is None else self.critic_hidden
        self.critics = Critics(self.torso, hidden, self.critic_outputs)

    def __call__(self, inputs: Inputs, train: bool = False) -> Float[Array, "batch 2 outputs"]:
        """Run all three, so that they are initialised."""
        return self.q(inputs, self.pi(inputs, train)[:, 0], train)

    def pi(self, inputs: Inputs, train: bool = False) -> Float[Array, "batch outputs actions"]:
        outputs = self.actor(inputs, train)
        return outputs.reshape(len(outputs), self.actor_outputs, -1)

    def q(
        self, inputs: Inputs, action: Actions, train: bool = False
    ) -> Float[Array, "batch 2 outputs"]:
        return self.critics(inputs, train, action)


class Critics(nn.Module):
    torso: Torso
    hidden: tuple[int, ...]
    outputs: int

    @nn.compact
    def __call__(self, inputs: Inputs, train: bool, action: Actions) -> Array:
        heads = (Head(self.torso, self.hidden, self.outputs, name=name) for name in ("q1", "q2"))
        return jnp.stack([head(inputs, train, action) for head in heads], axis=1)


class Head(nn.Module):
    """A torso, then dense layers. A critic's action joins the features between the two."""

    torso: Torso
    hidden: tuple[int, ...]
    outputs: int

    @nn.compact
    def __call__(self, inputs: Inputs, train: bool, *action: Actions) -> Array:
        features = jnp.concatenate([self.torso(inputs, train), *action], axis=1)
        return MLP(self.hidden, self.outputs, self.torso.layers, name="mlp")(features)
