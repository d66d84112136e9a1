"""Action values from an observation."""

import flax.linen as nn
from jaxtyping import Array, Float

from rlcli.networks.dense import MLP
from rlcli.networks.torso import Inputs, Torso


class QNetwork(nn.Module):
    """A torso, then `hidden` layers, then a value for each of the `actions`.

    With `dueling` there are two such streams: Q = V + A - mean(A) (Wang et al. 2016, equation 9).
    """

    torso: Torso
    hidden: tuple[int, ...]
    actions: int
    dueling: bool = False

    @nn.compact
    def __call__(self, inputs: Inputs, train: bool = False) -> Float[Array, "batch actions"]:
        features, layers = self.torso(inputs, train), self.torso.layers
        if not self.dueling:
            return MLP(self.hidden, self.actions, layers, name="q")(features)
        value = MLP(self.hidden, 1, layers, name="value")(features)
        advantage = MLP(self.hidden, self.actions, layers, name="advantage")(features)
        return value + advantage - advantage.mean(axis=-1, keepdims=True)
