"""Fully connected layers."""

from collections.abc import Callable, Sequence

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from rlcli.settings.network import NetworkSettings

INITIALISERS: dict[str, Callable[[float], nn.initializers.Initializer]] = {
    "lecun": lambda _: nn.initializers.lecun_normal(in_axis=1, out_axis=0),
    "xavier": lambda _: nn.initializers.xavier_uniform(),
    "orthogonal": nn.initializers.orthogonal,
    "normal": lambda _: nn.initializers.truncated_normal(0.02),
}


class Dense(nn.Module):
    """`nn.Dense` with its kernel stored as [outputs, inputs]. `gain` scales an orthogonal start.

    On a CPU, XLA finds the gradient of this layout about twice as fast in the narrow layers that
    convolutions make.
    """

    outputs: int
    settings: NetworkSettings
    gain: float = 2**0.5

    @nn.compact
    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        *batch, inputs = x.shape
        start = INITIALISERS[self.settings.initialiser](self.gain)
        kernel = self.param("kernel", start, (self.outputs, inputs))
        y = jnp.einsum("bi,oi->bo", x.reshape(-1, inputs), kernel)
        if self.settings.biases:
            y += self.param("bias", nn.initializers.zeros, self.outputs)[None]
        return y.reshape(*batch, self.outputs)


def hidden_layers(
    x: Float[Array, "batch inputs"], widths: Sequence[int], settings: NetworkSettings
) -> Float[Array, "batch features"]:
    for index, width in enumerate(widths):
        x = getattr(nn, settings.activation)(Dense(width, settings, name=f"hidden_{index}")(x))
    return x


class MLP(nn.Module):
    settings: NetworkSettings
    outputs: int

    @nn.compact
    def __call__(self, x: Float[Array, "batch features"]) -> Float[Array, "batch outputs"]:
        x = hidden_layers(x, self.settings.hidden, self.settings)
        return Dense(self.outputs, self.settings, gain=1, name="output")(x)
