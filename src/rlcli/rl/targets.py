"""Targets and losses for action values, and the target network's move."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, ScalarLike

SIGMA = 0.75  # of the Gaussian that a `Histogram` spreads a value by, in bins


def q_of(q: Float[Array, "*batch actions"], action: Int[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Return Q(s, a) for the action of each row."""
    return jnp.take_along_axis(q, action[..., None], axis=-1, mode="clip")[..., 0]


def q_learning_target(
    *,
    reward: Float[Array, "*batch"],
    discount: Float[Array, "*batch"],
    q_next_target: Float[Array, "*batch actions"],
) -> Float[Array, "*batch"]:
    """Return r + discount max_a Q_target(s', a), the target of DQN (Mnih et al. 2015)."""
    return jax.lax.stop_gradient(reward + discount * q_next_target.max(axis=-1))


def double_q_target(
    *,
    reward: Float[Array, "*batch"],
    discount: Float[Array, "*batch"],
    q_next_online: Float[Array, "*batch actions"],
    q_next_target: Float[Array, "*batch actions"],
) -> Float[Array, "*batch"]:
    """Return r + discount Q_target(s', argmax_a Q_online(s', a)) (van Hasselt et al. 2016)."""
    next_value = q_of(q_next_target, q_next_online.argmax(axis=-1))
    return jax.lax.stop_gradient(reward + discount * next_value)


def truncated_quantiles(
    quantiles: Float[Array, "batch critics quantiles"], *, dropped: int
) -> Float[Array, "batch kept"]:
    """Pool the critics' quantiles, less the highest: `dropped` a critic (Kuznetsov et al. 2020)."""
    batch, critics, count = quantiles.shape
    return jnp.sort(quantiles.reshape(batch, -1))[:, : critics * (count - dropped)]


def quantile_loss(
    *, quantiles: Float[Array, "*batch quantiles"], targets: Float[Array, "*batch targets"]
) -> Float[Array, "*batch"]:
    """Return the quantile Huber loss, as a mean over all pairs (Dabney et al. 2018, equation 10).

    Of n `quantiles`, number i learns the level (i + 1/2) / n of the targets' distribution.
    """
    error = jax.lax.stop_gradient(targets)[..., None, :] - quantiles[..., None]
    count = quantiles.shape[-1]
    level = jnp.broadcast_to((jnp.arange(count)[:, None] + 0.5) / count, error.shape)
    return (jnp.where(error < 0, 1 - level, level) * optax.huber_loss(error)).mean(axis=(-2, -1))


def soft_update(online: Any, target: Any, tau: ScalarLike) -> Any:
    """Return tau online + (1 - tau) target for every array. A `tau` of 1 is a copy."""
    return jax.tree.map(
        lambda new, old: (tau * new + (1 - tau) * old).astype(old.dtype), online, target
    )


class Histogram(NamedTuple):
    """Values as a classification: HL-Gauss (Imani and White 2018; Farebrother et al. 2024).

    Its `bins` cover the values from -`limit` to `limit`. They are of equal width, or with `symlog`
    of equal width in sign(x) log(1 + |x|), so that one range serves sparse and dense rewards
    (Hafner et al. 2023).
    """

    bins: int
    limit: float
    symlog: bool = False

    def mean(self, logits: Float[Array, "*batch bins"]) -> Float[Array, "*batch"]:
        """Return the value that the logits predict.

        The mean is taken over the bins' own scale, on which a spread value is unbiased.
        """
        edges = self._edges()
        mean = jax.nn.softmax(logits) @ ((edges[:-1] + edges[1:]) / 2)
        return jnp.where(mean < 0, -jnp.expm1(-mean), jnp.expm1(mean)) if self.symlog else mean

    def spread(self, value: Float[Array, "*batch"]) -> Float[Array, "*batch bins"]:
        """Return each bin's share of a Gaussian around a value, which is clipped to the range."""
        centre = self._on_scale(jnp.clip(value, -self.limit, self.limit))
        sigma = SIGMA * 2 * self._on_scale(self.limit) / self.bins
        edges = jnp.broadcast_to(self._edges(), (*value.shape, self.bins + 1))
        cdf = jax.lax.erf((edges - centre[..., None]) / (sigma * 2**0.5))
        return jnp.diff(cdf) / (cdf[..., -1:] - cdf[..., :1])

    def loss(
        self, *, logits: Float[Array, "*batch bins"], target: Float[Array, "*batch"]
    ) -> Float[Array, "*batch"]:
        """Return the cross-entropy between the spread target and the prediction."""
        return optax.softmax_cross_entropy(logits, jax.lax.stop_gradient(self.spread(target)))

    def _on_scale(self, value: Any) -> Any:
        return jnp.sign(value) * jnp.log1p(abs(value)) if self.symlog else value

    def _edges(self) -> Float[Array, "edges"]:
        limit = math.log1p(self.limit) if self.symlog else self.limit
        return jnp.linspace(-limit, limit, self.bins + 1)
