"""Losses, for each element of a batch, and figures that say how learning is going."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, ScalarLike


def policy_gradient_loss(
    *, log_prob: Float[Array, "*batch"], advantage: Float[Array, "*batch"]
) -> Float[Array, "*batch"]:
    """Return -log pi(a|s) A, whose gradient is minus the policy gradient (Williams 1992)."""
    return -log_prob * jax.lax.stop_gradient(advantage)


def clipped_surrogate_loss(
    *, ratio: Float[Array, "*batch"], advantage: Float[Array, "*batch"], clip_range: ScalarLike
) -> Float[Array, "*batch"]:
    """Return minus PPO's clipped objective (Schulman et al. 2017, equation 7)."""
    advantage = jax.lax.stop_gradient(advantage)
    clipped_ratio = jnp.clip(ratio, 1 - clip_range, 1 + clip_range)
    return -jnp.minimum(ratio * advantage, clipped_ratio * advantage)


def value_loss(
    *, value: Float[Array, "*batch"], target: Float[Array, "*batch"]
) -> Float[Array, "*batch"]:
    """Return the critic's squared error."""
    return (jax.lax.stop_gradient(target) - value) ** 2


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


def approx_kl(log_ratio: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Estimate KL(old, new) from log(new / old) of the actions taken: (r - 1) - log r."""
    return jnp.exp(log_ratio) - 1 - log_ratio


def explained_variance(
    *,
    value: Float[Array, "*batch"],
    target: Float[Array, "*batch"],
    valid: Bool[Array, "*batch"] | None = None,
) -> Float[Array, ""]:
    """Return 1 - Var(target - value) / Var(target): 1 for a perfect critic, 0 for a constant one.

    It is NaN, which is logged as a blank, if the targets do not vary.
    """
    variance = target.var(where=valid)
    return jnp.where(variance > 0, 1 - (target - value).var(where=valid) / variance, jnp.nan)
