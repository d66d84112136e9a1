"""Saved policies: Orbax weights beside a `policy.json` that says what they are."""

import hashlib
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from rlcli.errors import UserError, file_access
from rlcli.networks.torso import key_name
from rlcli.runs import arrays, durable, migrations
from rlcli.runs.arrays import Arrays
from rlcli.runs.folder import CHECKPOINTS, RECORD
from rlcli.runs.format import read_record, write_record

POLICY, WEIGHTS = "policy.json", "weights"
BEST, LAST = "best", "last"
ATTEMPTS, PAUSE_SECONDS = 3, 0.1


class Checkpoint(NamedTuple):
    """A saved policy. `settings` and `spaces` are plain values; format 1 has no `spaces`."""

    settings: dict[str, Any]
    step: int
    arrays: Arrays
    spaces: dict[str, Any] | None


def save(checkpoint: Checkpoint, run: Path, names: Sequence[str]) -> None:
    """Save under each name. What had the name stays until its successor is whole."""
    (run / CHECKPOINTS).mkdir(exist_ok=True)
    first, *others = (run / CHECKPOINTS / name for name in names)
    record = {
        "step": checkpoint.step,
        "sha256": digest(checkpoint.arrays),
        "settings": checkpoint.settings,
        "spaces": checkpoint.spaces,
    }
    with durable.replacing(first) as draft:
        draft.mkdir()
        arrays.write(draft / WEIGHTS, checkpoint.arrays)
        write_record(draft / POLICY, record)
    for other in others:
        try:
            with durable.replacing(other) as draft:
                shutil.copytree(first, draft)
        except shutil.Error as error:  # which lists every file, with its reason
            raise OSError(error.args[0][0][-1]) from error


def find(path: Path) -> tuple[Path, Checkpoint]:
    """Locate and load. A run that is training may replace the checkpoint just then: try again."""
    for _ in range(ATTEMPTS - 1):
        with suppress(UserError):
            return (folder := locate(path)), load(folder)
        time.sleep(PAUSE_SECONDS)
    return (folder := locate(path)), load(folder)


def locate(path: Path) -> Path:
    """Return the checkpoint that `path` means: itself, or the best one of a run."""
    with file_access(f"open {path}"):
        for folder in (path, path / CHECKPOINTS / BEST):
            # A run that was killed between a save's two renames has only the old one.
            for found in (folder, durable.retired(folder)):
                if (found / POLICY).exists():
                    return found
        if not path.exists():
            problem = "does not exist"
        elif (path / WEIGHTS).is_dir() or (path / CHECKPOINTS / BEST / WEIGHTS).is_dir():
            problem = f"is damaged: its {POLICY} is missing"
        elif (last := path / CHECKPOINTS / LAST).exists():
            raise UserError(f"{path} has no best checkpoint.\nName its last one: {last}")
        elif (path / RECORD).exists():
            problem = "is a run with no best checkpoint; the first is saved after one epoch"
        elif seeds := sorted(path.glob(f"seed-*/{RECORD}")):
            problem = f"holds a run for each seed, such as {seeds[0].parent}"
        else:
            problem = "is not a run or a checkpoint of rlcli"
    raise UserError(f"{path} {problem}.\nName a run folder, or a folder in its {CHECKPOINTS}/.")


def load(folder: Path) -> Checkpoint:
    record = read_record(folder / POLICY)
    try:
        step, expected, values = int(record["step"]), record["sha256"], dict(record["settings"])
        envs, _, _ = int(values["envs"]), values["agent"], values["game"]
    except (ValueError, LookupError, TypeError) as error:
        raise damaged(folder, f"its {POLICY} is incomplete.") from error
    try:
        weights = arrays.read(folder / WEIGHTS)
        intact = digest(weights) == expected
    except Exception as error:  # Orbax and TensorStore raise whatever the damage led to
        raise damaged(folder, "its weights cannot be read.") from error
    if not intact:
        raise damaged(folder, "its weights are not the ones that were saved.")
    if record["format"] == 1:
        weights = migrations.policy_arrays(weights, step, envs)
    if record["format"] <= 2:
        weights = migrations.reward_scale(weights, values.get("reward"))
    return Checkpoint(values, step, weights, record.get("spaces"))


def damaged(folder: Path, reason: str) -> UserError:
    return UserError(
        f"The checkpoint {folder} is damaged: {reason}\n"
        f"Copy it again, or use another folder in the run's {CHECKPOINTS}/."
    )


def digest(arrays: Arrays) -> str:
    total = hashlib.sha256()
    for name in sorted(arrays):
        total.update(name.encode() + arrays[name].tobytes())
    return total.hexdigest()


def named(weights: Any) -> dict[str, Any]:
    """Return each array by its path. Parameters are `network.*`, as in `network.value.kernel`."""
    paths = (
        (".".join(map(key_name, path)), leaf) for path, leaf in jax.tree.leaves_with_path(weights)
    )
    return {
        name.replace("variables.params.", "network.", 1).removeprefix("variables."): leaf
        for name, leaf in paths
    }


def fitted(arrays: Mapping[str, np.ndarray], like: Any, *, problem: str, remedy: str) -> Any:
    """Return the arrays as weights `like` those. If they do not fit, name the first layer."""
    shapes = {name: leaf.shape for name, leaf in named(like).items()}
    # A kernel says more of a layer than its bias does.
    for name in sorted([*shapes, *arrays], key=lambda name: not name.endswith("kernel")):
        saved = f"has shape {arrays[name].shape}" if name in arrays else "is missing"
        here = f"has shape {shapes[name]}" if name in shapes else "is missing"
        if saved != here:
            raise UserError(f"{problem}: {name} {saved} there, and {here} here.\n{remedy}")
    return jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in shapes])
