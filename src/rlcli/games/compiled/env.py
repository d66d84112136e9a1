"""A JAX game as a Gymnasium environment."""

from functools import partial
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiDiscrete, Tuple
from gymnasium.vector.utils import batch_space

from rlcli.games.compiled.interface import JaxGame
from rlcli.games.compiled.episode import EpisodeState, advance, begin


class JaxEnv(gymnasium.Env[Any, Any]):
    """`info` holds the game's metrics."""

    def __init__(self, game: JaxGame, render_mode: str | None = None) -> None:
        modes = [] if type(game).render is JaxGame.render else ["rgb_array"]
        if render_mode not in (None, *modes):
            raise ValueError(f"{render_mode!r} is not among the render modes {modes}")
        self.metadata = {"render_modes": modes, "render_fps": game.steps_per_second}
        self.game, self.render_mode = game, render_mode
        space = game.observation_space
        self.observation_space = _stacked(space, game.stack) if game.stack > 1 else space
        self.action_space = game.action_space
        self._begin = jax.jit(lambda seed: self._told(begin(game, jax.random.key(seed))))
        step = partial(advance, game, max_steps=game.max_steps)
        self._advance = jax.jit(lambda playing, action: self._told(step(playing, action)))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._enter(*self._begin(self.np_random.integers(2**32, dtype=np.uint32)))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if isinstance(self.action_space, Discrete) and not self.action_space.contains(action):
            raise ValueError(f"{action!r} is not an action of {self.action_space}")
        observation, info = self._enter(*self._advance(self.playing, np.asarray(action)))
        now = self.playing
        return observation, float(now.reward), bool(now.terminated), bool(now.truncated), info

    def render(self) -> Any:
        return self.game.render(jax.device_get(self.playing.state)) if self.render_mode else None

    def get_action_meanings(self) -> tuple[str, ...]:
        return self.game.action_names

    def _told(self, playing: EpisodeState) -> tuple[EpisodeState, list[Any]]:
        metrics = self.game.metrics(playing.state)
        self.metric_names = tuple(metrics)  # in the game's order, which a compiled dict loses
        return playing, list(metrics.values())

    def _enter(self, playing: EpisodeState, metrics: list[Any]) -> tuple[Any, dict[str, Any]]:
        self.playing, newest = playing, slice(None) if self.game.stack > 1 else 0
        observation = jax.tree.map(lambda frames: np.array(frames)[newest], playing.frames)
        return observation, dict(zip(self.metric_names, map(float, metrics), strict=True))


def _stacked(space: gymnasium.Space[Any], count: int) -> gymnasium.Space[Any]:
    """`batch_space`, but that would turn the categories of a MultiDiscrete into a Box's numbers."""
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
