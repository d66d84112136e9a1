"""Hindsight replay (Andrychowicz et al. 2017), with the paper's strategy `future`."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray, ScalarLike

from rlcli.rl.normalisers import Normaliser
from rlcli.rl.replay import Replay, Transitions
from rlcli.rl.returns import n_step_return
from rlcli.spaces.goals import ACHIEVED, DESIRED
from rlcli.spaces.masks import Masked, without_mask
from rlcli.spaces.spec import Observation

RELABELLED_SHARE = 0.8


def relabel(
    drawn: Transitions,
    replay: Replay,
    index: Int[Array, "batch"],
    key: PRNGKeyArray,
    normaliser: Normaliser,
    *,
    n_step: int,
    gamma: ScalarLike,
    cut_to: ScalarLike | None = None,
) -> Transitions:
    """Give four in five transitions a goal that their episode achieved later, and its rewards.

    `drawn` is what `replay.read` gave for `index`, with the same `n_step`, `gamma` and `cut_to`.
    """
    goals, slots = normaliser.spec.goals, replay.played.shape[1]
    assert goals
    env, slot = jnp.divmod(index[:, None], slots)
    ahead = (slot + jnp.arange(max(goals.horizon, n_step) + 1)[None]) % slots
    # An unplayed slot ends the episode or the ring, so nothing older lies before the first one.
    played = replay.played[env, ahead].at[:, -1].set(False)
    steps_left = played.argmin(axis=1, keepdims=True)

    for_share, for_goal = jax.random.uniform(key, (2, len(index), 1))
    later = 1 + (for_goal * steps_left).astype(jnp.int32)
    achieved = without_mask(replay.frame)[ACHIEVED]
    goal = achieved[env, (slot + later) % slots]
    reached = achieved[env, ahead[:, 1 : n_step + 1]]
    rewards = goals.reward(reached, jnp.broadcast_to(goal, reached.shape))
    wanted = jnp.arange(n_step)[None] < (n_step if cut_to is None else cut_to)
    reward, *_ = jax.vmap(partial(n_step_return, gamma=gamma))(
        reward=normaliser.clip(rewards),
        terminal=replay.terminal[env, ahead[:, :n_step]],
        played=played[:, :n_step] & wanted,
    )

    def mostly(new: Array, old: Array) -> Array:
        return jax.vmap(jnp.where)(for_share[:, 0] < RELABELLED_SHARE, new, old)

    def with_goal(seen: Observation) -> Observation:
        if isinstance(seen, Masked):
            return seen._replace(observation=with_goal(seen.observation))
        return seen | {DESIRED: mostly(goal, seen[DESIRED])}

    return drawn._replace(
        observation=with_goal(drawn.observation),
        next_observation=with_goal(drawn.next_observation),
        reward=mostly(reward, drawn.reward),
    )
