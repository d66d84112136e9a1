"""Changes to a preset that would not work on this game, or in a run this short.

Each returns settings. None of them takes the place of one that the user gave.
"""

from collections.abc import Iterator
from typing import Any

import jax

from rlcli.games.adapters.gym import GymGame
from rlcli.games.game import Game
from rlcli.rollout.random_play import Survey
from rlcli.settings.common import Settings

STEPS, SECONDS = 100, 0.5  # of random play
USUAL_IMAGE, USUAL_VECTOR = (0.01, 100), (0.001, 1_000)  # how far a network's inputs may spread
FEWEST_ROLLOUTS, SHORTEST_ROLLOUT = 50, 64
FEW_STEPS = 10_000  # too few to share among many environments
FEWEST_EPOCHS, FEWEST_VALIDATION_EPISODES = 12, 2
Changes = Iterator[tuple[str, Any]]


def for_units(settings: Settings, game: Game) -> Changes:
    """Bring numbers that are very large or very small near to 1."""
    is_unit_free = settings.normalise_input and not settings.input_floor
    kinds = {"image"} if is_unit_free else {"image", "vector"}
    if not any(x.kind in kinds and x.dtype == "float32" for x in jax.tree.leaves(game.spec.parts)):
        return
    for _, _, part, values in Survey.of(game, steps=STEPS, seconds=SECONDS).parts:
        if part.dtype != "float32" or not values.size:
            continue
        changes = abs(values - values.astype(float).mean(axis=0)).max(axis=0) / part.full_scale
        largest = abs(values).max() / part.full_scale
        if part.kind == "image":
            spread = changes.max() if settings.centre_steps and changes.any() else largest
            if spread and not USUAL_IMAGE[0] <= spread <= USUAL_IMAGE[1]:
                yield "input_gain", float(settings.input_gain / spread)
        elif changes[changes > 0].min(initial=1) < USUAL_VECTOR[0] or largest > USUAL_VECTOR[1]:
            yield from {"normalise_input": True, "input_floor": 0}.items()


def for_length(settings: Settings, game: Game) -> Changes:
    """Leave room to learn in a run of few steps, or of few seconds on a slow game."""
    if settings.is_offline:
        return
    steps, warmup, is_slow = settings.total_steps, settings.steps_before_learning, False
    is_python = isinstance(game, GymGame) and not (game.compiled or game.resets_itself)
    if settings.fit_seconds and settings.max_seconds and is_python:
        speed = Survey.of(game, steps=STEPS, seconds=SECONDS).steps_per_second
        steps = int(speed * max(settings.workers, 1) * settings.max_seconds)
        if (epoch_steps := steps // FEWEST_EPOCHS + 1) < settings.epoch_steps:
            yield "epoch_steps", epoch_steps
            episodes = settings.validation_episodes * epoch_steps // settings.epoch_steps
            fewest = min(FEWEST_VALIDATION_EPISODES, settings.validation_episodes)
            yield "validation_episodes", max(episodes, fewest)
        is_slow = steps < FEW_STEPS
        is_judged = settings.stop_at is not None or settings.best_by
        if (game.max_steps or 0) * FEWEST_VALIDATION_EPISODES > epoch_steps and not is_judged:
            yield "validation_episodes", 0  # it would take longer than the training
        if warmup > steps // 20:
            yield "warmup_steps", steps // 20
    elif warmup >= steps:
        yield "warmup_steps", steps // 10
    if settings.preset == "default" and settings.steps_of_annealing > steps // 2:
        yield "epsilon_steps", steps // 2 + 1
    rollout_steps = max(steps // (FEWEST_ROLLOUTS * settings.envs), SHORTEST_ROLLOUT)
    if is_slow and settings.rollout_size > (size := steps // FEWEST_ROLLOUTS):
        yield "envs", (envs := min(settings.envs, max(settings.workers, 2)))
        yield "rollout_steps", min(settings.rollout_steps, max(size // envs, 8))
    elif settings.preset == "default" and rollout_steps < settings.rollout_steps:
        yield "rollout_steps", rollout_steps // SHORTEST_ROLLOUT * SHORTEST_ROLLOUT
