"""A run's final score: its last policy, on the fresh episodes that `rlcli test` plays."""

from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from rlcli.evaluation.evaluation import Evaluation
from rlcli.evaluation.settings import PlaySettings
from rlcli.runs import checkpoints, folder
from rlcli.runs.parts import Parts


class FinalScore(NamedTuple):
    score: float
    step: int
    protocol: str
    mode: str
    threshold: float | None  # the score at which the game counts as solved


def last_checkpoint(run: Path) -> Path:
    return run / folder.CHECKPOINTS / checkpoints.LAST


def final_score(
    run: Path, play: PlaySettings, given: Parts, on_episode: Callable[[], object]
) -> FinalScore:
    """Play the run's last policy."""
    evaluation = Evaluation.open(last_checkpoint(run), play, given)
    policy, game, step = evaluation.policy, evaluation.policy.game, evaluation.saved.checkpoint.step
    score = fmean(episode.score for episode in evaluation.episodes(on_episode))
    return FinalScore(score, step, game.protocol, str(policy.mode), game.reward_threshold)
