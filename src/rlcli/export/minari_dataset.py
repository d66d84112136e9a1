"""Episodes as a Minari data set, for offline learning and imitation."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import groupby, repeat
from operator import attrgetter
from pathlib import Path
from typing import Any

import jax
import minari
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict, Text, Tuple
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_dataset import parse_dataset_id
from minari.dataset.minari_storage import MinariStorage
from minari.namespace import create_namespace, list_local_namespaces, validate_namespace
from minari.storage import get_dataset_path

from rlcli import __version__
from rlcli.errors import UserError, file_access
from rlcli.evaluation.evaluation import Evaluation
from rlcli.evaluation.evaluator import ENDLESS_STEPS
from rlcli.games.adapters.gym import GymGame
from rlcli.games.registry import Registration
from rlcli.rollout.episodes import Episode, Scene
from rlcli.runs.durable import saving
from rlcli.runs.sharing import shareable, shareable_protocol
from rlcli.spaces.observations import LEAVES, named_spaces

BLOCK = 2**15  # bytes, more than HDF5 needs to index an array


def dataset_folder(name: str) -> Path:
    """Return where Minari would keep a new data set. Raise `UserError` if it cannot."""
    try:
        if namespace := parse_dataset_id(name)[0]:
            validate_namespace(namespace)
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
    """Play the episodes into a new data set, with one in memory at a time. Return them.

    Minari finds the data set only once it is whole.
    """
    game, folder = evaluation.policy.game, dataset_folder(name)
    if game.players:
        raise UserError(f"A Minari data set is of one player, and {game.name} has several.")
    for part, space in named_spaces(game.observation_space):
        if not isinstance(space, (*LEAVES, Text)):
            raise UserError(f"Minari cannot store {part}, which is a {type(space).__name__}.")
    episodes: list[Episode] = []
    with saving(folder) as draft, closing(evaluation.scenes(for_screen=False)) as scenes:
        storage = _new_storage(evaluation, name, draft)
        for _, group in groupby(scenes, attrgetter("number")):
            steps = list(group)
            episodes.append(steps[-1].episode)
            _add(storage, _buffer(evaluation, steps))
            on_episode()
        if (namespace := parse_dataset_id(name)[0]) and namespace not in list_local_namespaces():
            create_namespace(namespace)
    return episodes


def _new_storage(evaluation: Evaluation, name: str, folder: Path) -> MinariStorage:
    game, saved = evaluation.policy.game, evaluation.saved
    folder.mkdir()
    spaces = game.observation_space, game.action_space
    storage = MinariStorage.new(
        folder / "data", *spaces, _registration(evaluation), jpeg_encoding=False
    )
    made_by = f" of rlcli {__version__}, step {saved.checkpoint.step}" if saved else ""
    storage.update_metadata(
        {
            "dataset_id": name,
            "minari_version": minari.__version__,
            "algorithm_name": shareable(evaluation.name) + made_by,
            "description": _description(evaluation),
        }
    )
    return storage


def _add(storage: MinariStorage, episode: EpisodeBuffer) -> None:
    """Store an episode. HDF5 crashes on a full disk, so its file is first made to grow by more."""
    parts = jax.tree.leaves((episode.observations, episode.actions), lambda x: isinstance(x, list))
    arrays = [*parts, episode.rewards, episode.terminations, episode.truncations]
    # Twice the bytes, since HDF5 pads its chunks. A text needs 32 bytes beside its own.
    needed = sum(2 * np.asarray(each).nbytes + 32 * len(each) + BLOCK for each in arrays)
    (path,) = storage.data_path.glob("*.hdf5")
    with path.open("ab") as file:
        size = file.tell()
        file.writelines(repeat(bytes(BLOCK), needed // BLOCK))
        file.truncate(size)
    storage.update_episodes([episode])


def _description(evaluation: Evaluation) -> str:
    game = evaluation.policy.game
    protocol = shareable_protocol(game)
    if evaluation.max_steps != game.max_steps:
        protocol = re.sub(r", (at most [\d,]+ steps|no time limit)", "", protocol, count=1)
        protocol += f", at most {evaluation.max_steps:,} steps"
    return f"{shareable(game.name)}: {protocol}" + f"; {evaluation.policy.mode}" * bool(
        evaluation.saved
    )


def _registration(evaluation: Evaluation) -> Registration | None:
    """Return what makes the game for `recover_environment`, if Gymnasium alone can make it."""
    game, cap = evaluation.policy.game, evaluation.max_steps
    if type(game) is GymGame and game.is_registered and not (game.wrappers or game.normalisers):
        args = {**game.registration.kwargs, **game.make_args}
        args.pop("max_episode_steps", None)
        limit = game.max_steps if cap == ENDLESS_STEPS else cap
        with suppress(TypeError, ValueError):  # it holds a class, where Minari needs its name
            text = replace(game.registration, kwargs=args, max_episode_steps=limit).to_json()
            return Registration.from_json(json.dumps(shareable(json.loads(text))))
    return None


def _buffer(evaluation: Evaluation, steps: Sequence[Scene]) -> EpisodeBuffer:
    spec, last = evaluation.policy.game.spec, steps[-1]
    observations = [*(step.observation for step in steps), last.next_observation]
    actions = [spec.actions.to_env(step.decision.action) for step in steps]
    goes_on = [False] * (len(steps) - 1)
    is_at_limit = len(steps) == evaluation.max_steps
    return EpisodeBuffer(
        seed=None if evaluation.policy.game.resets_itself else evaluation.seeds[last.number - 1],
        observations=_stacked(spec.observation_space, observations),
        actions=_stacked(spec.action_space, actions),
        rewards=[step.reward for step in steps],
        terminations=[*goes_on, not last.episode.truncated],
        truncations=[*goes_on, last.truncated or is_at_limit],
    )


def _stacked(space: Space[Any], values: Sequence[Any]) -> Any:
    match space:
        case Dict():
            return {key: _stacked(part, [x[key] for x in values]) for key, part in space.items()}
        case Tuple():
            return tuple(_stacked(part, [x[n] for x in values]) for n, part in enumerate(space))
        case Text():
            for value in values:
                if not isinstance(value, str) or "\0" in value:
                    raise _unfit(value, space)
            return list(map(str, values))
    return np.stack([_in_type_of(space, np.asarray(value)) for value in values])


def _in_type_of(space: Space[Any], value: np.ndarray) -> np.ndarray:
    """Cast a value. Raise `UserError` if that changes it by more than a float's rounding."""
    if value.dtype == space.dtype:
        return value
    with np.errstate(over="ignore", invalid="ignore"):
        stored = value.astype(space.dtype)
    if (changed := ~np.isfinite(stored) if stored.dtype.kind == "f" else stored != value).any():
        raise _unfit(value[changed].tolist()[0], space)
    return stored


def _unfit(value: Any, space: Space[Any]) -> UserError:
    return UserError(
        f"The game gave {value!r}, which its space {space} cannot hold. Nothing was recorded.\n"
        "Give the space a type that holds all of the game's values."
    )
