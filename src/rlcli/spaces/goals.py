"""Goal games, as Gymnasium-Robotics defines them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gymnasium import Space
from gymnasium.spaces import Dict
from jaxtyping import Array

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"


class Goals(NamedTuple):
    """`reward(achieved, desired)` takes goals of [batch, time, ...], and may be traced.

    A goal is looked for at most `horizon` steps ahead.
    """

    reward: Callable[[Array, Array], Array]
    horizon: int


def has_goals(space: Space[Any]) -> bool:
    return isinstance(space, Dict) and {ACHIEVED, DESIRED} <= space.spaces.keys()
