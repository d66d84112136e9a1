"""What an agent is given, what it gives back, and what rlcli asks of its class."""

from typing import Any, ClassVar, NamedTuple, Protocol

import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, ScalarLike, Shaped

from rlcli.rl.weights import Weights
from rlcli.settings.common import Settings
from rlcli.spaces.actions import ActionSpec
from rlcli.spaces.goals import GoalSteps
from rlcli.spaces.players import Move
from rlcli.spaces.spec import Observation

State = Any  # one pytree of all that an agent knows, with a field `weights`
Carry = Any  # what a recurrent policy hands from one step of an episode to the next
Figures = dict[str, Any]  # named scalars, for progress.csv and TensorBoard


class Rollout(NamedTuple):
    """Consecutive steps of several environments. Each array begins [time, env].

    `terminated` and `truncated` are Gymnasium's, and a reset follows either. `discount` is 1 where
    the next state has a value, and 0 after a termination or a lost life. `next_observation` is what
    the step led to, even at an ending. `reward` is the game's own, and `carry` is what each step
    was decided with. `extras` are those of each step's `Decision`.
    With `--hindsight`, `goals` is what a `Replay` needs for `relabel`.

    `valid` is None if every row is a real step. A row that is not valid is an autoreset's filler:
    it follows a row that is done, is truncated itself, and must be neither learned nor counted.
    """

    observation: Observation
    action: Shaped[Array, "time env *action"]
    reward: Float[Array, "time env"]
    terminated: Bool[Array, "time env"]
    truncated: Bool[Array, "time env"]
    discount: Float[Array, "time env"]
    next_observation: Observation
    carry: Carry = ()
    goals: GoalSteps | None = None
    valid: Bool[Array, "time env"] | None = None
    extras: Any = ()
    moves: Move | None = None  # of several players. An agent is given each one's own transitions
    log: Any = None  # with `--data`, an `rl.Log` to draw from beside the replay

    @property
    def done(self) -> Bool[Array, "time env"]:
        """Whether the environment was reset after the step."""
        return self.terminated | self.truncated

    @property
    def steps(self) -> Int[Array, ""] | int:
        """The number of real steps: the run's `step` moves on by so many."""
        return self.reward.size if self.valid is None else self.valid.sum()


class Decision(NamedTuple):
    """What `act` returns.

    `scores` holds each action's value, probability or mean, for `display`. `value` is the state's,
    in the game's own units. `extras` is any pytree with a row for each observation, which `update`
    finds in its rollout.
    """

    action: Shaped[Array, "batch *action"]
    scores: Float[Array, "batch actions"]
    value: Float[Array, "batch"]
    carry: Carry = ()
    extras: Any = ()


class TrainState(NamedTuple):
    """The state of an agent that needs no more than its weights, its optimiser's and a key."""

    weights: Weights
    optimiser_state: optax.OptState
    key: PRNGKeyArray


class Agent(Protocol):
    """Three pure functions over one state tree. rlcli builds it as `Agent(settings, spec, torso)`.

    `Settings` is its model of settings, and `action_spaces` the kinds that it takes. If it is
    `on_policy`, it learns from each rollout before the next is played; else it may be one behind.
    `docs/own-agent.md` lists the members that it may add.
    """

    Settings: ClassVar[type[Settings]]
    action_spaces: ClassVar[tuple[type[ActionSpec], ...]]
    on_policy: ClassVar[bool]

    def init(self, key: PRNGKeyArray, weights: Weights | None = None) -> State:
        """Return the first state, with fresh weights or with those of `--init-from`."""

    def act(
        self,
        weights: Weights,
        observation: Observation,
        carry: Carry,
        keys: PRNGKeyArray,
        *,
        epsilon: ScalarLike,
        sample: bool,
    ) -> Decision:
        """Choose an action for each of a batch of observations, each with its own key.

        It is random with chance `epsilon`. Else it is the best or, with `sample`, a drawn one.
        """

    def update(self, state: State, rollout: Rollout, step: Int[Array, ""]) -> tuple[State, Figures]:
        """Learn from a rollout, which began after `step` steps of the run.

        The figures are means over its gradient steps, and the figure `updates` is their number.
        """
