"""A saved policy and the episodes that `test` or `display` is to play with it."""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from rlcli.errors import UserError
from rlcli.runs import checkpoints, folder
from rlcli.settings.actor_critic import ActorCriticSettings
from rlcli.settings.common import Settings
from rlcli.evaluation.settings import PlaySettings
from rlcli.evaluation.episodes import Episode
from rlcli.evaluation.evaluator import ENDLESS_STEPS, Evaluator, Moment, play
from rlcli.evaluation.policy import EvalMode, Policy, restore
from rlcli.evaluation.seeds import Stream


class Scene(NamedTuple):
    """A moment of episode `number`, counted from 1, with the picture that it led to, if any."""

    number: int
    moment: Moment
    picture: np.ndarray | None


class Evaluation(NamedTuple):
    folder: Path
    checkpoint: checkpoints.Checkpoint
    policy: Policy
    seeds: list[int]
    max_steps: int

    @classmethod
    def open(cls, path: Path | None, settings: PlaySettings) -> Self:
        """With no path, take the newest run."""
        found, checkpoint = checkpoints.find(path or folder.newest())
        policy = restore(
            found, checkpoint, settings.game_args, _manner(checkpoint.settings, settings)
        )
        cap = min(filter(None, (settings.max_steps, policy.game.max_steps)), default=ENDLESS_STEPS)
        seeds = Stream.TEST.seeds(settings.seed, settings.episodes)
        return cls(found, checkpoint, policy, seeds, cap)

    def episodes(self) -> Generator[Episode]:
        """Play on all cores, unseen."""
        with closing(Evaluator(self.policy.game)) as evaluator:
            yield from evaluator.episodes(self.policy, self.seeds, self.max_steps)

    def scenes(self) -> Generator[Scene]:
        """Play the same episodes one after another, with pictures."""
        renders = self.policy.game.renders
        with closing(self.policy.make_env("rgb_array" if renders else None)) as env:
            for number, seed in enumerate(self.seeds, 1):
                for moment in play(self.policy, env, seed, self.max_steps):
                    yield Scene(
                        number, moment, np.array(env.render(), np.uint8) if renders else None
                    )


def _manner(trained: Settings, asked: PlaySettings) -> EvalMode:
    if asked.greedy is False and not isinstance(trained, ActorCriticSettings):
        raise UserError(
            f"{trained.agent} has values, not probabilities, so it cannot --sample.\n"
            "Use --epsilon to give it a share of random actions."
        )
    manner = EvalMode.of(trained) if asked.greedy is None else EvalMode(sample=not asked.greedy)
    return manner if asked.epsilon is None else manner._replace(epsilon=asked.epsilon)
