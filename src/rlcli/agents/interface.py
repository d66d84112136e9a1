"""What the training loop knows of an agent, and what an agent knows of a game."""

from typing import Any, NamedTuple, Protocol

from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, ScalarLike, Shaped

State = Any  # one pytree of all that an agent knows
Weights = Any  # the part of it that acting needs
Memory = Any  # what a policy carries from one step of an episode to the next


class Task(NamedTuple):
    """An observation is a stack of frames, oldest first; an episode's first frame fills it."""

    observation_shape: tuple[int, ...]
    observation_dtype: str
    actions: int


class Rollout(NamedTuple):
    """Consecutive steps of several environments.

    `terminated` says that no value follows the step, and `ended` that the environment was reset
    after it. A time-out is ended alone; a lost life is terminated alone. `next_observation` is
    what the step led to, even at an ending.
    """

    observation: Shaped[Array, "time env stack *frame"]
    action: Int[Array, "time env"]
    reward: Float[Array, "time env"]
    terminated: Bool[Array, "time env"]
    ended: Bool[Array, "time env"]
    next_observation: Shaped[Array, "time env stack *frame"]


class Decision(NamedTuple):
    """`scores` holds each action's value or probability, and `value` the state's."""

    action: Int[Array, ""]
    scores: Float[Array, "actions"]
    value: Float[Array, ""]
    memory: Memory


class Learned(NamedTuple):
    """The number of updates that a rollout led to, and the sum of their losses."""

    updates: Int[Array, ""]
    loss: Float[Array, ""]


class Agent(Protocol):
    """Three pure functions, `init`, `act` and `learn`, and views of the state that they share."""

    def init(self, key: PRNGKeyArray) -> State: ...

    def act(
        self,
        weights: Weights,
        memory: Memory,
        observation: Shaped[Array, "stack *frame"],
        key: PRNGKeyArray,
        epsilon: ScalarLike,
    ) -> Decision: ...

    def learn(self, state: State, rollout: Rollout) -> tuple[State, Learned]: ...

    def blank_memory(self) -> Memory:
        """The memory that an episode starts with."""

    def epsilon(self, step: int) -> float:
        """The share of random actions in training."""

    def actor(self, state: State) -> Weights:
        """The weights that gather experience."""

    def policy(self, state: State) -> Weights:
        """The weights that are validated and saved."""
