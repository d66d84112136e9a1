"""Actions that make several discrete choices at once."""

import math
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, MultiBinary, MultiDiscrete
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from rlcli.errors import UserError
from rlcli.spaces.masks import random_allowed

MOST_CHOICES = 65_536


class MultiDiscreteActions:
    """A `MultiDiscrete`, a `MultiBinary` or a `Box` of integers.

    An agent gives an index for each part, below that part's number of `choices`. Scores and masks
    have `size` entries: the choices of all parts, joined end to end.
    """

    description, continuous = "MultiDiscrete actions", False

    def __init__(self, space: MultiDiscrete[Any] | MultiBinary | Box[Any]) -> None:
        match space:
            case MultiDiscrete():
                start, counts = space.start, space.nvec
            case MultiBinary():
                start, counts = np.zeros(space.shape), np.full(space.shape, 2)
            case Box():
                start = space.low  # Python's integers neither round nor overflow
                counts = np.asarray(space.high.astype(object) - start.astype(object) + 1, float)
        if counts.size * float(counts.max()) > MOST_CHOICES:
            raise UserError(
                f"{space} has more than {MOST_CHOICES:,} choices.\n"
                "Wrap the game so that it takes fewer, or a bounded Box of floats."
            )
        self.space, self.start = space, start.astype(int).ravel()
        self.choices = tuple(map(int, counts.flat))
        self.size, self.combinations = sum(self.choices), math.prod(self.choices)
        self.offsets = np.cumsum([0, *self.choices[:-1]])

    def names(self) -> tuple[str, ...]:
        return tuple(
            f"action[{part}]={self.start[part] + choice}"
            for part, count in enumerate(self.choices)
            for choice in range(count)
        )

    def zeros(self, *batch: int) -> Int[Array, "*batch parts"]:
        return jnp.zeros((*batch, len(self.choices)), jnp.int32)

    def sample(
        self, key: PRNGKeyArray, mask: Bool[Array, "size"] | None = None
    ) -> Int[Array, "parts"]:
        """Draw one action uniformly, from those that the `mask` allows."""
        allowed = by_part(jnp.ones(self.size, bool) if mask is None else mask, self.choices, False)
        return random_allowed(key, allowed)

    def to_env(self, action: Any) -> Any:
        """Return what the game is sent for an action, or for a batch of them."""
        if isinstance(action, jax.Array):
            highest = int((self.start + self.choices - 1).max())
            check_jax_holds(self.space, int(self.start.min()), highest, action.dtype)
        action = action + np.broadcast_to(self.start, action.shape)
        action = action.reshape((*action.shape[:-1], *self.space.shape))
        return action if isinstance(action, jax.Array) else action.astype(self.space.dtype)

    def to_each_env(self, actions: np.ndarray) -> list[np.ndarray]:
        """Return what each of a batch of environments is sent."""
        return list(map(np.array, self.to_env(actions)))

    def positions(self, action: Any) -> Any:
        """Return where an action's choices stand among the `size` scores."""
        return action + np.broadcast_to(self.offsets, action.shape)

    def counts(self, actions: Any) -> Any:
        """Return how often each choice occurs."""
        if isinstance(actions, jax.Array):
            return jnp.bincount(self.positions(actions).ravel(), length=self.size)
        return np.bincount(self.positions(actions).ravel(), minlength=self.size)

    # A value agent has one output for each of the `combinations` of choices.

    def combination_of(self, action: Int[Array, "batch parts"]) -> Int[Array, "batch"]:
        return jnp.ravel_multi_index(tuple(action.T), self.choices, mode="clip")

    def action_of(self, combination: Int[Array, "batch"]) -> Int[Array, "batch parts"]:
        return jnp.stack(jnp.unravel_index(combination, self.choices), axis=-1)

    def allowed_combinations(self, mask: Bool[Array, "batch size"]) -> Bool[Array, "batch _"]:
        return (mask[:, None] | ~self._makes[None]).all(axis=-1)

    def best_by_choice(self, q: Float[Array, "batch combinations"]) -> Float[Array, "batch size"]:
        """Return for each choice the highest value of the combinations that make it."""
        return jnp.where(self._makes[None], q[..., None], -jnp.inf).max(axis=1)

    @cached_property
    def _makes(self) -> Bool[np.ndarray, "combinations size"]:
        """Whether each combination makes each choice."""
        actions = np.stack(np.unravel_index(np.arange(self.combinations), self.choices), axis=-1)
        return np.eye(self.size, dtype=bool)[self.positions(actions)].any(axis=1)


def check_jax_holds(space: Space[Any], lowest: int, highest: int, dtype: Any) -> None:
    """Raise `UserError` unless a type of JAX's holds all the integers of an action space."""
    if not np.iinfo(dtype).min <= lowest <= highest <= np.iinfo(dtype).max:
        raise UserError(
            f"A compiled game gets actions in {dtype}, which cannot hold those of {space}.\n"
            "Let the space start at 0."
        )


def by_part(
    joined: Shaped[Array, "*batch size"], choices: tuple[int, ...], fill: float
) -> Shaped[Array, "*batch parts most"]:
    """Give each part's choices a row. Rows shorter than the longest end in `fill`."""
    exists = _exists(choices)
    rows = joined[..., np.maximum(exists.cumsum().reshape(exists.shape) - 1, 0)]
    return jnp.where(np.broadcast_to(exists, rows.shape), rows, fill)


def end_to_end(
    rows: Shaped[Array, "*batch parts most"], choices: tuple[int, ...]
) -> Shaped[Array, "*batch size"]:
    """Undo `by_part`."""
    return rows[..., *np.nonzero(_exists(choices))]


def _exists(choices: tuple[int, ...]) -> Bool[np.ndarray, "parts most"]:
    return np.arange(max(choices)) < np.array(choices)[:, None]
