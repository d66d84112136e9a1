"""What the rest of rlcli knows of a game."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

Env = gymnasium.Env[np.ndarray, int]


class GameName(NamedTuple):
    """`scopes` names the tables of a preset that apply, from the widest to the narrowest."""

    name: str
    scopes: tuple[str, ...]


class Steps(NamedTuple):
    """One step of each environment. `metrics` are those of its episode so far.

    `cut` ends the bootstrap, as a lost life may, though the episode goes on.
    """

    observation: Shaped[np.ndarray, "env stack *frame"]
    reward: Float[np.ndarray, "env"]
    terminated: Bool[np.ndarray, "env"]
    truncated: Bool[np.ndarray, "env"]
    cut: Bool[np.ndarray, "env"]
    metrics: Mapping[str, Float[np.ndarray, "env"]]


class Envs(Protocol):
    """Environments that step together and never reset themselves. Callers own what they get."""

    def reset(
        self, which: Bool[np.ndarray, "env"], seeds: Sequence[int] | None = None
    ) -> Shaped[np.ndarray, "env stack *frame"]:
        """Start new episodes in `which`, with a seed for each of those; observe them all."""

    def step(self, actions: Int[np.ndarray, "env"]) -> Steps: ...

    def close(self) -> None: ...


class Game(Protocol):
    name: str
    args: Mapping[str, Any]  # every game argument, defaults included
    protocol: str  # the same in a sentence
    observation_space: gymnasium.spaces.Box[Any]
    action_names: tuple[str, ...]
    metric_names: tuple[str, ...]
    steps_per_second: float
    max_steps: int

    def make_envs(self, count: int) -> Envs: ...

    def make_env(self, render_mode: str | None = None) -> Env:
        """One Gymnasium environment, whose `info` holds the metrics of the episode so far."""
