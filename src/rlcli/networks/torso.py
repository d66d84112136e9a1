"""From an observation to features: a branch for each part, chosen by its shape."""

import math
import re
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rlcli.networks.convolution import Conv, Maps
from rlcli.networks.dense import hidden_layers
from rlcli.networks.image import Image, differences
from rlcli.settings.network import Convolution, NetworkSettings

Inputs = Any  # a pytree, of an `Image` or [batch, features] for each part


class Branch(nn.Module):
    settings: NetworkSettings

    @nn.compact
    def __call__(self, part: Image | Float[Array, "batch inputs"]) -> Float[Array, "batch _"]:
        """Of an image: the last convolution's maps, beside the first one's profiles if asked."""
        settings = self.settings
        if not isinstance(part, Image):
            return hidden_layers(part, settings.branch, settings)
        batch, *_, height, width = part.pixels.shape
        auto = settings.convolutions == "auto"
        layers: Any = fitted(max(height, width)) if auto else settings.convolutions
        if not layers:
            values = differences(part.values()) if settings.frame_differences else part.values()
            return values.reshape(batch, -1)
        x: Any = part
        beside = []
        for index, layer in enumerate(layers):
            x = nn.relu(Conv(layer, settings, name=f"convolution_{index}")(x))
            x = pooled(x) if layer.pool else x
            if settings.profiles and index == 0:
                beside.append(profiles(x))
        return jnp.concatenate([x.reshape(batch, -1), *beside], axis=1)


def torso(inputs: Inputs, settings: NetworkSettings) -> Float[Array, "batch features"]:
    """A branch is named for the place of its part, as in `torso-camera`."""
    features = [
        Branch(settings, name="-".join(["torso", *map(key_name, path)]))(part)
        for path, part in jax.tree.leaves_with_path(inputs, lambda node: isinstance(node, Image))
    ]
    return jnp.concatenate(features, axis=1)


def fitted(side: int) -> list[Convolution]:
    """Layers that bring an image's longer side down to 12 or less, most of it cheaply."""
    layers: list[Convolution] = []
    while side > 12:
        stride = 4 if side > 32 else 2
        layers.append(Convolution(32 if layers else 16, 4, 4, stride))
        side = math.ceil((side - 4) / stride) + 1
    return layers or [Convolution(16, 3, 3, 1, pad=True)]


def profiles(maps: Maps) -> Float[Array, "batch features"]:
    """Each filter's response, summed down every column and along every row.

    A flattened map gives every place its own weights, so what is learned of a ball at one height
    must be learned again at the next. A profile says "in this column" with one number.
    """
    sums = jnp.concatenate([maps.sum(axis=1), maps.sum(axis=2)], axis=1)
    return sums.reshape(len(maps), -1) / 2


def pooled(maps: Maps) -> Float[Array, "batch _ _ filters"]:
    """The largest of each 2 by 2. Maps follow a ReLU, so zeros can fill out an odd side."""
    batch, rows, columns, filters = maps.shape
    maps = jnp.pad(maps, ((0, 0), (0, rows % 2), (0, columns % 2), (0, 0)))
    return maps.reshape(batch, (rows + 1) // 2, 2, (columns + 1) // 2, 2, filters).max(axis=(2, 4))


def key_name(key: Any) -> str:
    """A step of a pytree's path, fit for the name of a file: a user's key may hold anything."""
    text = jax.tree_util.keystr((key,), simple=True)
    return re.sub(r"[^\w-]", lambda odd: f"-{ord(odd[0]):x}-", text, flags=re.ASCII)
