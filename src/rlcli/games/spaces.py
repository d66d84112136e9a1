"""Between Gymnasium's spaces and the plain arrays of an agent."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from rlcli.errors import UserError

Leaf = Box[Any] | Discrete[Any] | MultiDiscrete[Any] | MultiBinary


def map_parts(function: Callable[..., Any], space: Space[Any], *values: Any) -> Any:
    """Call `function(leaf, *parts)` all through a space, and nest the results as it is nested.

    Keys become text, which sorts, so neither their order nor their type can matter.
    """
    match space:
        case Box() | Discrete() | MultiDiscrete() | MultiBinary():
            return function(space, *values)
        case Dict() | Tuple() if len(space):
            keys: Any = space.keys() if isinstance(space, Dict) else range(len(space))
            return {
                str(key): map_parts(function, space[key], *(value[key] for value in values))
                for key in keys
            }
    raise UserError(
        f"No agent can observe {space}.\nWrap the game so that it gives Box, Discrete, "
        "MultiDiscrete or MultiBinary, alone or in a Dict or Tuple."
    )


def stored_type(leaf: Leaf) -> type[np.generic]:
    if isinstance(leaf, Discrete | MultiDiscrete):
        return np.int32
    return (
        np.uint8 if leaf.dtype in (np.uint8, bool) or isinstance(leaf, MultiBinary) else np.float32
    )


def as_arrays(space: Space[Any], observation: Any) -> Any:
    """A copy of each part, with categories counted from 0. What does not fit is refused."""
    try:
        return map_parts(_as_array, space, observation)
    except UserError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise UserError(f"An observation does not fit the space {space}: {error!r}.") from error


def _as_array(leaf: Leaf, value: Any) -> np.ndarray:
    array, kind = np.asarray(value), stored_type(leaf)
    is_whole = kind is np.float32 or array.dtype.kind != "f" or not (array % 1).any()
    if array.shape != leaf.shape or not is_whole:
        raise UserError(
            f"An observation must be {leaf.dtype} of shape {leaf.shape}, as its space says, "
            f"not {array.dtype} of shape {array.shape}."
        )
    if isinstance(leaf, Discrete | MultiDiscrete):
        array = array - leaf.start
        if ((array < 0) | (array >= (leaf.n if isinstance(leaf, Discrete) else leaf.nvec))).any():
            raise UserError(f"The observation {value} is outside its space {leaf}.")
    with np.errstate(over="ignore"):
        array = array.astype(kind)
    if kind is np.float32 and not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(array))[0].tolist()
        raise UserError(f"The observation is not finite: {array[*index]} at {index} of {leaf}.")
    return array


def is_continuous(space: Space[Any]) -> bool:
    """Whether actions are a bounded Box, and not Discrete. Any other space is refused."""
    if isinstance(space, Box) and space.dtype.kind == "f" and space.is_bounded():
        return True
    if isinstance(space, Discrete):
        return False
    raise UserError(
        f"No agent can act in {space}.\nWrap the game so that it takes Discrete actions, for "
        "every agent, or a bounded Box of floats, for ppo and a2c."
    )


def as_action(space: Space[Any], choice: np.ndarray) -> Any:
    """What the game is sent for an index from 0, or for numbers whose range is -1..1."""
    if isinstance(space, Discrete):
        return int(choice) + int(space.start)
    assert isinstance(space, Box)
    share = (np.clip(choice, -1, 1).reshape(space.shape) + 1) / 2
    action = (1 - share) * space.low + share * space.high
    return np.asarray(np.clip(action, space.low, space.high), space.dtype)
