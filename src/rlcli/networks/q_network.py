"""Action values from an observation."""

import flax.linen as nn
from jaxtyping import Array, Float

from rlcli.networks.dense import MLP
from rlcli.networks.torso import Inputs, torso
from rlcli.settings.dqn import DQNSettings


class QNetwork(nn.Module):
    """With `dueling`, Q = V + A - mean(A) (Wang et al. 2016, equation 9)."""

    settings: DQNSettings
    actions: int

    @nn.compact
    def __call__(self, inputs: Inputs) -> Float[Array, "batch actions"]:
        features = torso(inputs, self.settings)
        if not self.settings.dueling:
            return MLP(self.settings, self.actions, name="q")(features)
        value = MLP(self.settings, 1, name="value")(features)
        advantage = MLP(self.settings, self.actions, name="advantage")(features)
        return value + advantage - advantage.mean(axis=-1, keepdims=True)
