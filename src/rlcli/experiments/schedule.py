"""From an experiment file to runs that are known to be able to start."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

from rlcli.errors import UserError, file_access
from rlcli.experiments.grid import Point, read_grid
from rlcli.runs import folder
from rlcli.settings.common import Settings
from rlcli.settings.fields import as_flag_value
from rlcli.training.plan import plan_of, resolve

LOCK = ".experiment.lock"


class Job(NamedTuple):
    """A run of the experiment. `room` is how many like it this machine's memory holds."""

    label: str
    folder: Path
    settings: Settings
    room: int

    def record(self) -> dict[str, Any]:
        """Empty until the run has begun."""
        return folder.record_if_begun(self.folder)

    def has_finished(self) -> bool:
        return folder.has_finished(self.folder)


class Schedule(NamedTuple):
    out: Path
    jobs: list[Job]

    @classmethod
    def read(cls, path: Path, out: Path | None, *, here: bool) -> Self:
        """Check every run, and change no file. Runs that train `here` must fit this machine."""
        grid, out = read_grid(path), out or folder.RUNS / path.stem
        with file_access(f"use {out} for the experiment"):
            if out.is_file() or (out / folder.CONFIG).exists():
                raise UserError(f"{out} is a file, or a run of its own.\nChoose another --out.")
        jobs: dict[str, Job] = {}
        for point in grid.points:
            try:
                for job in _jobs_of(point, grid.seeds, out, here):
                    # Some file systems do not tell letters' cases apart.
                    if jobs.setdefault(str(job.folder).lower(), job) is not job:
                        raise UserError(f"The run {job.folder} is named twice.")
            except UserError as error:
                which = f", for {point.label}" if point.label else ""
                raise UserError(f"In {path}{which}:\n{error}") from error
        for job in jobs.values():
            _check_folder(job, path)
        return cls(out, list(jobs.values()))

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Give each new run its folder and settings. From there, to train it is to resume it."""
        with file_access(f"make {self.out}"):
            self.out.mkdir(parents=True, exist_ok=True)
        with folder.locked(self.out, name=LOCK):
            for job in self.jobs:
                if not job.record():
                    with folder.locked(folder.make_root(job.folder, job.settings)):
                        (job.folder / folder.CONFIG).unlink(missing_ok=True)
                        folder.claim(job.folder, job.settings, None)
            yield


def _jobs_of(point: Point, seeds: int, out: Path, here: bool) -> Iterator[Job]:
    settings, game, start = resolve(str(point.values["agent"]), point.values)
    numbers = range(settings.seed, settings.seed + seeds)
    homes = {seed: folder.of_seed(out / point.folder_name, seed) for seed in numbers}
    to_train = not all(map(folder.has_finished, homes.values()))
    room = plan_of(settings, game, None, start, None, here=here and to_train).room
    for seed, home in homes.items():
        yield Job(point.label or settings.agent, home, settings.changed(seed=seed), room)


def _check_folder(job: Job, path: Path) -> None:
    """It is free, or was claimed for a run that has not begun, or holds this very run."""
    if not job.record():
        if not (job.folder / folder.LOCK).exists():
            folder.check_free(job.folder)
        return
    had, has = (each.flat() for each in (folder.settings_of(job.folder), job.settings))
    for key in had | has:
        if had.get(key) != has.get(key):
            old, new = (as_flag_value(values.get(key)) or "none" for values in (had, has))
            raise UserError(
                f"{job.folder} holds a run with {key} = {old}, and {path} gives {new}.\n"
                "Choose another --out, or put the old value back."
            )
