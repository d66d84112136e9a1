"""An episode of a JAX game under way, as pure functions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from rlcli.games.compiled.interface import JaxGame


class EpisodeState(NamedTuple):
    """An episode under way. `frames` is its stack; the flags and the reward are the last step's."""

    state: Any
    frames: Any
    key: PRNGKeyArray
    reward: Float[Array, ""]
    score: Float[Array, ""]
    length: Int[Array, ""]
    terminated: Bool[Array, ""]
    truncated: Bool[Array, ""]


def reset_episode(game: JaxGame, key: PRNGKeyArray) -> EpisodeState:
    key, reset_key = jax.random.split(key)
    state = jax.tree.map(jnp.asarray, game.reset(reset_key))
    frames = jax.tree.map(lambda x: jnp.stack([jnp.asarray(x)] * game.stack), game.observe(state))
    zero, no = jnp.zeros(()), jnp.zeros((), bool)
    return EpisodeState(state, frames, key, zero, zero, jnp.zeros((), jnp.int32), no, no)


def step_episode(
    game: JaxGame, episode: EpisodeState, action: Array, max_steps: int | None
) -> EpisodeState:
    key, step_key = jax.random.split(episode.key)
    state, reward, terminated = game.step(episode.state, action, step_key)
    reward, terminated = jnp.asarray(reward, jnp.float32), jnp.asarray(terminated, bool)
    length = episode.length + 1

    def push(frames: Array, frame: Array) -> Array:
        return jnp.concatenate([frames[1:], jnp.asarray(frame, frames.dtype)[None]])

    return EpisodeState(
        state=jax.tree.map(_same_type, state, episode.state),
        frames=jax.tree.map(push, episode.frames, game.observe(state)),
        key=key,
        reward=reward,
        score=episode.score + reward,
        length=length,
        terminated=terminated,
        truncated=~terminated & (max_steps is not None and length >= max_steps),
    )


def where(which: Bool[Array, "env"], these: Any, others: Any) -> Any:
    """Choose between two pytrees for each environment."""
    return jax.tree.map(lambda a, b: jax.vmap(jnp.where)(which, a, b), these, others)


def _same_type(new: ArrayLike, old: Array) -> Array:
    """Return an array of the state in the type that it had: a compiled loop needs that."""
    new = jnp.asarray(new)
    if new.shape != old.shape:
        raise TypeError(f"step() gives {new.shape} in the state, where reset() gave {old.shape}")
    if new.dtype == old.dtype:
        return new
    if not np.can_cast(new.dtype, old.dtype, "same_kind"):
        raise TypeError(f"step() gives {new.dtype} in the state, where reset() gave {old.dtype}")
    return new.astype(old.dtype)
