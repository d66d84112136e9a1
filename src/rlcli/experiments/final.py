"""A run's final score: its last policy, on the fresh episodes that `rlcli test` plays."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import jax

from rlcli.cache import DiskCache
from rlcli.evaluation.evaluation import Evaluation
from rlcli.evaluation.settings import PlaySettings
from rlcli.runs import checkpoints, folder
from rlcli.runs.parts import Parts

# Raise it whenever the same checkpoint and seeds may give other episodes than they did.
CACHE_VERSION = 2
CACHE = DiskCache("rlcli-scores", most_bytes=100_000)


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
    """Play the run's last policy, or read its score from the cache."""
    evaluation = Evaluation.open(last_checkpoint(run), play, given)
    policy, game, key = evaluation.policy, evaluation.policy.game, _cache_key(evaluation)
    if not (kept := key and CACHE.get(key)):
        score = fmean(episode.score for episode in evaluation.episodes(on_episode))
        if key:
            CACHE.put(key, repr(score).encode())
    else:
        score = float(kept)
        for _ in evaluation.seeds:
            on_episode()
    step = evaluation.saved.checkpoint.step
    return FinalScore(score, step, game.protocol, str(policy.mode), game.reward_threshold)


def _cache_key(evaluation: Evaluation) -> str | None:
    """Return the score's key in the cache, or None if it depends on the user's code."""
    saved, game = evaluation.saved, evaluation.policy.game
    if not (game.reproducible and saved.run.kind.is_built_in) or saved.settings.torso:
        return None
    played = saved.settings, game.args, evaluation.policy.mode, evaluation.seeds
    software = CACHE_VERSION, folder.versions(), jax.default_backend()
    key = checkpoints.digest(saved.checkpoint.arrays), played, evaluation.max_steps, software
    return hashlib.sha256(repr(key).encode()).hexdigest()
