"""A game's spaces, in the terms that an agent is built from."""

import math

import jax
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from rlcli.rl.specs import Part, Task
from rlcli.games.interface import Game
from rlcli.games.spaces import Leaf, is_continuous, map_parts, stored_type

SMALLEST_GREY_IMAGE, BRIGHTEST = 8, 65_535  # a table that is narrower, or higher, is a vector


def spec_of(game: Game) -> Task:
    space = game.observation_space
    return Task(
        parts=map_parts(lambda leaf: _part(leaf, stacked=game.stack > 0), space),
        stack=game.stack or 1,
        actions=len(game.action_names),
        continuous=is_continuous(game.action_space),
    )


def traits(task: Task) -> list[str]:
    """The tables of a preset that suit these spaces."""
    has_image = any(part.kind == "image" for part in jax.tree.leaves(task.parts))
    return ["images"] * has_image + ["continuous"] * task.continuous


def _part(leaf: Leaf, *, stacked: bool) -> Part:
    dtype, whole = np.dtype(stored_type(leaf)).name, leaf.shape or ()
    shape = whole[stacked:]
    if isinstance(leaf, Discrete | MultiDiscrete):
        choices = leaf.n if isinstance(leaf, Discrete) else leaf.nvec
        return Part(
            "category", shape, dtype, choices=tuple(np.ravel(choices)[: math.prod(shape)].tolist())
        )
    highest = float(leaf.high.max()) if isinstance(leaf, Box) else 1
    is_image = len(whole) > 2 or (len(shape) == 2 and min(shape) >= SMALLEST_GREY_IMAGE)
    is_image &= highest <= BRIGHTEST or len(shape) > 2
    full_scale = highest if (is_image or dtype == "uint8") and 1 < highest <= BRIGHTEST else 1
    return Part("image" if is_image else "vector", shape, dtype, full_scale)
