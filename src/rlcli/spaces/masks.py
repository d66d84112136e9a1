"""Action masks. One travels with its observation, so every rollout and buffer holds it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from rlcli.errors import UserError


class Masked(NamedTuple):
    """An observation with its mask, inverted so that a buffer of zeros forbids nothing.

    As every array of an observation does, `forbidden` has an axis of frames.
    """

    observation: Any
    forbidden: Bool[Array, "*batch stack actions"]


def mask_of(observation: Any) -> Bool[Array, "*batch actions"] | None:
    """Return which actions are allowed, or None in a run without masks."""
    return ~observation.forbidden[..., -1, :] if isinstance(observation, Masked) else None


def without_mask(observation: Any) -> Any:
    return observation.observation if isinstance(observation, Masked) else observation


def random_allowed(key: PRNGKeyArray, allowed: Bool[Array, "*rows actions"]) -> Int[Array, "*rows"]:
    """Draw the index of an allowed action uniformly, in each row."""
    rank = jax.random.randint(key, allowed.shape[:-1], 0, allowed.sum(axis=-1))
    return (jnp.cumsum(allowed, axis=-1) > rank[..., None]).argmax(axis=-1)


def random_allowed_on_host(actions: Any, chance: np.random.Generator, mask: Any) -> np.ndarray:
    """Draw a batch of one action uniformly with NumPy, from those that its `mask` allows."""
    draws = chance.random((1, actions.size), np.float32)
    if actions.continuous:
        return 2 * draws - 1
    draws = draws if mask is None else np.where(mask, draws, -1)
    parts = np.split(draws, np.cumsum(actions.choices)[:-1], axis=1)
    chosen = np.array([part.argmax(axis=1) for part in parts]).T
    return chosen[:, 0] if isinstance(actions.space, Discrete) else chosen


def mask_row(given: Any) -> np.ndarray:
    """Return a copy of a user's mask, which may have a part for each choice, as one row."""
    try:
        if isinstance(given, tuple | list) and np.ndim(given[0]):
            return np.concatenate([np.asarray(part, float).ravel() for part in given])
        return np.array(given, float).ravel()
    except (IndexError, TypeError, ValueError):
        return np.empty(0)


def checked_masks(rows: Any, choices: Sequence[int], ended: Any = False) -> np.ndarray:
    """Return rows of flags as booleans. Raise `UserError` if one does not fit.

    Where an episode has `ended` no action follows, so a mask may forbid all: it is then ignored.
    """
    size = sum(choices)
    if {*map(len, rows)} != {size} or ((masks := np.asarray(rows)) * (masks - 1.0)).any():
        wrong = next(row for row in rows if len(row) != size or (row * (row - 1.0)).any())
        raise UserError(
            f"An action mask must be {size} flags, with 1 for allowed and 0 for forbidden, "
            f"not {wrong}."
        )
    masks = masks.astype(bool)
    stuck: Any = ~np.logical_or.reduceat(masks, np.cumsum([0, *choices[:-1]]), axis=1).all(axis=1)
    for row in np.flatnonzero(stuck & ~np.asarray(ended))[:1]:
        raise UserError(f"The action mask {masks[row].astype(int)} leaves no action to take.")
    return masks | stuck[:, None]
