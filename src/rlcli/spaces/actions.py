"""A class for each kind of action space, which owns its sampling, bounds and offsets."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete
from jaxtyping import Array, Float, Int, PRNGKeyArray

from rlcli.errors import UserError


class DiscreteActions:
    """An agent picks an index below `size`, and the game gets it plus the space's `start`."""

    description, continuous = "Discrete actions", False

    def __init__(self, space: Discrete[Any]) -> None:
        self.size, self.start = int(space.n), int(space.start)

    def names(self) -> tuple[str, ...]:
        return tuple(str(self.start + index) for index in range(self.size))

    def zeros(self, *batch: int) -> Int[Array, "*batch"]:
        return jnp.zeros(batch, jnp.int32)

    def sample(self, key: PRNGKeyArray) -> Int[Array, ""]:
        """Draw one action uniformly."""
        return jax.random.randint(key, (), 0, self.size)

    def to_env(self, action: Any) -> Any:
        """Return what the game is sent for an action, or for a batch of them."""
        action = action + self.start
        return int(action) if isinstance(action, np.integer) else action

    def to_each_env(self, actions: np.ndarray) -> list[int]:
        """Return what each of a batch of environments is sent."""
        return self.to_env(actions).tolist()

    def counts(self, actions: Any) -> Any:
        """Return how often each action occurs."""
        if isinstance(actions, jax.Array):
            return jnp.bincount(actions.ravel(), length=self.size)
        return np.bincount(actions.ravel(), minlength=self.size)


class BoxActions:
    """An agent gives `size` numbers, which are clipped to -1..1 and stretched over the bounds."""

    description, continuous = "a bounded Box of actions", True

    def __init__(self, space: Box[Any]) -> None:
        self.space, self.size = space, math.prod(space.shape)

    def names(self) -> tuple[str, ...]:
        return tuple(f"action[{index}]" for index in range(self.size))

    def zeros(self, *batch: int) -> Float[Array, "*batch size"]:
        return jnp.zeros((*batch, self.size))

    def sample(self, key: PRNGKeyArray) -> Float[Array, "size"]:
        """Draw one action uniformly."""
        return jax.random.uniform(key, (self.size,), minval=-1, maxval=1)

    def to_env(self, action: Any) -> Any:
        """Return what the game is sent for an action, or for a batch of them."""
        xp: Any = jnp if isinstance(action, jax.Array) else np
        low, high = self.space.low, self.space.high
        share = (xp.clip(action, -1, 1).reshape((*action.shape[:-1], *low.shape)) + 1) / 2
        action = xp.clip((1 - share) * low + share * high, low, high)
        return np.asarray(action, self.space.dtype) if xp is np else action

    def to_each_env(self, actions: np.ndarray) -> list[np.ndarray]:
        """Return what each of a batch of environments is sent."""
        return list(map(np.array, self.to_env(actions)))

    def counts(self, actions: Any) -> Any:
        """Return zeros: continuous actions are not counted."""
        return np.zeros(self.size, np.int32)


ActionSpec = DiscreteActions | BoxActions


def action_spec(space: Space[Any]) -> ActionSpec:
    """Return the object for an action space. Raise `UserError` if no agent takes that kind."""
    if isinstance(space, Discrete):
        return DiscreteActions(space)
    if isinstance(space, Box) and space.dtype.kind == "f" and space.is_bounded():
        return BoxActions(space)
    raise UserError(
        f"No agent can act in {space}.\n"
        "Wrap the game so that it takes Discrete actions, or a bounded Box of floats."
    )
