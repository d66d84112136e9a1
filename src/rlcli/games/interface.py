"""What the rest of rlcli knows of a game."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np
from jaxtyping import Bool, Float, Shaped

from rlcli.games.compiled.adapter import Compiled

Env = gymnasium.Env[Any, Any]
Observation = Any  # an array of [stack, *frame], or nested dicts of them; a batch has [env] first


class GameName(NamedTuple):
    """Presets have tables for a `family` and for a `title`, which Pong and ALE/Pong-v5 share."""

    name: str
    family: str
    title: str


class Steps(NamedTuple):
    """One step of each environment. `metrics` are those of its episode so far, or NaN.

    `cut` ends the bootstrap, as a lost life may, though the episode goes on.
    """

    observation: Observation
    reward: Float[np.ndarray, "env"]
    terminated: Bool[np.ndarray, "env"]
    truncated: Bool[np.ndarray, "env"]
    cut: Bool[np.ndarray, "env"]
    metrics: Mapping[str, Float[np.ndarray, "env"]]


class Envs(Protocol):
    """Environments that step together and never reset themselves. Callers own what they get."""

    def reset(
        self, which: Bool[np.ndarray, "env"], seeds: Sequence[int] | None = None
    ) -> Observation:
        """Start new episodes in `which`, with a seed for each of those; observe them all."""

    def step(self, actions: Shaped[np.ndarray, "env *action"]) -> Steps:
        """An action is an index from 0, or numbers whose range is -1..1."""

    def close(self) -> None: ...


class SavableEnvs(Envs, Protocol):
    def snapshot(self) -> dict[str, Any]:
        """What `restore` needs, as JSON."""

    def restore(self, saved: Mapping[str, Any]) -> Observation | None:
        """Bring fresh environments to where those were. None says that they did not get there."""


class Game(Protocol):
    name: str
    args: Mapping[str, Any]  # every game argument, defaults included
    observation_space: gymnasium.Space[Any]
    stack: int  # frames along the first axis of that space's parts, or 0 if they are not stacked
    action_space: gymnasium.Space[Any]
    action_names: tuple[str, ...]
    metric_names: tuple[str, ...]
    watched: tuple[str, ...]  # keys of `info` that `display` shows at each step
    steps_per_second: float
    max_steps: int | None  # its own time limit
    renders: bool
    compiled: Compiled | None  # its version in JAX
    thread_safe: bool  # whether its environments may run in threads, side by side

    @property
    def protocol(self) -> str:
        """The game arguments in a sentence."""

    def observe(self, observation: Any) -> Observation:
        """What `make_env` gave, as an agent takes it."""

    def make_envs(self, count: int, workers: int) -> SavableEnvs: ...

    def make_env(self, render_mode: str | None = None) -> Env:
        """One Gymnasium environment, whose `info` holds the metrics of the episode so far."""
