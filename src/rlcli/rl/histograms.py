"""Values as a classification: HL-Gauss (Imani and White 2018; Farebrother et al. 2024)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

SIGMA = 0.75  # in bins


class Histogram(NamedTuple):
    """`bins` of equal width, which cover the values from -`limit` to `limit`."""

    bins: int
    limit: float

    def mean(self, logits: Float[Array, "*batch bins"]) -> Float[Array, "*batch"]:
        """Return the value that the logits predict."""
        edges = self._edges()
        return jax.nn.softmax(logits) @ ((edges[:-1] + edges[1:]) / 2)

    def spread(self, value: Float[Array, "*batch"]) -> Float[Array, "*batch bins"]:
        """Return each bin's share of a Gaussian around a value, which is clipped to the range."""
        centre, sigma = jnp.clip(value, -self.limit, self.limit), SIGMA * 2 * self.limit / self.bins
        edges = jnp.broadcast_to(self._edges(), (*value.shape, self.bins + 1))
        cdf = jax.lax.erf((edges - centre[..., None]) / (sigma * 2**0.5))
        return jnp.diff(cdf) / (cdf[..., -1:] - cdf[..., :1])

    def loss(
        self, *, logits: Float[Array, "*batch bins"], target: Float[Array, "*batch"]
    ) -> Float[Array, "*batch"]:
        """Return the cross-entropy between the spread target and the prediction."""
        return optax.softmax_cross_entropy(logits, jax.lax.stop_gradient(self.spread(target)))

    def _edges(self) -> Float[Array, "edges"]:
        return jnp.linspace(-self.limit, self.limit, self.bins + 1)
