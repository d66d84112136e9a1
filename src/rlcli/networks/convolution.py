"""A convolution written as one matrix product.

On a CPU, the gradient of `lax.conv` is 5 to 17 times slower inside a compiled loop than outside
one. A matrix product is not.
"""

import math
from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from rlcli.networks.dense import Dense
from rlcli.settings.network import Convolution, NetworkSettings


def patches(
    image: Float[Array, "batch channels height width"], layer: Convolution
) -> Float[Array, "batch rows columns patch"]:
    """What each position of the filter sees.

    Where the strides would not reach the bottom or the right edge, zeros are added there, so
    that no pixel goes unseen.
    """
    if layer.pad:
        around = [((size - 1) // 2, size // 2) for size in (layer.height, layer.width)]
        image = jnp.pad(image, ((0, 0), (0, 0), *around))
    batch, channels, height, width = image.shape
    rows = math.ceil(max(height - layer.height, 0) / layer.stride) + 1
    columns = math.ceil(max(width - layer.width, 0) / layer.stride) + 1
    below = (rows - 1) * layer.stride + layer.height - height
    beside = (columns - 1) * layer.stride + layer.width - width
    image = jnp.pad(image, ((0, 0), (0, 0), (0, below), (0, beside)))

    # Filters move by whole blocks, so a filter as wide as its stride needs no slicing at all.
    side = math.gcd(layer.height, layer.width, layer.stride)
    down, across, stride = (height + below) // side, (width + beside) // side, layer.stride // side
    blocks = image.reshape(batch, channels, down, side, across, side).transpose(0, 2, 4, 3, 5, 1)
    blocks = blocks.reshape(batch, down, across, -1)
    shifted = [
        blocks[:, y : y + rows * stride : stride, x : x + columns * stride : stride]
        for y in range(layer.height // side)
        for x in range(layer.width // side)
    ]
    return jnp.concatenate(shifted, axis=-1)


def filters_of(
    kernel: Float[ArrayLike, "filters patch"], layer: Convolution
) -> Float[Array, "filters channels height width"]:
    """A kernel in the order of the pixels that it weighs."""
    kernel, shape = jnp.asarray(kernel), (-1, layer.height, layer.width)
    pixels = patches(jnp.arange(kernel.shape[1]).reshape(1, *shape), layer._replace(pad=False))
    return kernel[:, pixels.ravel().argsort()].reshape(layer.filters, *shape)


def profiles(maps: Float[Array, "batch rows columns filters"]) -> Float[Array, "batch features"]:
    """Each filter's response, summed down every column and along every row.

    A flattened map gives every place its own weights, so what is learned of a ball at one height
    must be learned again at the next. A profile says "in this column" with one number.
    """
    sums = jnp.concatenate([maps.sum(axis=1), maps.sum(axis=2)], axis=1)
    return sums.reshape(len(maps), -1) / 2


def pooled(maps: Float[Array, "batch rows columns filters"]) -> Float[Array, "batch _ _ filters"]:
    """The largest of each 2 by 2. Maps follow a ReLU, so zeros can fill out an odd side."""
    batch, rows, columns, filters = maps.shape
    maps = jnp.pad(maps, ((0, 0), (0, rows % 2), (0, columns % 2), (0, 0)))
    return maps.reshape(batch, (rows + 1) // 2, 2, (columns + 1) // 2, 2, filters).max(axis=(2, 4))


def fitted(side: int) -> list[Convolution]:
    """Layers that bring an image's longer side down to 12 or less, most of it cheaply."""
    layers: list[Convolution] = []
    while side > 12:
        stride = 4 if side > 32 else 2
        layers.append(Convolution(32 if layers else 16, 4, 4, stride))
        side = math.ceil((side - 4) / stride) + 1
    return layers or [Convolution(16, 3, 3, 1, pad=True)]


def layers_for(size: Sequence[int], settings: NetworkSettings) -> Sequence[Convolution]:
    return fitted(max(size)) if settings.convolutions == "auto" else settings.convolutions


def convolve(
    x: Float[Array, "batch channels height width"], settings: NetworkSettings
) -> Float[Array, "batch features"]:
    """Convolutions with ReLU, flattened, and beside them the first one's profiles if asked for."""
    beside = []
    for index, layer in enumerate(layers_for(x.shape[2:], settings)):
        x = patches(jnp.moveaxis(x, -1, 1) if index else x, layer)
        x = nn.relu(Dense(layer.filters, settings, name=f"convolution_{index}")(x))
        x = pooled(x) if layer.pool else x
        if settings.profiles and index == 0:
            beside.append(profiles(x))
    return jnp.concatenate([x.reshape(len(x), -1), *beside], axis=1)
