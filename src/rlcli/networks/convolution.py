"""A convolution written as one matrix product.

On a CPU, the gradient of `lax.conv` is 5 to 17 times slower inside a compiled loop than outside
one. A matrix product is not.
"""

import math

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from rlcli.networks.dense import dense
from rlcli.settings.dqn import Convolution


def patches(
    image: Float[Array, "batch channels height width"], layer: Convolution
) -> Float[Array, "batch rows columns patch"]:
    """What each position of the filter sees.

    Where the strides would not reach the bottom or the right edge, zeros are added there, so
    that no pixel goes unseen.
    """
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


def profiles(maps: Float[Array, "batch rows columns filters"]) -> Float[Array, "batch features"]:
    """Each filter's response, summed down every column and along every row.

    A flattened map gives every place its own weights, so what is learned of a ball at one height
    must be learned again at the next. A profile says "in this column" with one number.
    """
    sums = jnp.concatenate([maps.sum(axis=1), maps.sum(axis=2)], axis=1)
    return sums.reshape(len(maps), -1) / 2


class ConvolutionTorso(nn.Module):
    """Convolutions with ReLU, flattened. With no layers it only flattens, and takes any shape.

    With `with_profiles`, those of the first layer are added to the features.
    """

    layers: tuple[Convolution, ...]
    with_profiles: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "batch channels *size"]) -> Float[Array, "batch features"]:
        beside = []
        for index, layer in enumerate(self.layers):
            x = patches(jnp.moveaxis(x, -1, 1) if index else x, layer)
            x = nn.relu(dense(x, layer.filters, name=f"convolution_{index}"))
            if self.with_profiles and index == 0:
                beside.append(profiles(x))
        return jnp.concatenate([x.reshape(len(x), -1), *beside], axis=1)
