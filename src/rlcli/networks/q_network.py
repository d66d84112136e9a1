"""Action values from an observation."""

import math

import flax.linen as nn
from jaxtyping import Array, Float

from rlcli.networks.dense import MLP, hidden_layers
from rlcli.networks.torso import Inputs, Torso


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
