"""An image as a network is given it."""

from typing import Self

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Shaped


class Image(struct.PyTreeNode):
    """A batch of images, to be seen as (pixels - mean) * gain.

    The three stay apart, because a convolution reorders bytes far faster than floats. Unless the
    game's observations are `stacked`, the stack is of one frame. Channels come last if
    they are no more than the rows, or if it `is_board`.
    """

    pixels: Shaped[Array, "batch stack *frame"]
    mean: Float[Array, "1 1 *frame"]
    gain: float = struct.field(pytree_node=False, default=1.0)
    stacked: bool = struct.field(pytree_node=False, default=True)
    is_board: bool = struct.field(pytree_node=False, default=False)

    def values(self) -> Float[Array, "batch *observation"]:
        """Return the images as floats, each in the shape that the game gives it."""
        values = (self.pixels - self.mean) * self.gain
        return values if self.stacked else values[:, 0]

    def channels_first(self) -> Self:
        """Return them as [batch, stack, channels, height, width]."""
        frame = self.pixels.shape[2:]

        def reordered(x: Array) -> Array:
            if self.is_board or (len(frame) > 2 and frame[-1] <= frame[-3]):
                x = jnp.moveaxis(x, -1, 2)
            return x.reshape(*x.shape[:2], -1, *x.shape[-2:])

        return type(self)(reordered(self.pixels), reordered(self.mean), self.gain)
