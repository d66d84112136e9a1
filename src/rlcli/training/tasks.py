"""A game's spaces, in the terms that an agent is built from."""

import jax
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from rlcli.agents.task import Part, Task
from rlcli.games.interface import Game
from rlcli.games.spaces import Leaf, is_continuous, map_parts, stored_type

SMALLEST_GREY_IMAGE = 8  # a table with a shorter side is a vector


def task_of(game: Game) -> Task:
    space = game.observation_space
    return Task(
        parts=map_parts(lambda leaf: _part(leaf, leaf.shape[game.stacked :]), space),
        stack=space.shape[0] if game.stacked and space.shape else 1,
        actions=len(game.action_names),
        continuous=is_continuous(game.action_space),
    )


def traits(task: Task) -> list[str]:
    """The tables of a preset that suit these spaces."""
    has_image = any(part.kind == "image" for part in jax.tree.leaves(task.parts))
    return ["images"] * has_image + ["continuous"] * task.continuous


def _part(leaf: Leaf, shape: tuple[int, ...]) -> Part:
    dtype = np.dtype(stored_type(leaf)).name
    if isinstance(leaf, Discrete | MultiDiscrete):
        choices = leaf.n if isinstance(leaf, Discrete) else leaf.nvec
        return Part("category", shape, dtype, choices=tuple(np.ravel(choices).tolist()))
    is_image = len(shape) > 2 or (len(shape) == 2 and min(shape) >= SMALLEST_GREY_IMAGE)
    highest = float(leaf.high.max()) if isinstance(leaf, Box) else 1
    full_scale = highest if (is_image or dtype == "uint8") and 1 < highest <= 65_535 else 1
    return Part("image" if is_image else "vector", shape, dtype, full_scale)
