"""Networks of action values: of each discrete action, or of the one that an actor gives."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from rlcli.networks.dense import MLP, hidden_layers
from rlcli.networks.torso import Inputs, Torso

Actions = Float[Array, "batch actions"]


class QNetwork(nn.Module):
    """A torso, then `hidden` layers, then a value for each of the `actions`.

    With `dueling` there are two such streams: Q = V + A - mean(A) (Wang et al. 2016, equation 9).
    If they are `shared`, they part only after the hidden layers.
    With `bins`, each action has that many logits in place of its value, and the streams add those.
    """

    torso: Torso
    hidden: tuple[int, ...]
    actions: int
    dueling: bool = False
    bins: int = 0
    shared: bool = False

    @nn.compact
    def __call__(self, inputs: Inputs, train: bool = False) -> Float[Array, "batch actions *bins"]:
        features, hidden, layers = self.torso(inputs, train), self.hidden, self.torso.layers
        if self.dueling and self.shared:
            features, hidden = hidden_layers(features, hidden, layers), ()

        def stream(name: str, rows: int) -> Array:
            shape = (rows, self.bins) if self.bins else (rows,)
            outputs = MLP(hidden, math.prod(shape), layers, name=name)(features)
            return outputs.reshape(-1, *shape)

        if not self.dueling:
            return stream("q", self.actions)
        value, advantage = stream("value", 1), stream("advantage", self.actions)
        return value + advantage - advantage.mean(axis=1, keepdims=True)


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
