"""Episodes as a Minari data set, for offline learning and imitation."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

import minari
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict, Text, Tuple
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_dataset import parse_dataset_id
from minari.storage import get_dataset_path

from rlcli import __version__, plugins
from rlcli.errors import UserError, file_access
from rlcli.evaluation.episodes import Episode
from rlcli.evaluation.evaluation import Evaluation
from rlcli.evaluation.host import Moment
from rlcli.games.game import Game
from rlcli.games.gym import GymGame
from rlcli.games.registry import Registration
from rlcli.runs.durable import remove
from rlcli.spaces.observations import LEAVES, named_spaces


def dataset_folder(name: str) -> Path:
    """Return where Minari would keep a new data set. Raise `UserError` if it cannot."""
    try:
        parse_dataset_id(name)
    except (TypeError, ValueError):
        raise UserError(
            f"{name!r} is no name for a Minari data set.\n"
            "Give letters, digits, - and _ with a version, as in pong/expert-v0."
        ) from None
    with file_access("use Minari's folder of data sets"):
        if (folder := get_dataset_path(name)).exists():
            raise UserError(f"The data set {name} exists, in {folder}.\nGive it a new version.")
    return folder


def record(evaluation: Evaluation, name: str, on_episode: Callable[[], object]) -> list[Episode]:
    """Play the episodes into a new data set, with one in memory at a time. Return them."""
    game, saved, folder = evaluation.policy.game, evaluation.saved, dataset_folder(name)
    for part, space in named_spaces(game.observation_space):
        if not isinstance(space, (*LEAVES, Text)):
            raise UserError(f"Minari cannot store {part}, which is a {type(space).__name__}.")
    episodes: list[Episode] = []
    agent, step = plugins.short(saved.settings.agent), saved.checkpoint.step
    protocol = game.protocol.replace(game.name, plugins.short(game.name))
    try:
        with file_access(f"write {folder}"), closing(evaluation.moments()) as moments:
            with warnings.catch_warnings(action="ignore"):  # of an author, a licence and the like
                dataset = minari.create_dataset_from_buffers(
                    name,
                    buffer=[],
                    env=_registration(game),
                    observation_space=game.observation_space,
                    action_space=game.action_space,
                    algorithm_name=f"{agent} of rlcli {__version__}, step {step}",
                    description=f"{plugins.short(game.name)}: {protocol}; {evaluation.policy.mode}",
                    jpeg_encoding=False,
                )
            for _, group in groupby(moments, attrgetter("number")):
                steps = list(group)
                episodes.append(steps[-1].episode)
                dataset.update_dataset_from_buffer([_buffer(evaluation, steps)])
                on_episode()
    except BaseException:
        remove(folder)
        raise
    return episodes


def _registration(game: Game) -> Registration | None:
    """Return what makes the game for `recover_environment`, if Gymnasium alone can make it."""
    if isinstance(game, GymGame) and game.is_registered and not game.wrappers:
        with suppress(TypeError, ValueError):  # it holds a class, where Minari needs its name
            made = replace(game.registration, kwargs={**game.registration.kwargs, **game.make_args})
            made.to_json()
            return made
    return None


def _buffer(evaluation: Evaluation, steps: Sequence[Moment]) -> EpisodeBuffer:
    spec, last = evaluation.policy.spec, steps[-1]
    observations = [*(step.observation for step in steps), last.next_observation]
    actions = [spec.actions.to_env(step.decision.action) for step in steps]
    goes_on = [False] * (len(steps) - 1)
    return EpisodeBuffer(
        seed=evaluation.seeds[last.number - 1],
        observations=_stacked(spec.observation_space, observations),
        actions=_stacked(spec.action_space, actions),
        rewards=[step.reward for step in steps],
        terminations=[*goes_on, not last.episode.truncated],
        truncations=[*goes_on, last.episode.truncated],
    )


def _stacked(space: Space[Any], values: Sequence[Any]) -> Any:
    match space:
        case Dict():
            return {key: _stacked(part, [x[key] for x in values]) for key, part in space.items()}
        case Tuple():
            return tuple(_stacked(part, [x[n] for x in values]) for n, part in enumerate(space))
    return list(values) if isinstance(space, Text) else np.array(values, space.dtype)
