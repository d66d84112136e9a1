"""Playing one environment at random, to see what a game gives."""

from contextlib import closing
from time import perf_counter
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from gymnasium import Space

from rlcli import rl
from rlcli.games.game import Game
from rlcli.rollout.episodes import Episode
from rlcli.rollout.host import Collected, HostLoop
from rlcli.spaces.masks import random_allowed_on_host, without_mask
from rlcli.spaces.observations import ObservationPart, observed_spaces

CHUNK = 10  # steps between two looks at the clock


class RandomPlay:
    """One environment, whose actions are drawn from those that its mask allows."""

    def __init__(self, game: Game) -> None:
        self.actions, self.envs = game.spec.actions, game.make_test_envs(1, seed=0)
        self.loop = HostLoop(self.envs, game.spec, rows=1)

    def begin(self, seed: int) -> Self:
        self.chance = np.random.default_rng(seed)
        self.loop.reset(self.loop.all, [seed])
        return self

    def collect(self, steps: int) -> Collected:
        return self.loop.collect(self._decide, steps)

    def close(self) -> None:
        self.envs.close()

    def _decide(self, observation: rl.Observation, *_: Any) -> Any:
        action = random_allowed_on_host(self.actions, self.chance, rl.mask_of(observation))
        return rl.Decision(action, np.zeros(1), np.zeros(1))  # type: ignore[arg-type]


def random_steps(game: Game, seed: int, steps: int) -> Collected:
    with closing(RandomPlay(game)) as play:
        return play.begin(seed).collect(steps)


def first_ending(game: Game, *, steps: int, most_steps: int, seconds: float) -> Episode | None:
    """Return a random episode, if it ends, and play a step past that.

    It has `steps` however long they take, and more, up to `most_steps`, within the `seconds`.
    """
    with closing(RandomPlay(game)) as play:
        deadline = perf_counter() + seconds
        play.begin(seed=0)
        for step in range(0, most_steps, CHUNK):
            if step >= steps and perf_counter() > deadline:
                break
            if episodes := play.collect(CHUNK).episodes:
                play.collect(1)
                return episodes[0][1]
    return None


class SeenPart(NamedTuple):
    """A part of the observation. `values` has a flattened row for each step."""

    name: str
    space: Space[Any]
    part: ObservationPart
    values: np.ndarray


class Survey(NamedTuple):
    """Some valid steps of random play, as a flat rollout."""

    steps: rl.Rollout
    parts: list[SeenPart]
    steps_per_second: float

    @classmethod
    def of(cls, game: Game, *, steps: int, seconds: float) -> Self:
        """Play for this many `steps` or `seconds`, whichever are over first."""
        with closing(RandomPlay(game)) as play:
            played = [play.begin(seed=0).collect(1).rollout]  # which may include compiling
            start = perf_counter()
            while len(played) < 2 or (len(played) < steps and perf_counter() - start < seconds):
                played.append(play.collect(1).rollout)
            speed = (len(played) - 1) / (perf_counter() - start)
        flat = jax.tree.map(lambda *rows: np.concatenate(rows)[:, 0], *played)
        flat = flat if flat.valid is None else rl.take(flat, flat.valid)
        columns = jax.tree.leaves(without_mask(flat.next_observation))
        named = observed_spaces(game.observation_space).items()
        parts = [
            SeenPart(name, space, part, column[:, -1].reshape(len(column), -1))
            for (name, space), part, column in zip(
                named, jax.tree.leaves(game.spec.parts), columns, strict=True
            )
        ]
        return cls(flat, parts, speed)
