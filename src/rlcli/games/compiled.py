"""A JAX game in an agent's terms: the compiled counterpart of `games/gym_envs.py`."""

from pkgutil import resolve_name
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete
from jaxtyping import Array, Bool, PRNGKeyArray

from rlcli.games.jax_game import EpisodeState, JaxEnv, JaxGame, reset_episode, step_episode
from rlcli.games.registration import MODULES
from rlcli.spaces.masks import mask_of, without_mask
from rlcli.spaces.multi_discrete import by_part
from rlcli.spaces.observations import Leaf, map_parts, stored_type
from rlcli.spaces.spec import EnvSpec, Observation


class CompiledGame(NamedTuple):
    """A JAX game, with the spaces and the time limit of the Gymnasium environment it stands for.

    A twin is our version of a game that Gymnasium has in Python. Only training plays a twin.
    """

    rules: JaxGame
    spec: EnvSpec
    max_steps: Any  # a number, which may be traced, or None
    is_twin: bool = False

    def reset(self, key: PRNGKeyArray) -> EpisodeState:
        return reset_episode(self.rules, key)

    def step(self, episode: EpisodeState, action: Array) -> EpisodeState:
        return step_episode(self.rules, episode, self.spec.actions.to_env(action), self.max_steps)

    def observation(self, episode: EpisodeState) -> Observation:
        def as_array(leaf: Leaf, frames: Array) -> Array:
            if isinstance(leaf, Discrete | MultiDiscrete):
                frames = frames - np.broadcast_to(leaf.start, frames.shape)
            return frames.astype(stored_type(leaf))

        observation = map_parts(as_array, self.spec.observation_space, episode.frames)
        if not self.spec.masked:
            return observation
        mask, choices = (
            jnp.asarray(self.rules.action_mask(episode.state), bool),
            self.spec.actions.choices,
        )
        ignored = (episode.terminated | episode.truncated) & ~_leaves_an_action(mask, choices)
        return self.spec.with_mask(observation, mask | ignored)

    def fits(self, observation: Observation) -> Bool[Array, ""]:
        """Return whether observations are finite and within their spaces, and leave an action."""

        def part_fits(part: Any, x: Array) -> Array:
            if part.kind != "category":
                return jnp.isfinite(x).all()
            choices = np.broadcast_to(np.reshape(part.choices, part.shape), x.shape)
            return ((x >= 0) & (x < choices)).all()

        checks = jax.tree.leaves(
            jax.tree.map(part_fits, self.spec.parts, without_mask(observation))
        )
        if (mask := mask_of(observation)) is not None:
            checks.append(_leaves_an_action(mask, self.spec.actions.choices))
        return jnp.array(checks).all()

    def metrics(self, episode: EpisodeState) -> list[Array]:
        return [jnp.asarray(x, jnp.float32) for x in self.rules.metrics(episode.state).values()]


def _leaves_an_action(mask: Bool[Array, "*batch actions"], choices: tuple[int, ...]) -> Array:
    return by_part(mask, choices, False).any(axis=-1).all()


def make_env(title: str, **args: Any) -> JaxEnv:
    """Make a built-in game for Gymnasium. Minari's data sets store this function's name."""
    return resolve_name(f"rlcli.games.built_in.{MODULES[title]}:{title}").as_env(**args)
