"""Goal games, as Gymnasium-Robotics defines them."""

from typing import Any, NamedTuple, Protocol

from gymnasium import Space
from gymnasium.spaces import Dict
from jaxtyping import Array, Float

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"


class Goals(Protocol):
    """A game's rules for any goal. A goal is looked for at most `horizon` steps ahead."""

    horizon: int
    declares_endings: bool  # whether it has `compute_terminated`

    @property
    def no_info(self) -> Any:
        """A pytree of scalars, which stands in a replay for an `info` that is not known."""

    def outcome(
        self, achieved: Array, desired: Array, info: Any
    ) -> tuple[Float[Array, "batch time"], Float[Array, "batch time"]]:
        """Return each step's reward and its miss, or NaN where they need an unknown `info`.

        The miss is 0 at the goal. Elsewhere it is 1 if the game `declares_endings`, and else how
        far the reward is from the one at the goal. The arguments may be traced.
        """


class GoalSteps(NamedTuple):
    """What hindsight needs to know of real steps.

    `miss` is for the real goal. It is infinite where the reward is the same for every goal, and NaN
    where it is not known. `computed` is the reward that was `paid`, unless the rule gives another.
    """

    info: Any
    miss: Float[Array, "time env"]
    paid: Float[Array, "time env"]
    computed: Float[Array, "time env"]


def has_goals(space: Space[Any]) -> bool:
    return isinstance(space, Dict) and {ACHIEVED, DESIRED} <= space.spaces.keys()
