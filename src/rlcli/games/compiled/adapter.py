"""A JAX game in an agent's terms: the compiled counterpart of `games/spaces.py`."""

from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from jaxtyping import Array, Bool, PRNGKeyArray

from rlcli.games.compiled.interface import JaxGame
from rlcli.games.compiled.episode import EpisodeState, advance, begin
from rlcli.games.spaces import Leaf, map_parts, stored_type


class Compiled(NamedTuple):
    """The space and the time limit are those of the Gymnasium environment that it stands for."""

    rules: JaxGame
    observation_space: gymnasium.Space[Any]
    max_steps: int | None

    def begin(self, key: PRNGKeyArray) -> EpisodeState:
        return begin(self.rules, key)

    def advance(self, playing: EpisodeState, choice: Array) -> EpisodeState:
        space = self.rules.action_space
        if isinstance(space, Box):
            share = (jnp.clip(choice, -1, 1).reshape(space.shape) + 1) / 2
            action = (1 - share) * space.low + share * space.high
        else:
            assert isinstance(space, Discrete)
            action = choice + int(space.start)
        return advance(self.rules, playing, action, self.max_steps)

    def observation(self, playing: EpisodeState) -> Any:
        def as_array(leaf: Leaf, frames: Array) -> Array:
            if isinstance(leaf, Discrete | MultiDiscrete):
                frames = frames - np.broadcast_to(leaf.start, frames.shape)
            return frames.astype(stored_type(leaf))

        return map_parts(as_array, self.observation_space, playing.frames)

    def fits(self, observation: Any) -> Bool[Array, ""]:
        """Whether any batch of what `observation` gives is finite, and among its categories."""

        def part_fits(leaf: Leaf, x: Array) -> Array:
            if not isinstance(leaf, Discrete | MultiDiscrete):
                return jnp.isfinite(x).all()
            choices = np.broadcast_to(leaf.n if isinstance(leaf, Discrete) else leaf.nvec, x.shape)
            return ((x >= 0) & (x < choices)).all()

        parts = map_parts(part_fits, self.observation_space, observation)
        return jnp.array(jax.tree.leaves(parts)).all()

    def metrics(self, playing: EpisodeState) -> list[Array]:
        return [jnp.asarray(x, jnp.float32) for x in self.rules.metrics(playing.state).values()]
