"""Saved policies: Orbax weights beside a `policy.json` that says what they are."""

import hashlib
import logging
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orbax.checkpoint.experimental.v1 as ocp

from rlcli.errors import UserError, file_access
from rlcli.runs.folder import CHECKPOINTS, RECORD
from rlcli.runs.format import read_record, write_record
from rlcli.settings.agents import model_of
from rlcli.settings.common import Settings

POLICY, WEIGHTS = "policy.json", "weights"
BEST, LAST = "best", "last"
Arrays = Mapping[str, np.ndarray]

# Orbax warns at every save and load of the layout that `save` picks. The digest is the real check.
_FALSE_ALARMS = ("Skipping merge of OCDBT", "TensorStore data files not found")
logging.getLogger("absl").addFilter(
    lambda record: not any(alarm in str(record.msg) for alarm in _FALSE_ALARMS)
)


class Checkpoint(NamedTuple):
    settings: Settings
    step: int
    arrays: Arrays


def save(checkpoint: Checkpoint, run: Path, names: Sequence[str]) -> None:
    """Save under each name. What had the name stays until its successor is whole."""
    folder = run / CHECKPOINTS
    folder.mkdir(exist_ok=True)
    draft = folder / ".draft"
    draft.mkdir()
    # Orbax's default layout finds its own files with an unescaped glob. Under a path with
    # brackets it finds none, and writes a checkpoint that does not open.
    context = ocp.Context()
    context.array.saving.use_ocdbt = False
    try:
        with context:
            ocp.save((draft / WEIGHTS).absolute(), dict(checkpoint.arrays))
    except ValueError as error:  # TensorStore's word for a full disk
        raise OSError(str(error).partition("[")[0].strip()) from error
    record = {
        "step": checkpoint.step,
        "sha256": _digest(checkpoint.arrays),
        "settings": checkpoint.settings.model_dump(mode="json"),
    }
    write_record(draft / POLICY, record)
    for name in names:
        new, old = shutil.copytree(draft, folder / f".{name}.new"), folder / f".{name}.old"
        if (folder / name).exists():
            (folder / name).rename(old)
        new.rename(folder / name)
        shutil.rmtree(old, ignore_errors=True)
    shutil.rmtree(draft)


def locate(path: Path) -> Path:
    """The checkpoint that `path` means: itself, or the best one of a run."""
    with file_access(f"open {path}"):
        for folder in (path, path / CHECKPOINTS / BEST):
            if (folder / POLICY).exists():
                return folder
        if not path.exists():
            problem = "does not exist"
        elif (path / WEIGHTS).is_dir() or (path / CHECKPOINTS / BEST / WEIGHTS).is_dir():
            problem = f"is damaged: its {POLICY} is missing"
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
        step, digest, values = int(record["step"]), record["sha256"], dict(record["settings"])
        settings = model_of(values["agent"]).parse(values)
    except UserError as error:
        raise damaged(folder, f"its settings are not valid.\n{error}") from error
    except (ValueError, LookupError, TypeError) as error:
        raise damaged(folder, f"its {POLICY} is incomplete.") from error
    try:
        arrays = ocp.load((folder / WEIGHTS).absolute())
        intact = _digest(arrays) == digest
    except Exception as error:  # Orbax and TensorStore raise whatever the damage led to
        raise damaged(folder, "its weights cannot be read.") from error
    if not intact:
        raise damaged(folder, "its weights are not the ones that were saved.")
    return Checkpoint(settings, step, arrays)


def damaged(folder: Path, reason: str) -> UserError:
    return UserError(
        f"The checkpoint {folder} is damaged: {reason}\n"
        f"Copy it again, or use another folder in the run's {CHECKPOINTS}/."
    )


def _digest(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()
