"""The protocol of a batch of environments that is stepped in JAX."""

from functools import partial
from pkgutil import resolve_name
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from rlcli.games.jax_game import EpisodeState, JaxEnv, JaxGame, reset_episode, step_episode
from rlcli.games.registration import MODULES
from rlcli.spaces.multi_discrete import by_part
from rlcli.spaces.observations import Leaf, map_parts, stored_type
from rlcli.spaces.spec import EnvSpec, Observation


class CompiledEnvs(NamedTuple):
    """A `JaxGame` as pure functions of a batch of episodes, in an agent's terms.

    A port is our version of a game that Gymnasium has in Python. Only training plays a port.
    """

    rules: JaxGame
    spec: EnvSpec
    max_steps: Any  # a number, which may be traced, or None
    is_port: bool = False

    def reset(self, keys: PRNGKeyArray) -> EpisodeState:
        return jax.vmap(partial(reset_episode, self.rules))(keys)

    def step(self, episodes: EpisodeState, actions: Array) -> EpisodeState:
        def one(episode: EpisodeState, action: Array) -> EpisodeState:
            sent = self.spec.actions.to_env(action)
            return step_episode(self.rules, episode, sent, self.max_steps)

        return jax.vmap(one)(episodes, actions)

    def observation(self, episodes: EpisodeState) -> Observation:
        def as_array(leaf: Leaf, frames: Array) -> Array:
            return _from_zero(leaf, frames).astype(stored_type(leaf))

        observation = map_parts(as_array, self.spec.observation_space, episodes.frames)
        if not self.spec.masked:
            return observation
        mask, ignored = self._mask(episodes)
        return self.spec.with_mask(observation, mask | ignored[:, None])

    def is_sound(self, episodes: EpisodeState) -> Bool[Array, "env"]:
        """Return whether observations are finite, fit their spaces, and leave an action."""

        def fits(leaf: Leaf, frames: Array) -> Array:
            x = _from_zero(leaf, frames)
            stored = x.astype(stored_type(leaf))
            is_held = jnp.isfinite(stored) if stored.dtype == jnp.float32 else stored == x
            if isinstance(leaf, Discrete | MultiDiscrete):
                choices = leaf.n if isinstance(leaf, Discrete) else leaf.nvec
                is_held &= (x >= 0) & (x < np.broadcast_to(choices, x.shape))
            return is_held.reshape(len(x), -1).all(axis=1)

        checks = jax.tree.leaves(map_parts(fits, self.spec.observation_space, episodes.frames))
        if self.spec.masked:
            checks.append(episodes.terminated | episodes.truncated | ~self._mask(episodes)[1])
        return jnp.array(checks).all(axis=0)

    def metrics(self, episodes: EpisodeState) -> list[Float[Array, "env"]]:
        def one(state: Any) -> list[Array]:
            return [jnp.asarray(x, jnp.float32) for x in self.rules.metrics(state).values()]

        return jax.vmap(one)(episodes.state)

    def _mask(self, episodes: EpisodeState) -> tuple[Array, Array]:
        """Return the masks, and whether each leaves no action, as one may at an ending."""
        if self.spec.observes_mask:
            mask = self.spec.observed_mask(episodes.frames).astype(bool)
        else:
            mask = jax.vmap(lambda x: jnp.asarray(self.rules.action_mask(x), bool))(episodes.state)
        return mask, ~by_part(mask, self.spec.actions.choices, False).any(axis=-1).all(axis=-1)


def _from_zero(leaf: Leaf, frames: Array) -> Array:
    is_category = isinstance(leaf, Discrete | MultiDiscrete)
    return frames - np.broadcast_to(leaf.start, frames.shape) if is_category else frames  # type: ignore[union-attr]


def make_env(title: str, **args: Any) -> JaxEnv:
    """Make a built-in game for Gymnasium. Minari's data sets store this function's name."""
    return resolve_name(f"rlcli.games.built_in.{MODULES[title]}:{title}").as_env(**args)
