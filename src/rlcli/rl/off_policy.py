"""Storing to a replay and drawing from it, with or without hindsight."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray, ScalarLike

from rlcli.rl.agent import Rollout, State
from rlcli.rl.normalisers import Normaliser
from rlcli.rl.offline import Log, half_from_log
from rlcli.rl.replay import Replay, Transitions
from rlcli.rl.returns import n_step_return
from rlcli.rl.updates import track_observations, track_rewards
from rlcli.rl.weights import Variables, Weights
from rlcli.spaces.goals import ACHIEVED, DESIRED
from rlcli.spaces.masks import Masked, without_mask
from rlcli.spaces.spec import Observation

RELABELLED_SHARE = 0.8


class ReplayState(NamedTuple):
    """The state of an agent with a target network and a replay."""

    weights: Weights
    target: Variables
    optimiser_state: optax.OptState
    replay: Replay
    key: PRNGKeyArray

    @property
    def target_weights(self) -> Weights:
        return self.weights._replace(variables=self.target)


def store(state: State, rollout: Rollout, *, gamma: ScalarLike, priority: ArrayLike = 1.0) -> State:
    """Add a rollout to a state's `replay`, and to the statistics of its normaliser.

    Observations are stored raw, so that old ones do not go stale as the statistics move.
    """
    state = track_rewards(track_observations(state, rollout), rollout, gamma)
    clipped = rollout._replace(reward=state.weights.normaliser.clip(rollout.reward))
    return state._replace(replay=state.replay.add(clipped, priority))


def draw(
    state: State,
    key: PRNGKeyArray,
    size: int,
    *,
    n_step: int,
    gamma: ScalarLike,
    hindsight: bool,
    log: Log | None = None,
) -> Transitions:
    """Draw n-step transitions uniformly from a state's `replay`, with their rewards scaled.

    Given a `log`, half of them come from that.
    """
    replay, normaliser = state.replay, state.weights.normaliser
    index_key, goal_key = jax.random.split(key)
    index = replay.sample_uniform(index_key, size)
    drawn = replay.read(index, stack=normaliser.spec.stack, n_step=n_step, gamma=gamma)
    if hindsight:
        drawn = relabel(drawn, replay, index, goal_key, normaliser, n_step=n_step, gamma=gamma)
    if log:
        window: Any = {"stack": normaliser.spec.stack, "n_step": n_step, "gamma": gamma}
        drawn = half_from_log(drawn, log.draw(jax.random.fold_in(key, 2), size // 2, **window))
    return drawn._replace(reward=drawn.reward / normaliser.reward_unit)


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
    """Give four in five transitions a goal that their episode achieved later.

    This is hindsight replay (Andrychowicz et al. 2017), with the paper's strategy `future`.
    Their rewards and terminations become those for that goal. `drawn` is what `replay.read` gave
    for `index`, with the same `n_step`, `gamma` and `cut_to`.
    """
    goals, record, slots = normaliser.spec.goals, replay.goals, replay.played.shape[1]
    assert goals and record
    env, slot = jnp.divmod(index[:, None], slots)
    ahead = (slot + jnp.arange(max(goals.horizon, n_step) + 1)[None]) % slots
    # An unplayed slot ends the episode or the ring, so nothing older lies before the first one.
    played = replay.played[env, ahead].at[:, -1].set(False)
    steps_left = played.argmin(axis=1, keepdims=True)

    for_share, for_goal = jax.random.uniform(key, (2, len(index), 1))
    later = 1 + (for_goal * steps_left).astype(jnp.int32)
    achieved = without_mask(replay.frame)[ACHIEVED]
    goal = achieved[env, (slot + later) % slots]

    # The game's rules are shown only real steps: past its episode, a window repeats the last one.
    window = (slot + jnp.minimum(jnp.arange(n_step)[None], steps_left - 1)) % slots
    reached = achieved[env, (window + 1) % slots]
    info = jax.tree.map(lambda kept: kept[env, window], record.info)
    rewards, miss = goals.outcome(reached, jnp.broadcast_to(goal, reached.shape), info)
    real_miss = record.miss[env, window]
    ends_at_goal = record.ends(miss) & ~jnp.isinf(real_miss)
    ends_anyway = replay.terminal[env, window] & ~record.ends(real_miss)
    wanted = jnp.arange(n_step)[None] < (n_step if cut_to is None else cut_to)
    reward, discount, length = jax.vmap(partial(n_step_return, gamma=gamma))(
        reward=normaliser.clip(rewards),
        terminal=ends_at_goal | ends_anyway,
        played=played[:, :n_step] & wanted,
    )
    stacked = jax.vmap(partial(replay.stacked, stack=normaliser.spec.stack))

    def with_goal(seen: Observation) -> Observation:
        if isinstance(seen, Masked):
            return seen._replace(observation=with_goal(seen.observation))
        return seen | {DESIRED: jnp.broadcast_to(goal, seen[DESIRED].shape)}

    relabelled = drawn._replace(
        observation=with_goal(drawn.observation),
        reward=reward,
        discount=discount,
        next_observation=with_goal(stacked(env[:, 0], slot[:, 0] + length)),
    )
    chosen = (for_share[:, 0] < RELABELLED_SHARE) & ~jnp.isnan(rewards).any(axis=1)
    return jax.tree.map(partial(jax.vmap(jnp.where), chosen), relabelled, drawn)


def updates_due(step: ScalarLike, *, warmup: ScalarLike, period: ScalarLike) -> Int[Array, ""]:
    """Return how many updates belong to a run of `step` steps: one a period, after the warm-up."""
    return jnp.maximum(jnp.subtract(step, warmup), 0) // period
