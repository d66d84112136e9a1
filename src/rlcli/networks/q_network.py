"""Action values from an observation."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from rlcli.networks.convolution import ConvolutionTorso
from rlcli.networks.dense import MLP
from rlcli.settings.dqn import Convolution


def differences(x: Float[Array, "batch stack *frame"]) -> Float[Array, "batch stack *frame"]:
    """Each frame less the next, and half the newest: the same facts, with what moves set apart."""
    return jnp.concatenate([x[:, :-1] - x[:, 1:], x[:, -1:] / 2], axis=1)


class QNetwork(nn.Module):
    """With `dueling`, Q = V + A - mean(A) (Wang et al. 2016, equation 9)."""

    convolutions: tuple[Convolution, ...]
    hidden: tuple[int, ...]
    dueling: bool
    actions: int
    frame_differences: bool = False
    profiles: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "batch stack *frame"]) -> Float[Array, "batch actions"]:
        if self.frame_differences:
            x = differences(x)
        features = ConvolutionTorso(self.convolutions, self.profiles, name="torso")(x)
        if not self.dueling:
            return MLP(self.hidden, self.actions, name="q")(features)
        value = MLP(self.hidden, 1, name="value")(features)
        advantage = MLP(self.hidden, self.actions, name="advantage")(features)
        return value + advantage - advantage.mean(axis=-1, keepdims=True)
