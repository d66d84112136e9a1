"""What the training loop knows of an agent."""

from typing import Any, NamedTuple, Protocol

from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, ScalarLike, Shaped

from rlcli.rl.normalisers import Scales

State = Any  # one pytree of all that an agent knows, with the `step` that it has learned up to
Parameters = Any  # a network's
Observation = Any  # a pytree of arrays, as the `Task` describes it
Memory = Any  # what a policy carries from one step of an episode to the next


class Weights(NamedTuple):
    """The part of the state that acting needs."""

    network: Parameters
    scales: Scales


class Rollout(NamedTuple):
    """Consecutive steps of several environments, each array beginning [time, env].

    `terminated` says that no value follows the step, and `ended` that the environment was reset
    after it. A time-out is ended alone; a lost life is terminated alone. `next_observation` is
    what the step led to, even at an ending. `memory` is what each step was decided with.
    """

    observation: Observation
    action: Shaped[Array, "time env *action"]
    reward: Float[Array, "time env"]
    terminated: Bool[Array, "time env"]
    ended: Bool[Array, "time env"]
    next_observation: Observation
    memory: Memory = ()


class Decision(NamedTuple):
    """`scores` holds each action's value, probability or mean, and `value` the state's."""

    action: Shaped[Array, "*action"]
    scores: Float[Array, "actions"]
    value: Float[Array, ""]
    memory: Memory


class Learned(NamedTuple):
    """The number of updates that a rollout led to, and the sum of their losses."""

    updates: Int[Array, ""]
    loss: Float[Array, ""]


class Agent(Protocol):
    """Three pure functions, `init`, `act` and `learn`, and views of the state that they share.

    One that is `on_policy` must learn from a rollout before the next is played.
    """

    on_policy: bool

    def init(self, key: PRNGKeyArray, start: Weights | None = None) -> State: ...

    def act(
        self,
        weights: Weights,
        memory: Memory,
        observation: Observation,
        key: PRNGKeyArray,
        epsilon: ScalarLike,
        sample: bool,
    ) -> Decision:
        """A random action with chance `epsilon`; else the best or, with `sample`, a drawn one."""

    def learn(self, state: State, rollout: Rollout) -> tuple[State, Learned]: ...

    def blank_memory(self) -> Memory:
        """The memory that an episode starts with."""

    def epsilon(self, step: ArrayLike) -> Array | float | None:
        """The share of random actions in training, for an agent that has one."""

    def actor(self, state: State) -> Weights:
        """The weights that gather experience."""

    def policy(self, state: State) -> Weights:
        """The weights that are validated and saved."""
