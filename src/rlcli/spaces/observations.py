"""From the observations of a Gymnasium space to the plain arrays that an agent takes."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from rlcli.errors import UserError
from rlcli.settings.network import Images

Leaf = Box[Any] | Discrete[Any] | MultiDiscrete[Any] | MultiBinary
KeyPath = tuple[Any, ...]
LEAVES = Box, Discrete, MultiDiscrete, MultiBinary
SMALLEST_GREY_IMAGE, BRIGHTEST = 8, 65_535  # a table that is narrower, or higher, is a vector
SMALLEST_UNBOUNDED_IMAGE = 32


@dataclass(frozen=True)
class ObservationPart:
    """One array of an observation, without its axis of stacked frames.

    Its values are divided by `full_scale`. Each entry of a `category` counts from 0, up to its
    number of `choices`. An image that `is_board` has its channels last, however many they are.
    """

    kind: Literal["image", "vector", "category"]
    shape: tuple[int, ...]
    dtype: str
    full_scale: float = 1
    choices: tuple[int, ...] = ()
    is_board: bool = False

    @classmethod
    def of(cls, leaf: Leaf, *, stacked: bool, images: Images = "all") -> Self:
        """Describe a space. If it is `stacked`, its first axis runs over frames."""
        dtype, whole = np.dtype(stored_type(leaf)).name, leaf.shape or ()
        shape = whole[stacked:]
        if isinstance(leaf, Discrete | MultiDiscrete):
            choices = np.ravel(leaf.n if isinstance(leaf, Discrete) else leaf.nvec)
            return cls("category", shape, dtype, 1, tuple(choices[: math.prod(shape)].tolist()))
        highest = float(leaf.high.max()) if isinstance(leaf, Box) else 1
        is_image = len(whole) > 2 or (len(shape) == 2 and min(shape) >= SMALLEST_GREY_IMAGE)
        is_image &= highest <= BRIGHTEST or (len(shape) > 2 and images in ("all", "boards"))
        is_image &= images != "none"
        full_scale = highest if (is_image or dtype == "uint8") and 1 < highest <= BRIGHTEST else 1
        is_board = images == "boards" and _is_board(shape)
        return cls("image" if is_image else "vector", shape, dtype, full_scale, is_board=is_board)


def map_parts(function: Callable[..., Any], space: Space[Any], *values: Any) -> Any:
    """Call `function(leaf, *parts)` on every leaf of a space, and nest the results in dicts.

    Keys become text, which sorts, so neither their order nor their type can matter. A part that no
    network can take, such as text, is left out.
    """
    if isinstance(space, LEAVES):
        return function(space, *values)
    if not (parts := {key: part for key, part in _parts_of(space).items() if is_observable(part)}):
        raise UserError(
            f"No agent can observe {space}.\nWrap the game so that it gives Box, Discrete, "
            "MultiDiscrete or MultiBinary, alone or in a Dict or Tuple."
        )
    values = tuple(_by_text(x if isinstance(space, Dict) else dict(enumerate(x))) for x in values)
    return {key: map_parts(function, parts[key], *(x[key] for x in values)) for key in parts}


def is_observable(space: Space[Any]) -> bool:
    """Return whether a network can take any part of a space."""
    return isinstance(space, LEAVES) or any(map(is_observable, _parts_of(space).values()))


def inner_spaces(space: Space[Any], path: KeyPath = ()) -> Iterator[tuple[KeyPath, Space[Any]]]:
    """Yield each innermost space with the keys that lead to it, in the order of JAX's leaves."""
    if not isinstance(space, Dict | Tuple):
        yield path, space
        return
    keys: Any = space.keys() if isinstance(space, Dict) else range(len(space))
    for key in sorted(keys, key=str):
        yield from inner_spaces(space[key], (*path, key))


def part_name(path: KeyPath) -> str:
    return ".".join(map(str, ("observation", *path)))


def named_spaces(space: Space[Any]) -> Iterator[tuple[str, Space[Any]]]:
    """Yield each innermost space with its name, such as `observation.image`."""
    return ((part_name(path), part) for path, part in inner_spaces(space))


def observed_spaces(space: Space[Any]) -> dict[str, Space[Any]]:
    """Return those of the `named_spaces` that a network can take."""
    return {name: part for name, part in named_spaces(space) if is_observable(part)}


def flattening_order(space: Space[Any], path: KeyPath = ()) -> Iterator[tuple[str, Any]]:
    """Yield the `observed_spaces` in the order in which Gymnasium flattens them."""
    if isinstance(space, LEAVES):
        yield part_name(path), space
    for key, part in _parts_of(space).items():
        yield from flattening_order(part, (*path, key))


def usual_images(space: Space[Any]) -> Images:
    """Return the setting `images` for a game. A small array with no bounds is a table of numbers.

    A large one is more likely a picture under a wrapper that standardises it.
    """
    for _, leaf in named_spaces(space):
        is_unbounded = isinstance(leaf, Box) and leaf.high.max(initial=0) > BRIGHTEST
        sides = sorted(leaf.shape or ())
        if is_unbounded and len(sides) > 2 and sides[-2] < SMALLEST_UNBOUNDED_IMAGE:
            return "bounded"
    is_board = any(_is_board(leaf.shape or ()) for _, leaf in named_spaces(space))
    return "boards" if is_board else "all"


def stored_type(leaf: Leaf) -> type[np.generic]:
    """Return the type in which rollouts and the replay hold this part."""
    if isinstance(leaf, Discrete | MultiDiscrete):
        return np.int32
    return (
        np.uint8 if leaf.dtype in (np.uint8, bool) or isinstance(leaf, MultiBinary) else np.float32
    )


def as_arrays(space: Space[Any], observation: Any, *, batched: bool = False) -> Any:
    """Copy each part, with categories counted from 0. Raise `UserError` if one does not fit."""
    try:
        return map_parts(lambda leaf, x: as_array(leaf, x, batched=batched), space, observation)
    except UserError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise misfit(space, error) from error


def as_array(leaf: Leaf, value: Any, *, batched: bool = False) -> np.ndarray:
    """Do as `as_arrays` does, for one part."""
    try:
        return _converted(leaf, value, batched)
    except UserError:
        raise
    except (OverflowError, TypeError, ValueError) as error:
        raise misfit(leaf, error) from error


def misfit(space: Space[Any], error: Exception) -> UserError:
    return UserError(f"An observation does not fit the space {space}: {error!r}.")


def _is_board(shape: tuple[int, ...]) -> bool:
    """Return whether it is a square with more planes than rows, as chess's (8, 8, 119) is."""
    return len(shape) == 3 and 1 < shape[0] == shape[1] < shape[2]


def _parts_of(space: Space[Any]) -> dict[str, Space[Any]]:
    if isinstance(space, Dict):
        return _by_text(space.spaces)
    return _by_text(dict(enumerate(space.spaces))) if isinstance(space, Tuple) else {}


def _by_text(mapping: Any) -> dict[str, Any]:
    return {str(key): mapping[key] for key in mapping}


def _check_held(leaf: Leaf, array: np.ndarray) -> None:
    """Raise `UserError` if a cast to the space's type would do more than round a float."""
    dtype = np.dtype(bool if isinstance(leaf, MultiBinary) else leaf.dtype)
    if array.dtype == dtype:
        return
    if array.dtype.kind not in "biufO":
        raise TypeError(f"{array.dtype} holds no real numbers")
    with np.errstate(over="ignore", invalid="ignore"):
        cast = array.astype(dtype)
    lost = np.isinf(cast) & (cast != array) if dtype.kind == "f" else cast != array
    if lost.any():
        raise UserError(
            f"The observation has {array[lost][0]}, which its space {leaf} cannot hold.\n"
            "Give the space another dtype."
        )


def _converted(leaf: Leaf, value: Any, batched: bool) -> np.ndarray:
    array = np.array(value)
    is_usual = array.dtype == leaf.dtype == np.float32 and array.shape[batched:] == leaf.shape
    if is_usual and array.ndim >= batched and math.isfinite(np.vdot(array, array)):
        return array
    kind = stored_type(leaf)
    if array.ndim < batched or array.shape[batched:] != leaf.shape:
        raise UserError(
            f"{'Each observation of a batch' if batched else 'An observation'} must be "
            f"{leaf.dtype} of shape {leaf.shape}, as its space says, "
            f"not {array.dtype} of shape {array.shape[batched:]}."
        )
    _check_held(leaf, array)
    if isinstance(leaf, Discrete | MultiDiscrete):
        array = array - leaf.start
        if ((array < 0) | (array >= (leaf.n if isinstance(leaf, Discrete) else leaf.nvec))).any():
            raise UserError(f"The observation {value} is outside its space {leaf}.")
    with np.errstate(over="ignore"):
        array = array.astype(kind, copy=False)
    if kind is np.float32 and not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(array))[0].tolist()
        raise UserError(f"The observation is not finite: {array[*index]} at {index} of {leaf}.")
    return array
