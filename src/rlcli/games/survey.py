"""What a little random play shows of a game."""

from collections.abc import Iterable
from contextlib import closing
from itertools import islice
from time import perf_counter
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from gymnasium import Space

from rlcli.errors import UserError
from rlcli.games.game import Game
from rlcli.games.global_random import seeded_globals
from rlcli.games.random_play import RandomStep, random_play
from rlcli.spaces.masks import without_mask
from rlcli.spaces.observations import ObservationPart, is_observable, named_spaces, observed_spaces

COMPARED_STEPS = 20


class SeenPart(NamedTuple):
    """A part of the observation. `values` has a flattened row for each step."""

    name: str
    space: Space[Any]
    part: ObservationPart
    values: np.ndarray


class Survey(NamedTuple):
    steps: list[RandomStep]
    parts: list[SeenPart]
    seconds: float

    @classmethod
    def of(cls, game: Game, *, steps: int, seconds: float) -> Self:
        """Play for this many `steps` or `seconds`, whichever are over first."""
        with seeded_globals(0), closing(game.make_env()) as env:
            play = random_play(env, game.spec, seed=0)
            played, start = [next(play)], perf_counter()  # the first may include compiling
            while len(played) < 2 or (len(played) < steps and perf_counter() - start < seconds):
                played.append(next(play))
            seconds = perf_counter() - start
        named = observed_spaces(game.observation_space).items()
        columns = zip(*(jax.tree.leaves(without_mask(x.observation)) for x in played), strict=True)
        parts = [
            SeenPart(name, space, part, np.array([frames[-1].ravel() for frames in column]))
            for (name, space), part, column in zip(
                named, jax.tree.leaves(game.spec.parts), columns, strict=True
            )
        ]
        return cls(played, parts, seconds)

    @property
    def steps_per_second(self) -> float:
        return (len(self.steps) - 1) / self.seconds


def left_out(game: Game) -> dict[str, Space[Any]]:
    """Return the parts of an observation that no network can take, by name."""
    named = named_spaces(game.observation_space)
    return {name: space for name, space in named if not is_observable(space)}


def second_copy_error(game: Game) -> UserError | None:
    """Return what goes wrong as a second environment is made beside a first, if anything does."""
    with seeded_globals(0), closing(game.make_env()) as first:
        first.reset(seed=0)
        try:
            with closing(game.make_env()) as second:
                second.reset(seed=1)
        except UserError as error:
            return error
    return None


def seed_repeats(game: Game) -> bool:
    """Return whether the same seed and actions give the same steps again."""
    with seeded_globals(0), closing(game.make_env()) as env:
        return _digest(random_play(env, game.spec, 0)) == _digest(random_play(env, game.spec, 0))


def copies_interfere(game: Game) -> bool:
    """Return whether an episode changes when another copy of the game is played beside it."""
    with seeded_globals(0), closing(game.make_env()) as env, closing(game.make_env()) as other:
        alone = _digest(random_play(env, game.spec, 0))
        pairs = zip(random_play(other, game.spec, 1), random_play(env, game.spec, 0), strict=True)
        return _digest(step for _, step in pairs) != alone


def _digest(play: Iterable[RandomStep]) -> list[bytes]:
    return [np.asarray(x).tobytes() for x in jax.tree.leaves(list(islice(play, COMPARED_STEPS)))]
