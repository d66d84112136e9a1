"""What a game in JAX provides. This is public, as `rlcli.JaxGame`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray


class JaxGame(ABC):
    """One environment as pure functions of a state, which is any pytree of arrays.

    rlcli keeps the time limit, the stack of frames and the resets. Game arguments go to `__init__`.
    """

    observation_space: gymnasium.Space[Any]  # of what `observe` gives
    action_space: gymnasium.Space[Any]
    max_steps: int | None = None  # where an episode is truncated
    stack: int = 1  # an agent sees this many observations, the newest last
    action_names: tuple[str, ...] = ()
    steps_per_second: float = 30

    @abstractmethod
    def reset(self, key: PRNGKeyArray) -> Any:
        """Return the state that an episode starts in."""

    @abstractmethod
    def step(
        self, state: Any, action: Array, key: PRNGKeyArray
    ) -> tuple[Any, ArrayLike, ArrayLike]:
        """Return the next state, the reward, and whether the episode has terminated."""

    @abstractmethod
    def observe(self, state: Any) -> Any:
        """Return what the agent sees of a state."""

    def action_mask(self, state: Any) -> ArrayLike | None:
        """Return a flag for each action, true where it is allowed, for `--action-masks`."""
        return None

    def metrics(self, state: Any) -> Mapping[str, ArrayLike]:
        """Return figures of the episode so far, for the logs."""
        return {}

    def render(self, state: Any) -> np.ndarray:
        """Return bytes of [height, width, 3]. It is not compiled: the state holds NumPy arrays."""
        raise NotImplementedError

    @classmethod
    def as_env(cls, render_mode: str | None = None, **args: Any) -> Any:
        """Make the game as a Gymnasium environment. This is the entry point to register."""
        from rlcli.games.compiled.env import JaxEnv

        return JaxEnv(cls(**args), render_mode)
