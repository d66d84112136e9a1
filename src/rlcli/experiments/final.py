"""A run's final score: its last policy, on the fresh episodes that `rlcli test` plays."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import platformdirs

from rlcli.evaluation.evaluation import Evaluation
from rlcli.evaluation.settings import PlaySettings
from rlcli.games.atari import Atari
from rlcli.runs import checkpoints, folder
from rlcli.runs.format import write_whole


class Final(NamedTuple):
    score: float
    step: int
    protocol: str
    manner: str
    threshold: float | None  # the score at which Gymnasium counts the game as solved


def final_of(run: Path, play: PlaySettings) -> Final:
    evaluation = Evaluation.open(run / folder.CHECKPOINTS / checkpoints.LAST, play)
    game = evaluation.policy.game
    return Final(
        score=_remembered(evaluation) if isinstance(game, Atari) else _played(evaluation),
        step=evaluation.checkpoint.step,
        protocol=game.protocol,
        manner=str(evaluation.policy.manner),
        threshold=getattr(getattr(game, "spec", None), "reward_threshold", None),
    )


def _played(evaluation: Evaluation) -> float:
    return fmean(episode.score for episode in evaluation.episodes())


def _remembered(evaluation: Evaluation) -> float:
    """Atari is slow to play and, unlike a game of the user's, is fixed by the versions."""
    checkpoint = evaluation.checkpoint
    facts = (
        checkpoints.digest(checkpoint.arrays),
        checkpoint.settings,
        evaluation.seeds,
        evaluation.max_steps,
    )
    name = hashlib.sha256(repr((facts, folder.versions())).encode()).hexdigest()
    path = platformdirs.user_cache_path("rlcli-scores") / name
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    score = _played(evaluation)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, json.dumps(score))
    return score
