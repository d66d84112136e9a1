"""Targets for action values, and the target network's move."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, ScalarLike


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


def soft_update(online: Any, target: Any, tau: ScalarLike) -> Any:
    """Return tau online + (1 - tau) target for every array. A `tau` of 1 is a copy."""
    return jax.tree.map(
        lambda new, old: (tau * new + (1 - tau) * old).astype(old.dtype), online, target
    )
