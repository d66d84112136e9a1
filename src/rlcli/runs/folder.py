"""Making a run folder, and finding one."""

import platform
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

import tomli_w
from filelock import FileLock, Timeout

from rlcli import __version__, plugins
from rlcli.errors import UserError, file_access
from rlcli.plugins.trust import UntrustedRun
from rlcli.runs import migrations
from rlcli.runs.durable import write_whole
from rlcli.runs.format import read_record, write_record
from rlcli.settings import layers
from rlcli.settings.common import SeedCount, Settings
from rlcli.system.paths import home

RUNS = Path("runs")
CONFIG, RECORD, SEEDS, LOCK = "config.toml", "run.json", "seeds.json", ".lock"
PROGRESS, EPISODES = "progress.csv", "episodes.csv"
CHECKPOINTS, TENSORBOARD = "checkpoints", "tensorboard"
RESULTS, OUTPUT = "best", "output.txt"  # the first is for what a game hands back
EXPERIMENT_LOCK = ".experiment.lock"
LIBRARIES = ("jax", "flax", "optax", "orbax-checkpoint", "gymnasium", "ale-py", "numpy")


def of_seed(root: Path, seed: int) -> Path:
    return root / f"seed-{seed}"


def check_free(out: Path, first_seed: int = 0, seed_count: int | None = None) -> None:
    """Refuse a folder in which a run would overwrite something."""
    with file_access(f"use {out} as a run folder"):
        if (out / RECORD).exists():
            raise UserError(
                f"{out} already holds a run.\n"
                f"Choose another --out, or go on with it: rlcli resume {shlex.quote(str(out))}"
            )
        if (out / SEEDS).exists() or (not seed_count and any(out.glob(f"seed-*/{RECORD}"))):
            raise UserError(f"{out} already holds runs of several seeds.\nChoose another --out.")
        if out.exists() and not out.is_dir():
            raise UserError(f"{out} is a file.\nChoose a folder for --out.")
        for name in (CONFIG, PROGRESS, EPISODES, CHECKPOINTS, TENSORBOARD, RESULTS):
            if (out / name).exists():
                raise UserError(f"A run would overwrite {out / name}.\nChoose another --out.")
    for seed in range(first_seed, first_seed + (seed_count or 0)):
        check_free(of_seed(out, seed))


def make_root(out: Path | None, settings: Settings) -> Path:
    with file_access(f"make a run folder {f'at {out}' if out else f'under {RUNS}'}"):
        if out:
            out.mkdir(parents=True, exist_ok=True)
        return out or _unused_folder(f"{name_for(settings)}-{datetime.now():%Y%m%d-%H%M%S}")


def name_for(settings: Settings) -> str:
    """Return the game and the agent, as the start of a folder's name."""
    game, agent = (plugins.short(name).strip("<>") for name in (settings.game, settings.agent))
    if settings.log_source and not settings.has_game:
        game = Path(settings.log_source[0]).stem
    return re.sub(r"[^\w-]", "-", f"{game[:80]}-{agent[:80]}")


@contextmanager
def locked(root: Path, name: str = LOCK, seconds: float = 0) -> Iterator[None]:
    """Hold a folder against other writers. The system frees the lock however the process ends."""
    with file_access(f"write to {root}"):
        try:
            held = FileLock(root / name).acquire(timeout=seconds)
        except Timeout:
            raise UserError(
                f"{root} is in use: another process is training it.\n"
                "Stop that one first. `test` and `display` need not wait."
            ) from None
    with held:
        yield


def claim(root: Path, settings: Settings, seed_count: int | None) -> None:
    """Write what the run needs to be resumed. Of two started with one --out, the second fails."""
    check_free(root, settings.seed, seed_count)
    with file_access(f"write to {root}"):
        if seed_count:
            write_record(root / SEEDS, {"seeds": seed_count})
        _write_settings(root, settings)


def create(folder: Path, settings: Settings, **metadata: Any) -> None:
    """Make the folder, with the settings, and a record of the run that includes `metadata`."""
    with file_access(f"make a run folder at {folder}"):
        folder.mkdir(exist_ok=True)
        _write_settings(folder, settings)
        record = {
            "state": "running",
            "agent": settings.agent,
            "game": settings.game,
            "started": datetime.now().astimezone().isoformat(),
            "step": 0,
            "saved_step": None,
            "exact": True,
            **metadata,
            "command": command_line(),
            "versions": versions(),
        }
        write_record(folder / RECORD, record)


def versions() -> dict[str, str]:
    ours = {"python": platform.python_version(), "rlcli": __version__}
    return ours | {name: version(name) for name in LIBRARIES}


def record(folder: Path) -> dict[str, Any]:
    """Return the content of the run's `run.json`."""
    stored = read_record(folder / RECORD)
    return migrations.run_record(stored, folder / RESULTS) if stored["format"] == 1 else stored


def record_if_begun(folder: Path) -> dict[str, Any]:
    return record(folder) if (folder / RECORD).exists() else {}


def has_finished(folder: Path) -> bool:
    return record_if_begun(folder).get("state") == "finished"


def update(folder: Path, **metadata: Any) -> None:
    with file_access(f"write to {folder}"):
        write_record(folder / RECORD, record(folder) | metadata)


def root_of(path: Path) -> Path:
    """Return the folder that `resume` works on: a run, or the one that holds its seeds."""
    with file_access(f"open {path}"):
        if not path.exists():
            raise UserError(f"{path} does not exist.\nName a run folder.")
        if (whole := path.resolve()).name.startswith("seed-") and (whole.parent / SEEDS).exists():
            return path.parent if path.parent.resolve() == whole.parent else whole.parent
        if not is_run(path):
            raise UserError(f"{path} is not a run of rlcli.\nName the folder that has {RECORD}.")
    return path


def seed_count(root: Path) -> int | None:
    if not (root / SEEDS).exists():
        return None
    return SeedCount.parse({"seeds": read_record(root / SEEDS).get("seeds", 0)}, SEEDS).seeds


def runs_in(root: Path) -> list[Path]:
    """Return the runs in a folder that have begun: itself, or its seeds."""
    records = root.glob(f"seed-*/{RECORD}" if (root / SEEDS).exists() else RECORD)
    return sorted(path.parent for path in records)


def received(path: Path, *others: Path, trust: bool = False) -> UntrustedRun:
    """Return the folders that came with a run or a checkpoint: it, and any that it is a part of."""
    path, markers = path.resolve(), (RECORD, SEEDS, EXPERIMENT_LOCK)
    folders = [each for each in path.parents if any((each / name).exists() for name in markers)]
    # With its record gone, only a folder that the user works in is taken for their own.
    if path.parent.name == CHECKPOINTS and not home().is_relative_to(path.parent.parent):
        folders.append(path.parent.parent)
    return UntrustedRun(path, *others, *folders, trust=trust)


def is_run(folder: Path) -> bool:
    """Return whether a run has claimed the folder. Other programs leave a `.lock` too."""
    is_claimed = (folder / LOCK).exists() and (folder / CONFIG).exists()
    return is_claimed or (folder / RECORD).exists() or (folder / SEEDS).exists()


def runs_around(file: Path) -> UntrustedRun:
    """Return the folders of the runs in which a file lies, wherever links lead."""
    return UntrustedRun(*filter(is_run, [*file.resolve().parents, file.parent]))


def stored_settings(folder: Path) -> dict[str, Any]:
    """Return the values in the run's `config.toml`, unchecked."""
    for run in runs_in(folder):
        record(run)  # a newer format is refused by name, before its settings can confuse
    return layers.read_toml(folder / CONFIG)


def rewrite_settings(root: Path, settings: Settings) -> None:
    """Store new settings. Each seed keeps its own number."""
    for folder in (*runs_in(root), root):
        _write_settings(folder, settings.changed(seed=stored_settings(folder).get("seed", 0)))


def all_runs() -> dict[Path, dict[str, Any]]:
    """Return the record of each run under ./runs, oldest first. Its state may be "unreadable"."""
    found = []
    for path in (home() / RUNS).rglob(RECORD):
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
        f"There is no run under ./{RUNS}.\nName one, or make one: rlcli train dddqn --game Pong"
    )


def _write_settings(folder: Path, settings: Settings) -> None:
    write_whole(folder / CONFIG, tomli_w.dumps(settings.model_dump(mode="json", exclude_none=True)))


def command_line() -> list[str]:
    program = Path(sys.argv[0])
    return [program.parent.name if program.stem == "__main__" else program.name, *sys.argv[1:]]


def _unused_folder(name: str) -> Path:
    (runs := home() / RUNS).mkdir(exist_ok=True)
    attempts = count(2)
    folder = runs / name
    while True:
        try:
            folder.mkdir()
            return folder
        except FileExistsError:
            folder = runs / f"{name}-{next(attempts)}"
