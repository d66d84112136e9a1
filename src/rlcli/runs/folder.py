"""Making a run folder, and finding one."""

import platform
import re
import sys
from collections.abc import Sequence
from datetime import datetime
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

import tomli_w

from rlcli.errors import UserError, file_access
from rlcli.runs.format import read_record, write_record
from rlcli.settings.common import Settings

RUNS = Path("runs")
CONFIG, RECORD = "config.toml", "run.json"
PROGRESS, EPISODES = "progress.csv", "episodes.csv"
CHECKPOINTS, TENSORBOARD = "checkpoints", "tensorboard"
BEST_CIRCUIT = "best"
LIBRARIES = ("rlcli", "jax", "flax", "optax", "orbax-checkpoint", "gymnasium", "ale-py", "numpy")


def of_seed(root: Path, seed: int) -> Path:
    return root / f"seed-{seed}"


def check_free(out: Path, seeds: Sequence[int] = ()) -> None:
    """Refuse a folder in which a run would overwrite something."""
    with file_access(f"use {out} as a run folder"):
        if (out / RECORD).exists():
            raise UserError(f"{out} already holds a run.\nChoose another --out, or move that run.")
        if not seeds and any(out.glob(f"seed-*/{RECORD}")):
            raise UserError(f"{out} already holds runs of several seeds.\nChoose another --out.")
        if out.exists() and not out.is_dir():
            raise UserError(f"{out} is a file.\nChoose a folder for --out.")
        for name in (CONFIG, PROGRESS, EPISODES, CHECKPOINTS, TENSORBOARD, BEST_CIRCUIT):
            if (out / name).exists():
                raise UserError(f"A run would overwrite {out / name}.\nChoose another --out.")
    for seed in seeds:
        check_free(of_seed(out, seed))


def make_root(out: Path | None, settings: Settings) -> Path:
    with file_access(f"make a run folder under {RUNS}"):
        return out or _unused_folder(
            f"{settings.game}-{settings.agent}-{datetime.now():%Y%m%d-%H%M%S}"
        )


def create(folder: Path, settings: Settings, **facts: Any) -> None:
    """Make the folder, with the settings, and a record of the run that includes `facts`."""
    now = datetime.now().astimezone()
    with file_access(f"make a run folder at {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
        # Exclusive, so that of two runs started with one --out, only one gets it.
        with (folder / CONFIG).open("xb") as file:
            tomli_w.dump(settings.model_dump(mode="json", exclude_none=True), file)
        record = {
            "state": "running",
            "agent": settings.agent,
            "game": settings.game,
            "started": now.isoformat(),
            "step": 0,
            **facts,
            "command": _command_line(),
            "versions": {"python": platform.python_version()}
            | {name: version(name) for name in LIBRARIES},
        }
        write_record(folder / RECORD, record)


def update(folder: Path, **facts: Any) -> None:
    write_record(folder / RECORD, read_record(folder / RECORD) | facts)


def all_runs() -> dict[Path, dict[str, Any]]:
    """The record of each run under ./runs, oldest first. Its state may be "unreadable"."""
    found = []
    for path in RUNS.rglob(RECORD):
        try:
            record = read_record(path)
            started = datetime.fromisoformat(record["started"]).timestamp()
        except (ValueError, LookupError, TypeError):
            record, started = {"state": "unreadable"}, path.lstat().st_mtime
        found.append((started, path.parent, record))
    return {folder: record for _, folder, record in sorted(found)}


def newest() -> Path:
    if runs := list(all_runs()):
        return runs[-1]
    raise UserError(
        f"There is no run under ./{RUNS}.\n"
        "Name one with --checkpoint, or make one: rlcli train dddqn --game Pong"
    )


def _command_line() -> list[str]:
    program = Path(sys.argv[0])
    return [program.parent.name if program.stem == "__main__" else program.name, *sys.argv[1:]]


def _unused_folder(name: str) -> Path:
    name = re.sub(r"[^\w-]", "-", name)
    RUNS.mkdir(exist_ok=True)
    attempts = count(2)
    folder = RUNS / name
    while True:
        try:
            folder.mkdir()
            return folder
        except FileExistsError:
            folder = RUNS / f"{name}-{next(attempts)}"
