"""Runs of a game of opponents play each other, and get Elo ratings."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from rlcli.analysis.results import Configuration, LoggedRun
from rlcli.analysis.statistics import CONFIDENCE, Estimate
from rlcli.evaluation.actor import EvalMode
from rlcli.evaluation.evaluation import Evaluation
from rlcli.evaluation.evaluator import Evaluator
from rlcli.evaluation.match import Opponent, tally
from rlcli.evaluation.settings import PlaySettings
from rlcli.runs.parts import Parts

ELO = 400 / np.log(10)  # points for a factor of e in the odds
DRAWS, ITERATIONS = 1_000, 200


class Rating(NamedTuple):
    configuration: Configuration
    run: LoggedRun
    elo: Estimate
    games: dict[str, int]  # its wins, draws and losses


def ratings(
    rivals: Sequence[Configuration],
    play: PlaySettings,
    overrides: Mapping[Path, Parts],
    on_episode: Callable[[], object],
) -> list[Rating]:
    """Play each pair of last policies. They draw their actions, so that their games differ."""
    entrants = [(number, run) for number, each in enumerate(rivals) for run in each.runs]
    opened = [Evaluation.open(x.last_checkpoint, play, overrides[x.folder]) for _, x in entrants]
    counts = np.zeros((len(entrants), len(entrants), 3), int)
    evaluators: dict[tuple[int, int], Evaluator] = {}  # the seeds of a configuration share programs
    with ExitStack() as stack:
        for first, second in combinations(range(len(entrants)), 2):
            ours, theirs = opened[first], opened[second].policy
            if (key := (entrants[first][0], entrants[second][0])) not in evaluators:
                policy, mode = ours.policy, EvalMode.varied(theirs.actor.agent)
                evaluator = Evaluator(
                    policy.actor,
                    EvalMode.varied(policy.actor.agent),
                    policy.game,
                    compiled=True,
                    training_envs=ours.training_envs,
                    opponent=Opponent("", theirs.actor, mode, theirs.weights),
                )
                evaluators[key] = stack.enter_context(closing(evaluator))
            evaluators[key].their_weights = theirs.weights
            episodes = evaluators[key].evaluate(
                ours.policy.weights, ours.seeds, ours.max_steps, on_episode
            )
            counts[first, second] = list(tally(episodes).values())
            counts[second, first] = counts[first, second, ::-1]
    totals = (dict(zip(tally([]), row.tolist(), strict=True)) for row in counts.sum(axis=1))
    found = zip(entrants, elo_ratings(counts), totals, strict=True)
    each = [Rating(rivals[number], run, elo, games) for (number, run), elo, games in found]
    return sorted(each, key=lambda rating: -rating.elo.value)


def elo_ratings(counts: Int[np.ndarray, "run run 3"]) -> list[Estimate]:
    """Return ratings with a mean of 0 from each pair's wins, draws and losses.

    Half a win is added to both, so that a run which never loses has a finite rating. The intervals
    are those of a Bayesian bootstrap over each pair's games.
    """
    games = counts + np.array([0.5, 0, 0.5])
    drawn = np.random.default_rng(0).gamma(games, size=(DRAWS, *games.shape))
    outcomes = np.concatenate([games[None], drawn])
    shares = np.triu((outcomes @ [1, 0.5, 0]) / outcomes.sum(axis=-1), 1)
    played = games.sum(axis=-1) * (1 - np.eye(len(games)))
    points = (shares + np.tril(1 - shares.mT, -1)) * played
    value, *others = ELO * _bradley_terry(points, played)
    low, high = np.quantile(others, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0)
    return [Estimate(*map(float, each)) for each in zip(value, low, high, strict=True)]


def _bradley_terry(
    points: Float[np.ndarray, "draw run run"], played: Float[np.ndarray, "run run"]
) -> Float[np.ndarray, "draw run"]:
    """Return the likeliest log-strengths, by minorisation and maximisation (Hunter 2004)."""
    strength = np.ones(points.shape[:2])
    for _ in range(ITERATIONS):
        pairs = strength[:, :, None] + strength[:, None]
        strength = points.sum(axis=-1) / (played / pairs).sum(axis=-1)
    return np.log(strength) - np.log(strength).mean(axis=1, keepdims=True)
