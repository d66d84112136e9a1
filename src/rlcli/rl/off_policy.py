"""What agents that learn from a replay have in common."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray, ScalarLike

from rlcli.rl.agent import Rollout, State
from rlcli.rl.hindsight import relabel
from rlcli.rl.replay import Replay, Transitions
from rlcli.rl.weights import Variables, Weights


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
    normaliser = state.weights.normaliser.update_observations(rollout.observation)
    normaliser = normaliser.update_rewards(rollout.reward, rollout.done, gamma)
    return state._replace(
        weights=state.weights._replace(normaliser=normaliser),
        replay=state.replay.add(rollout._replace(reward=normaliser.clip(rollout.reward)), priority),
    )


def draw(
    state: State, key: PRNGKeyArray, size: int, *, n_step: int, gamma: ScalarLike, hindsight: bool
) -> Transitions:
    """Draw n-step transitions uniformly from a state's `replay`, with their rewards scaled."""
    replay, normaliser = state.replay, state.weights.normaliser
    index_key, goal_key = jax.random.split(key)
    index = replay.sample_uniform(index_key, size)
    drawn = replay.read(index, stack=normaliser.spec.stack, n_step=n_step, gamma=gamma)
    if hindsight:
        drawn = relabel(drawn, replay, index, goal_key, normaliser, n_step=n_step, gamma=gamma)
    return drawn._replace(reward=drawn.reward / normaliser.reward_unit)


def updates_due(step: ScalarLike, *, warmup: ScalarLike, period: ScalarLike) -> Int[Array, ""]:
    """Return how many updates belong to a run of `step` steps: one a period, after the warm-up."""
    return jnp.maximum(jnp.subtract(step, warmup), 0) // period
