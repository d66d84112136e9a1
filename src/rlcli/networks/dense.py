"""Fully connected layers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

RELU_GAIN = 2**0.5
LARGE_KERNEL = 100_000
INITIALISERS: dict[str, Callable[[float], nn.initializers.Initializer]] = {
    "lecun": lambda _: nn.initializers.lecun_normal(in_axis=1, out_axis=0),
    "xavier": lambda _: nn.initializers.xavier_uniform(),
    "orthogonal": nn.initializers.orthogonal,
    "normal": lambda _: nn.initializers.truncated_normal(0.02),
}


class LayerConfig(NamedTuple):
    """What all layers of a network have in common."""

    activation: str = "relu"
    initialiser: str = "lecun"
    biases: bool = True
    layer_norm: bool = False  # of the hidden dense layers


class Dense(nn.Module):
    """A fully connected layer, whose kernel is [outputs, inputs].

    With `layer_norm`, each row of the product is standardised and scaled before the bias is added.
    """

    outputs: int
    config: LayerConfig
    gain: float = RELU_GAIN
    layer_norm: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "batch inputs"]) -> Float[Array, "batch outputs"]:
        y = product(x, make_kernel(self, self.outputs, x.shape[-1], self.gain))
        if self.layer_norm:
            scale = self.param("scale", nn.initializers.ones, self.outputs)
            y = jax.nn.standardize(y) * jnp.broadcast_to(scale, y.shape)
        return add_bias(self, y)


@jax.custom_vjp
def product(
    x: Float[Array, "batch inputs"], kernel: Float[Array, "outputs inputs"]
) -> Float[Array, "batch outputs"]:
    """Compute `x @ kernel.T` and its gradient, in the forms that XLA runs fastest on a CPU.

    It repacks a product's right side at every call, and has only a slow kernel for a transposed
    left side. The barriers keep it from rewriting these forms into those.
    """
    if kernel.size > max(LARGE_KERNEL, x.size):
        return jax.lax.optimization_barrier(jnp.einsum("oi,bi->ob", kernel, x)).T
    return jnp.einsum("bi,oi->bo", x, kernel)


product.defvjp(
    lambda x, kernel: (product(x, kernel), (x, kernel)),
    lambda kept, dy: (dy @ kept[1], jax.lax.optimization_barrier(dy.T) @ kept[0]),
)


def make_kernel(layer: Any, outputs: int, inputs: int, gain: float = RELU_GAIN) -> Array:
    """Declare a layer's kernel. `gain` scales an orthogonal start.

    On a CPU, XLA finds the gradient of [outputs, inputs] about twice as fast as that of Flax's
    own layout, in the narrow layers that convolutions make.
    """
    return layer.param("kernel", INITIALISERS[layer.config.initialiser](gain), (outputs, inputs))


def add_bias(layer: Any, y: Float[Array, "*batch outputs"]) -> Float[Array, "*batch outputs"]:
    if not layer.config.biases:
        return y
    return y + jnp.broadcast_to(layer.param("bias", nn.initializers.zeros, y.shape[-1]), y.shape)


def hidden_layers(
    x: Float[Array, "batch inputs"], widths: Sequence[int], config: LayerConfig
) -> Float[Array, "batch features"]:
    for index, width in enumerate(widths):
        dense = Dense(width, config, layer_norm=config.layer_norm, name=f"hidden_{index}")
        x = getattr(nn, config.activation)(dense(x))
    return x


class MLP(nn.Module):
    """Hidden layers, then a linear output."""

    hidden: tuple[int, ...]
    outputs: int
    config: LayerConfig

    @nn.compact
    def __call__(self, x: Float[Array, "batch features"]) -> Float[Array, "batch outputs"]:
        x = hidden_layers(x, self.hidden, self.config)
        return Dense(self.outputs, self.config, gain=1, name="output")(x)
