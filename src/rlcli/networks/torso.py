"""From an observation to features: a branch for each part, chosen by its shape."""

import re
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rlcli.networks.convolution import convolve
from rlcli.networks.dense import hidden_layers
from rlcli.settings.network import NetworkSettings

Inputs = Any  # a pytree of images, [batch, stack, channels, height, width], and [batch, features]


def differences(x: Float[Array, "batch stack *frame"]) -> Float[Array, "batch stack *frame"]:
    """Each frame less the next, and half the newest: the same facts, with what moves set apart."""
    return jnp.concatenate([x[:, :-1] - x[:, 1:], x[:, -1:] / 2], axis=1)


class Branch(nn.Module):
    settings: NetworkSettings

    @nn.compact
    def __call__(self, x: Float[Array, "batch *part"]) -> Float[Array, "batch features"]:
        if x.ndim == 2:
            return hidden_layers(x, self.settings.branch, self.settings)
        if self.settings.frame_differences:
            x = differences(x)
        return convolve(x.reshape(len(x), -1, *x.shape[-2:]), self.settings)


def torso(inputs: Inputs, settings: NetworkSettings) -> Float[Array, "batch features"]:
    """A branch is named for the place of its part, as in `torso-camera`."""
    features = [
        Branch(settings, name="-".join(["torso", *map(key_name, path)]))(part)
        for path, part in jax.tree.leaves_with_path(inputs)
    ]
    return jnp.concatenate(features, axis=1)


def key_name(key: Any) -> str:
    """A step of a pytree's path, fit for the name of a file: a user's key may hold anything."""
    text = jax.tree_util.keystr((key,), simple=True)
    return re.sub(r"[^\w-]", lambda odd: f"-{ord(odd[0]):x}-", text, flags=re.ASCII)
