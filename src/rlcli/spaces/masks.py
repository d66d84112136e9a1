"""Action masks. One travels with its observation, so every rollout and buffer holds it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from rlcli.errors import UserError


class Masked(NamedTuple):
    """An observation with its mask, inverted so that a buffer of zeros forbids nothing.

    As every array of an observation does, `forbidden` has an axis of frames.
    """

    observation: Any
    forbidden: Bool[Array, "*batch stack actions"]


def mask_of(observation: Any) -> Bool[Array, "*batch actions"] | None:
    """Return which actions are allowed, or None in a run without `--action-masks`."""
    return ~observation.forbidden[..., -1, :] if isinstance(observation, Masked) else None


def without_mask(observation: Any) -> Any:
    return observation.observation if isinstance(observation, Masked) else observation


def random_allowed(key: PRNGKeyArray, allowed: Bool[Array, "*rows actions"]) -> Int[Array, "*rows"]:
    """Draw the index of an allowed action uniformly, in each row."""
    rank = jax.random.randint(key, allowed.shape[:-1], 0, allowed.sum(axis=-1))
    return (jnp.cumsum(allowed, axis=-1) > rank[..., None]).argmax(axis=-1)


def checked_mask(given: Any, choices: Sequence[int], *, ended: bool = False) -> np.ndarray:
    """Return a user's mask as one row of booleans. Raise `UserError` if it does not fit.

    Once an episode has `ended` no action follows, so a mask may forbid all: it is then ignored.
    """
    try:
        rows = given if isinstance(given, tuple | list) and np.ndim(given[0]) else [given]
        mask = np.concatenate([np.asarray(row, float).ravel() for row in rows])
    except (IndexError, TypeError, ValueError):
        mask = np.empty(0)
    if mask.size != sum(choices) or ((mask != 0) & (mask != 1)).any():
        raise UserError(
            f"An action mask must be {sum(choices)} flags, with 1 for allowed and 0 for forbidden, "
            f"not {given!r}."
        )
    if np.add.reduceat(mask, np.cumsum([0, *choices[:-1]])).all():
        return mask.astype(bool)
    if ended:
        return np.ones(mask.size, bool)
    raise UserError(f"The action mask {mask.astype(int)} leaves no action to take.")
