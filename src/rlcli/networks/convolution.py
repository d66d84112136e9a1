"""A convolution written as matrix products.

On a CPU, the gradient of `lax.conv` is 5 to 17 times slower inside a compiled loop than outside
one. A matrix product is not. An image is cut into the square blocks that a filter moves by, so
that each position of the filter sees a few whole blocks.
"""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Shaped

from rlcli.networks.dense import LayerConfig, add_bias, make_kernel
from rlcli.rl import Image
from rlcli.settings.network import Convolution

Maps = Float[Array, "batch rows columns filters"]
FEW_BLOCKS = 4  # up to here, a product for each block of a filter beats copying out its patches


class Conv(nn.Module):
    """A convolution of feature maps, or of an image whose channels come first.

    A row of its kernel runs over a filter's blocks, a block's pixels, and their channels.
    """

    layer: Convolution
    config: LayerConfig
    frame_differences: bool = False

    @nn.compact
    def __call__(self, x: Image | Maps) -> Maps:
        layer = self.layer
        channels = math.prod(x.pixels.shape[1:3]) if isinstance(x, Image) else x.shape[-1]
        kernel = make_kernel(self, layer.filters, layer.height * layer.width * channels)
        kernel = kernel.reshape(layer.filters, -1, layer.side**2, channels)
        if isinstance(x, Image):
            mean = jnp.broadcast_to(x.mean, (1, *x.pixels.shape[1:]))
            pixels, mean = (y.reshape(len(y), -1, *y.shape[-2:], 1) for y in (x.pixels, mean))
            # XLA would otherwise reorder the mean again for each image.
            mean = jax.lax.optimization_barrier(blocks(mean, layer))
            seen = (blocks(pixels, layer) - mean) * x.gain
            if self.frame_differences:  # they are linear, so the kernel can take them
                mix = differences(jnp.eye(channels).reshape(channels, x.pixels.shape[1], -1))
                kernel = kernel @ mix.reshape(1, 1, channels, channels).mT
            kernel = kernel.mT
        else:
            seen = blocks(x[:, None], layer)
        return add_bias(self, _slide(seen, kernel.reshape(*kernel.shape[:2], -1), layer))


def differences(x: Float[Array, "batch stack *frame"]) -> Float[Array, "batch stack *frame"]:
    """Return each frame less the next, and half the newest: what moves is set apart."""
    return jnp.concatenate([x[:, :-1] - x[:, 1:], x[:, -1:] / 2], axis=1)


def blocks(
    x: Shaped[Array, "batch planes height width depth"], layer: Convolution
) -> Shaped[Array, "batch down across block"]:
    """Cut images into blocks. A block runs over planes, then its pixels, then their depth.

    Where the strides would not reach the bottom or the right edge, zeros are added there, so
    that no pixel goes unseen.
    """
    edges = []
    for length, size in zip(x.shape[2:4], (layer.height, layer.width), strict=True):
        before, after = ((size - 1) // 2, size // 2) if layer.pad else (0, 0)
        spare = before + length + after - size
        edges.append((before, after + (-spare % layer.stride if spare > 0 else -spare)))
    x = jnp.pad(x, ((0, 0), (0, 0), *edges, (0, 0)))
    (batch, planes, height, width, depth), side = x.shape, layer.side
    x = x.reshape(batch, planes, height // side, side, width // side, side * depth)
    as_words = x.dtype == jnp.uint8 and side * depth == 4  # moving those takes a third of the time
    x = jax.lax.bitcast_convert_type(x, jnp.uint32)[..., None] if as_words else x
    x = x.transpose(0, 2, 4, 1, 3, 5)
    x = jax.lax.bitcast_convert_type(x, jnp.uint8) if as_words else x
    return x.reshape(*x.shape[:3], -1)


def filters_of(
    kernel: Float[ArrayLike, "filters patch"], layer: Convolution
) -> Float[Array, "filters channels height width"]:
    """Return a kernel in the order of the pixels that it weighs."""
    filters, height, width, side = layer.filters, layer.height, layer.width, layer.side
    kernel = jnp.reshape(kernel, (filters, height // side, width // side, side, side, -1))
    return kernel.transpose(0, 5, 1, 3, 2, 4).reshape(filters, -1, height, width)


def _slide(
    x: Float[Array, "batch down across block"],
    kernel: Float[Array, "filters blocks block"],
    layer: Convolution,
) -> Maps:
    down, across, stride = (size // layer.side for size in layer[1:4])
    rows, columns = x.shape[1] - down + 1, x.shape[2] - across + 1
    windows = [
        (slice(None), slice(top, top + rows, stride), slice(left, left + columns, stride))
        for top in range(down)
        for left in range(across)
    ]

    def product(x: Array, kernel: Array) -> Array:
        flat = jnp.einsum("bi,oi->bo", x.reshape(-1, x.shape[-1]), kernel.reshape(len(kernel), -1))
        return flat.reshape(*x.shape[:-1], -1)

    if len(windows) <= FEW_BLOCKS and stride == 1:
        first, *rest = (product(x, kernel[:, n])[window] for n, window in enumerate(windows))
        return sum(rest, start=first)
    return product(jnp.concatenate([x[window] for window in windows], axis=-1), kernel)
