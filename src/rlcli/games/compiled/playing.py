"""An episode of a JAX game under way, as pure functions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from rlcli.games.compiled.interface import JaxGame


class Playing(NamedTuple):
    """`frames` is the stack of observations. The flags and the reward are the last step's."""

    state: Any
    frames: Any
    key: PRNGKeyArray
    reward: Float[Array, ""]
    score: Float[Array, ""]
    length: Int[Array, ""]
    terminated: Bool[Array, ""]
    truncated: Bool[Array, ""]


def begin(game: JaxGame, key: PRNGKeyArray) -> Playing:
    key, reset_key = jax.random.split(key)
    state = jax.tree.map(jnp.asarray, game.reset(reset_key))
    frames = jax.tree.map(lambda x: jnp.stack([jnp.asarray(x)] * game.stack), game.observe(state))
    zero, no = jnp.zeros(()), jnp.zeros((), bool)
    return Playing(state, frames, key, zero, zero, jnp.zeros((), jnp.int32), no, no)


def advance(game: JaxGame, playing: Playing, action: Array, max_steps: int | None) -> Playing:
    key, step_key = jax.random.split(playing.key)
    state, reward, terminated = game.step(playing.state, action, step_key)
    reward, terminated = jnp.asarray(reward, jnp.float32), jnp.asarray(terminated, bool)
    length = playing.length + 1

    def push(frames: Array, frame: Array) -> Array:
        return jnp.concatenate([frames[1:], jnp.asarray(frame, frames.dtype)[None]])

    return Playing(
        # A compiled loop needs each array to keep its type, where a game may start one as 0.
        state=jax.tree.map(
            lambda new, old: jnp.asarray(new).astype(old.dtype), state, playing.state
        ),
        frames=jax.tree.map(push, playing.frames, game.observe(state)),
        key=key,
        reward=reward,
        score=playing.score + reward,
        length=length,
        terminated=terminated,
        truncated=~terminated & (max_steps is not None and length >= max_steps),
    )
