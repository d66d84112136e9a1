"""An image as a network is given it."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped


class Image(NamedTuple):
    """The network sees (pixels - mean) * gain. They come apart, as bytes are cheap to reorder."""

    pixels: Shaped[Array, "batch stack channels height width"]
    mean: Float[Array, "1 1 channels height width"]
    gain: float

    def values(self) -> Float[Array, "batch stack channels height width"]:
        return (self.pixels - self.mean) * self.gain


def differences(x: Float[Array, "batch stack *frame"]) -> Float[Array, "batch stack *frame"]:
    """Each frame less the next, and half the newest: the same facts, with what moves set apart."""
    return jnp.concatenate([x[:, :-1] - x[:, 1:], x[:, -1:] / 2], axis=1)
