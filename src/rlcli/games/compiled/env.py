"""A JAX game as a Gymnasium environment."""

from functools import partial
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiDiscrete, Tuple
from gymnasium.vector.utils import batch_space

from rlcli.games.compiled.episode import EpisodeState, reset_episode, step_episode
from rlcli.games.compiled.interface import JaxGame


class JaxEnv(gymnasium.Env[Any, Any]):
    """A JAX game, stepped from Python. `info` holds the game's metrics and any mask."""

    def __init__(self, game: JaxGame, render_mode: str | None = None) -> None:
        modes = [] if type(game).render is JaxGame.render else ["rgb_array"]
        if render_mode not in (None, *modes):
            raise ValueError(f"{render_mode!r} is not among the render modes {modes}")
        self.metadata = {"render_modes": modes, "render_fps": game.steps_per_second}
        self.game, self.render_mode = game, render_mode
        space = game.observation_space
        self.observation_space = _stacked(space, game.stack) if game.stack > 1 else space
        self.action_space = game.action_space
        self.stacked_frames = game.stack if game.stack > 1 else 0
        self._reset = jax.jit(
            lambda seed: self._with_metrics(reset_episode(game, jax.random.key(seed)))
        )
        step = partial(step_episode, game, max_steps=game.max_steps)
        self._step = jax.jit(lambda episode, action: self._with_metrics(step(episode, action)))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._enter(*self._reset(key_seed(self.np_random)))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if isinstance(self.action_space, Discrete) and not self.action_space.contains(action):
            raise ValueError(f"{action!r} is not an action of {self.action_space}")
        observation, info = self._enter(*self._step(self.episode, np.asarray(action)))
        now = self.episode
        return observation, float(now.reward), bool(now.terminated), bool(now.truncated), info

    def render(self) -> Any:
        return self.game.render(jax.device_get(self.episode.state)) if self.render_mode else None

    def get_action_meanings(self) -> tuple[str, ...]:
        return self.game.action_names

    def _with_metrics(self, episode: EpisodeState) -> tuple[EpisodeState, list[Any], Any]:
        metrics = self.game.metrics(episode.state)
        self.metric_names = tuple(metrics)  # in the game's order, which a compiled dict loses
        return episode, list(metrics.values()), self.game.action_mask(episode.state)

    def _enter(
        self, episode: EpisodeState, metrics: list[Any], mask: Any
    ) -> tuple[Any, dict[str, Any]]:
        self.episode, newest = episode, slice(None) if self.game.stack > 1 else 0
        observation = jax.tree.map(lambda frames: np.array(frames)[newest], episode.frames)
        info: dict[str, Any] = dict(zip(self.metric_names, map(float, metrics), strict=True))
        return observation, info if mask is None else info | {
            "action_mask": np.array(mask, np.int8)
        }


def key_seed(generator: np.random.Generator) -> np.uint32:
    """Draw the seed of an episode's JAX key from its environment's generator."""
    return generator.integers(2**32, dtype=np.uint32)


def _stacked(space: gymnasium.Space[Any], count: int) -> gymnasium.Space[Any]:
    """Stack a space. `batch_space` would turn a MultiDiscrete's categories into a Box's numbers."""
    match space:
        case Dict():
            return Dict({key: _stacked(part, count) for key, part in space.items()})
        case Tuple():
            return Tuple(_stacked(part, count) for part in space)
        case MultiDiscrete():
            return MultiDiscrete(
                np.stack([space.nvec] * count), start=np.stack([space.start] * count)
            )
    return batch_space(space, count)
