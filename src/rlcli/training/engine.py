"""What the loop drives: something that plays and learns, for one seed or several together."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from rlcli.evaluation.episodes import Episode
from rlcli.rl.agent import Agent, Decision, Memory, Observation, Weights
from rlcli.runs.states import Snapshot


class Played(NamedTuple):
    """Some rollouts of one seed. All but the episodes, each with its last step, are sums."""

    episodes: list[tuple[int, Episode]]
    value: float
    actions: Float[np.ndarray, "actions"]  # how often each discrete one was taken


class Report(NamedTuple):
    """The policy after all that was played, with the run's updates and the sum of their losses."""

    policy: Weights
    updates: int
    loss: float


class Engine(Protocol):
    step: int

    def advance(self, until: int) -> Sequence[Played]:
        """Play one rollout or more, but none after the one that reaches `until`."""

    def report(self) -> Sequence[Report]: ...

    def snapshot(self) -> Snapshot:
        """All that it knows. The arrays are its own, and last until it next advances."""

    def restore(self, saved: Snapshot) -> bool:
        """Whether it is now exactly as it was."""

    def close(self) -> None: ...


def decide_all(
    agent: Agent,
    weights: Weights,
    memory: Memory,
    observation: Observation,
    key: PRNGKeyArray,
    step: Int[Array, ""],
) -> Decision:
    """A decision of training in each environment. The run has one `key` for them all."""
    epsilon, envs = agent.epsilon(step), len(jax.tree.leaves(observation)[0])

    def decide(memory: Memory, observation: Observation, env: Array) -> Decision:
        own_key = jax.random.fold_in(key, step + env)
        return agent.act(
            weights, memory, observation, own_key, 0 if epsilon is None else epsilon, True
        )

    return jax.vmap(decide)(memory, observation, jnp.arange(envs))
