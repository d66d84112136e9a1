"""A Minari data set on this machine, as a log."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from gymnasium.spaces import Box
from minari.dataset.minari_storage import MinariStorage
from minari.storage import get_dataset_path

from rlcli import rl
from rlcli.data.dataset import Dataset, action_space_of, agent_actions, check_room, with_end_slots
from rlcli.errors import UserError, file_access


def folder_of(name: str, path: Path) -> Path:
    """Return the folder with the metadata of the data set at `path`, or else of that id."""
    with file_access(f"open {name}"):
        root = path if path.exists() else get_dataset_path(name)
        for folder in (root / "data", root):
            if (folder / "metadata.json").is_file():
                return folder
    raise UserError(
        f"{name} is neither a file nor a Minari data set on this machine.\n"
        "`minari list local` lists those, and `minari download` fetches one."
    )


def read_minari(name: str, folder: Path, spec: rl.EnvSpec | None) -> Dataset:
    """Read it for a game's `spec` or, with none, for its own spaces."""
    try:
        return _read(name, folder, spec)
    except UserError:
        raise
    except Exception as error:  # Minari and HDF5 raise whatever the damage led to
        raise UserError(f"The data set {name} cannot be read: {error!r}.") from error


def _read(name: str, folder: Path, spec: rl.EnvSpec | None) -> Dataset:
    if not MinariStorage.read_raw_metadata(folder).keys() >= {"observation_space", "action_space"}:
        # Minari would make the environment that it names, and so run a stranger's code.
        raise UserError(f"The data set {name} does not state its spaces.\nRecord it again.")
    storage = MinariStorage.read(folder)
    own, space = storage.observation_space, storage.action_space
    if spec and math.prod(space.shape or ()) != math.prod(spec.action_space.shape or ()):
        raise UserError(f"{name} has actions of {space}, and the game takes {spec.action_space}.")
    seen_as = spec or rl.EnvSpec(own, Box(-1, 1))
    step_bytes = sum(x.nbytes for x in jax.tree.leaves(seen_as.zero_observation(xp=np)))
    check_room(name, storage.total_steps * (step_bytes / seen_as.stack + 32))
    if not (episodes := list(_episodes(name, storage, seen_as))):
        raise UserError(f"The data set {name} has no episode.")
    *steps, truncated = zip(*episodes, strict=True)
    observation, values, reward, terminated = (
        jax.tree.map(lambda *parts: np.concatenate(parts), *each) for each in steps
    )
    lengths = np.array(list(map(len, steps[-1])))
    starts = np.cumsum(lengths) - lengths

    def place(step: int, part: int) -> str:
        episode = np.searchsorted(starts, step, side="right") - 1
        return f"{name}, episode {episode}, step {step - starts[episode]}, action {part}"

    if not spec:
        is_unbounded = isinstance(space, Box) and not space.is_bounded()
        spec = rl.EnvSpec(own, action_space_of(values) if is_unbounded else space)
    action = agent_actions(values, spec.actions, place)
    action, reward, terminated, played = (
        with_end_slots(each, lengths) for each in (action, reward, terminated, terminated | True)
    )
    arrays = observation, action, reward, terminated, played
    return Dataset(name, spec, *arrays, lengths, np.array(truncated))


def _episodes(name: str, storage: MinariStorage, spec: rl.EnvSpec) -> Iterator[tuple[Any, ...]]:
    for episode in storage.get_episodes(range(storage.total_episodes)):
        if not len(reward := np.asarray(episode["rewards"], np.float32)):
            continue
        try:
            stacks = spec.from_env(episode["observations"], batched=True)
            if len(jax.tree.leaves(stacks)[0]) != len(reward) + 1:
                raise UserError("It needs one more observation than it has steps.")
            if not np.isfinite(reward).all():
                raise UserError(f"The reward of step {np.isfinite(reward).argmin()} is not finite.")
        except UserError as error:
            raise UserError(f"In {name}, episode {episode['id']}: {error}") from error
        terminated = np.asarray(episode["terminations"], bool)
        actions = np.asarray(episode["actions"], float).reshape(len(reward), -1)
        frames = jax.tree.map(lambda x: x[:, -1].copy(), stacks)
        yield frames, actions, reward, terminated, episode["truncations"][-1] and not terminated[-1]
