"""A class for each kind of action space, which owns its sampling, bounds and offsets."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from rlcli.errors import UserError
from rlcli.spaces.masks import random_allowed
from rlcli.spaces.multi_discrete import MultiDiscreteActions, check_jax_holds

WIDEST = np.float64(1e9)  # of a continuous action's range


class DiscreteActions:
    """An agent picks an index below `size`, and the game gets it plus the space's `start`."""

    description, continuous = "Discrete actions", False

    def __init__(self, space: Discrete[Any]) -> None:
        self.space, self.size, self.start = space, int(space.n), int(space.start)
        self.choices: tuple[int, ...] = (self.size,)
        self.combinations = self.size

    def names(self) -> tuple[str, ...]:
        return tuple(str(self.start + index) for index in range(self.size))

    def zeros(self, *batch: int) -> Int[Array, "*batch"]:
        return jnp.zeros(batch, jnp.int32)

    def sample(self, key: PRNGKeyArray, mask: Bool[Array, "size"] | None = None) -> Int[Array, ""]:
        """Draw one action uniformly, from those that the `mask` allows."""
        if mask is None:
            return jax.random.randint(key, (), 0, self.size)
        return random_allowed(key, mask)

    def to_env(self, action: Any) -> Any:
        """Return what the game is sent for an action, or for a batch of them."""
        if isinstance(action, jax.Array):
            check_jax_holds(self.space, self.start, self.start + self.size - 1, action.dtype)
            return action + self.start
        sent = np.asarray(action, np.int64) + self.start
        return sent.astype(self.space.dtype) if sent.ndim else int(sent)

    def to_each_env(self, actions: np.ndarray) -> list[int]:
        """Return what each of a batch of environments is sent."""
        return [action + self.start for action in actions.tolist()]

    def counts(self, actions: Any) -> Any:
        """Return how often each action occurs."""
        if isinstance(actions, jax.Array):
            return jnp.bincount(actions.ravel(), length=self.size)
        return np.bincount(actions.ravel(), minlength=self.size)

    def _same(self, x: Any) -> Any:
        return x

    # With a single choice to make, what `MultiDiscreteActions` tells apart is all the same.
    positions = combination_of = action_of = allowed_combinations = best_by_choice = _same


class Listed(Discrete[Any]):
    """The whole numbers that a log's actions took, with gaps between them."""

    def __init__(self, values: Sequence[int]) -> None:
        super().__init__(values[-1] - values[0] + 1, start=values[0])
        self.values = list(values)

    def __repr__(self) -> str:
        return f"one of {self.values}"


class ListedActions(DiscreteActions):
    """An agent picks an index, and the game gets that one of the `values`."""

    def __init__(self, space: Listed) -> None:
        super().__init__(Discrete(len(space.values)))
        self.space, self.values = space, np.array(space.values)

    def names(self) -> tuple[str, ...]:
        return tuple(map(str, self.values))

    def to_env(self, action: Any) -> Any:
        if isinstance(action, jax.Array):  # ONNX is given no gather
            return (
                jax.nn.one_hot(action, self.size, dtype=action.dtype)
                * jnp.broadcast_to(self.values, (*action.shape, self.size))
            ).sum(axis=-1)
        return sent if (sent := self.values[action]).ndim else int(sent)


class BoxActions:
    """An agent gives `size` numbers, which are clipped to -1..1 and stretched over the bounds."""

    description, continuous = "a bounded Box of actions", True
    choices: tuple[int, ...] = ()

    def __init__(self, space: Box[Any]) -> None:
        self.space, self.size = space, math.prod(space.shape)

    def names(self) -> tuple[str, ...]:
        return tuple(f"action[{index}]" for index in range(self.size))

    def zeros(self, *batch: int) -> Float[Array, "*batch size"]:
        return jnp.zeros((*batch, self.size))

    def sample(self, key: PRNGKeyArray, mask: Any = None) -> Float[Array, "size"]:
        """Draw one action uniformly. There is no mask for continuous ones."""
        return jax.random.uniform(key, (self.size,), minval=-1, maxval=1)

    def to_env(self, action: Any) -> Any:
        """Return what the game is sent for an action, or for a batch of them."""
        xp: Any = jnp if isinstance(action, jax.Array) else np
        low, high = (self.space.low, self.space.high) if xp is np else self._bounds_in_jax()
        action = action.astype(np.promote_types(action.dtype, low.dtype))  # far bounds need it
        share = (xp.clip(action, -1, 1).reshape((*action.shape[:-1], *low.shape)) + 1) / 2
        action = xp.clip((1 - share) * low + share * high, low, high)
        return np.asarray(action, self.space.dtype) if xp is np else action

    def from_env(self, action: np.ndarray) -> np.ndarray:
        """Return the agent's numbers for one of the game's actions, or for a batch of them."""
        low, high = (x.astype(float).ravel() for x in (self.space.low, self.space.high))
        flat = action.reshape(*action.shape[: action.ndim - len(self.space.shape)], -1)
        return ((2 * flat - low - high) / np.where(high > low, high - low, 1)).astype(np.float32)

    def to_each_env(self, actions: np.ndarray) -> list[np.ndarray]:
        """Return what each of a batch of environments is sent."""
        return list(map(np.array, self.to_env(actions)))

    def counts(self, actions: Any) -> Any:
        """Return zeros: continuous actions are not counted."""
        return np.zeros(self.size, np.int32)

    def _bounds_in_jax(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds in JAX's type, rounded inwards: 0.1 is more than that in 32 bits."""
        dtype = jax.dtypes.canonicalize_dtype(np.promote_types(self.space.dtype, np.float32))
        low, high = _rounded_up(self.space.low, dtype), -_rounded_up(-self.space.high, dtype)
        if (low > high).any():
            raise UserError(
                f"A compiled game gets actions in {dtype}, and none lies within {self.space}.\n"
                f"Give the space the type {dtype}."
            )
        return low, high


def _rounded_up(bound: np.ndarray, dtype: Any) -> np.ndarray:
    """Return the least number of a type that is not below a bound. XLA takes subnormals for 0."""
    with np.errstate(over="ignore"):
        near = bound.astype(dtype)
        near = np.where(near < bound, np.nextafter(near, np.inf, dtype=dtype), near)
    return np.where(near > 0, np.maximum(near, np.finfo(dtype).tiny), near)


ActionSpec = DiscreteActions | MultiDiscreteActions | BoxActions


def check_bounds(space: Space[Any]) -> None:
    """Refuse bounds that stand for "none". An agent explores the whole range that they give."""
    if isinstance(space, Box) and (space.high / 2 - space.low / 2 > WIDEST / 2).any():
        raise UserError(
            f"The action bounds {space.low.min():g} to {space.high.max():g} are too far apart "
            "to be real ones, and an agent explores all that lies between them.\n"
            "Give the action space the range in which good actions lie."
        )


def action_spec(space: Space[Any]) -> ActionSpec:
    """Return the object for an action space. Raise `UserError` if no agent takes that kind."""
    if isinstance(space, Discrete):
        return ListedActions(space) if isinstance(space, Listed) else DiscreteActions(space)
    if isinstance(space, Box) and space.is_bounded() and space.low.size:
        return BoxActions(space) if space.dtype.kind == "f" else MultiDiscreteActions(space)
    if isinstance(space, MultiDiscrete | MultiBinary) and 0 not in space.shape:
        return MultiDiscreteActions(space)
    raise UserError(
        f"No agent can act in {space}.\n"
        "Wrap the game so that it takes Discrete, MultiDiscrete, MultiBinary or a bounded Box."
    )
