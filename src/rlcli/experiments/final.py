"""A run's final score: its last policy, on the fresh episodes that `rlcli test` plays."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import platformdirs

from rlcli.games.atari import Atari
from rlcli.runs import checkpoints, folder
from rlcli.runs.format import write_whole
from rlcli.settings.play import PlaySettings
from rlcli.training.trial import Trial


class Final(NamedTuple):
    score: float
    step: int
    protocol: str
    manner: str
    threshold: float | None  # the score at which Gymnasium counts the game as solved


def final_of(run: Path, play: PlaySettings) -> Final:
    trial = Trial.open(run / folder.CHECKPOINTS / checkpoints.LAST, play)
    game = trial.policy.game
    return Final(
        score=_remembered(trial) if isinstance(game, Atari) else _played(trial),
        step=trial.checkpoint.step,
        protocol=game.protocol,
        manner=str(trial.policy.manner),
        threshold=getattr(getattr(game, "spec", None), "reward_threshold", None),
    )


def _played(trial: Trial) -> float:
    return fmean(episode.score for episode in trial.episodes())


def _remembered(trial: Trial) -> float:
    """Atari is slow to play and, unlike a game of the user's, is fixed by the versions."""
    checkpoint = trial.checkpoint
    facts = checkpoints.digest(checkpoint.arrays), checkpoint.settings, trial.seeds, trial.max_steps
    name = hashlib.sha256(repr((facts, folder.versions())).encode()).hexdigest()
    path = platformdirs.user_cache_path("rlcli-scores") / name
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    score = _played(trial)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, json.dumps(score))
    return score
