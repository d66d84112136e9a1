"""Drawing indices in proportion to their priorities (Schaul et al. 2016).

This is a sum tree of two levels: a draw picks a block, then a place in it. That takes a few wide
array operations where a binary tree takes many narrow ones.
"""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray


class Priorities(NamedTuple):
    """A priority for each index. One of 0 is never drawn."""

    blocks: Float[Array, "block place"]

    @classmethod
    def zeros(cls, size: int) -> Self:
        side = math.isqrt(size - 1) + 1
        return cls(jnp.zeros((side, side), jnp.float32))

    def get(self, index: Int[Array, "*batch"]) -> Float[Array, "*batch"]:
        return self.blocks[jnp.divmod(index, len(self.blocks))]

    def set(self, index: Int[Array, "*batch"], priority: ArrayLike) -> Self:
        return self._replace(
            blocks=self.blocks.at[jnp.divmod(index, len(self.blocks))].set(priority)
        )

    def largest(self) -> Float[Array, ""]:
        """Return the largest priority, or 1 if there is none. A new transition gets it."""
        largest = self.blocks.max()
        return jnp.where(largest > 0, largest, 1.0)

    def sample(self, key: PRNGKeyArray, size: int) -> Int[Array, "size"]:
        """Draw indices with replacement."""
        for_block, for_place = jax.random.uniform(key, (2, size))
        block = jax.vmap(_pick, in_axes=(None, 0))(self.blocks.sum(axis=1), for_block)
        return block * len(self.blocks) + jax.vmap(_pick)(self.blocks[block], for_place)


def importance_weights(
    priority: Float[Array, "batch"], exponent: ArrayLike
) -> Float[Array, "batch"]:
    """Return the weights that undo drawing by priority (Schaul et al. 2016, section 3.4).

    Their mean is 1, where the paper makes their maximum 1: so the size of an update does not
    hang on the one least likely transition of the batch.
    """
    weights = priority ** jnp.negative(exponent)
    return weights / weights.mean()


def _pick(weights: Float[Array, "n"], quantile: Float[Array, ""]) -> Int[Array, ""]:
    # A parallel running sum may round upwards across a weight of 0, which must never be picked.
    running = jnp.where(weights > 0, jnp.cumsum(weights), 0)
    return jnp.argmax(running > quantile * running.max())
