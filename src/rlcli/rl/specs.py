"""What an agent knows of a game: the shapes of what it sees, and of what it does."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped


@dataclass(frozen=True)
class Part:
    """One array of an observation, less its axis of stacked frames.

    `full_scale` divides its values. Each entry of a `category` is one of its `choices`, from 0.
    """

    kind: Literal["image", "vector", "category"]
    shape: tuple[int, ...]
    dtype: str
    full_scale: float = 1
    choices: tuple[int, ...] = ()

    def for_network(self, x: Shaped[Array, "batch stack *frame"]) -> Float[Array, "batch *input"]:
        """An image as [batch, stack, channels, height, width], and all else as a vector."""
        if self.kind == "category":
            columns = x.reshape(-1, len(self.choices)).T
            x = jnp.hstack(list(map(jax.nn.one_hot, columns, self.choices))).reshape(len(x), -1)
        if self.kind != "image":
            return x.reshape(len(x), -1)
        if len(self.shape) > 2 and self.shape[-1] <= self.shape[-3]:  # the channels come last
            x = jnp.moveaxis(x, -1, 2)
        return x.reshape(*x.shape[:2], -1, *x.shape[-2:])


class Task(NamedTuple):
    """An observation is a pytree like `parts`. Each array is a stack of frames, oldest first.

    An episode's first frame fills the stack. An action is one of `actions` or, if `continuous`,
    that many numbers, which the game clips to -1..1.
    """

    parts: Any
    stack: int
    actions: int
    continuous: bool = False

    def blank(self, *batch: int) -> Any:
        """Observations of zeros."""
        return jax.tree.map(
            lambda part: jnp.zeros((*batch, self.stack, *part.shape), part.dtype), self.parts
        )

    def blank_action(self, *batch: int) -> Array:
        return jnp.zeros((*batch, self.actions)) if self.continuous else jnp.zeros(batch, jnp.int32)
