"""A saved policy and the episodes that `test` or `display` is to play with it."""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from rlcli.errors import UserError
from rlcli.runs import checkpoints, folder
from rlcli.settings.play import PlaySettings
from rlcli.training.episodes import Episode
from rlcli.training.evaluation import Evaluator, Moment, play
from rlcli.training.policy import Policy, restore
from rlcli.training.seeds import Stream


class Scene(NamedTuple):
    """A moment of episode `number`, counted from 1, with the picture that it led to."""

    number: int
    moment: Moment
    picture: np.ndarray


class Trial(NamedTuple):
    folder: Path
    checkpoint: checkpoints.Checkpoint
    policy: Policy
    seeds: list[int]
    max_steps: int

    @classmethod
    def open(cls, path: Path | None, settings: PlaySettings) -> Self:
        """With no path, take the newest run."""
        found = checkpoints.locate(path or folder.newest())
        checkpoint = checkpoints.load(found)
        if settings.greedy is False:
            raise UserError(
                f"{checkpoint.settings.agent} has values, not probabilities, so it cannot --sample."
                "\nUse --epsilon to give it a share of random actions."
            )
        epsilon = 0.0 if settings.greedy and settings.epsilon is None else settings.epsilon
        policy = restore(checkpoint, settings.game_args, epsilon)
        cap = policy.game.max_steps
        seeds = Stream.TEST.seeds(settings.seed, settings.episodes)
        return cls(found, checkpoint, policy, seeds, min(settings.max_steps or cap, cap))

    def episodes(self) -> Generator[Episode]:
        """Play on all cores, unseen."""
        with closing(Evaluator(self.policy.game)) as evaluator:
            yield from evaluator.episodes(self.policy, self.seeds, self.max_steps)

    def scenes(self) -> Generator[Scene]:
        """Play the same episodes one after another, with pictures."""
        with closing(self.policy.make_env("rgb_array")) as env:
            for number, seed in enumerate(self.seeds, 1):
                for moment in play(self.policy, env, seed, self.max_steps):
                    yield Scene(number, moment, np.asarray(env.render()))
