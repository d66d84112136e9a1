"""An experiment's runs: checked before any starts, handed to workers, and followed to their end."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Event
from typing import Any, Literal, NamedTuple, Self

from rlcli.agents.registry import find_agent
from rlcli.analysis.results import PARTS, part_label
from rlcli.errors import UserError, file_access
from rlcli.experiments.grid import GridPoint, read_grid
from rlcli.experiments.worker import Cluster, Processes, problem_of
from rlcli.games.lookup import find_game
from rlcli.plugins.trust import UntrustedRun
from rlcli.runs import folder, migrations
from rlcli.runs.parts import Parts, check_stored, settings_of
from rlcli.settings.common import Settings
from rlcli.settings.fields import as_flag_value
from rlcli.settings.layers import as_list
from rlcli.system.paths import home
from rlcli.training.config import BEGAN_WITH, resolve
from rlcli.training.memory import check_memory

POLL_SECONDS = 0.25
State = Literal["running", "failed", "waiting", "interrupted", "finished", "skipped"]


class Job(NamedTuple):
    """A run of the experiment. `room` is how many like it this machine's memory holds.

    `overrides` are the file's own parts, game arguments and callbacks, for `rlcli.resume`.
    The worker needs them, since it takes no callback and no function from the run's folder.
    """

    label: str
    folder: Path
    settings: Settings
    overrides: dict[str, Any]
    room: int

    def record(self) -> dict[str, Any]:
        """Return the content of its `run.json`, which is empty until the run has begun."""
        return folder.record_if_begun(self.folder)

    def has_finished(self) -> bool:
        return folder.has_finished(self.folder)


class Schedule(NamedTuple):
    out: Path
    jobs: list[Job]

    @classmethod
    def read(cls, path: Path, out: Path | None, *, here: bool) -> Self:
        """Check every run, and change no file. Runs that train `here` must fit this machine."""
        grid, out = read_grid(path), out or home() / folder.RUNS / path.stem
        with file_access(f"use {out} for the experiment"):
            if out.is_file() or (out / folder.CONFIG).exists():
                raise UserError(f"{out} is a file, or a run of its own.\nChoose another --out.")
        received = folder.runs_around(path)
        jobs: dict[str, Job] = {}
        for point in grid.points:
            try:
                if received.folders:
                    point = point._replace(values=_as_stored(point.values, received))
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
        with folder.locked(self.out, name=folder.EXPERIMENT_LOCK):
            for job in self.jobs:
                if not job.record():
                    with folder.locked(folder.make_root(job.folder, job.settings)):
                        (job.folder / folder.CONFIG).unlink(missing_ok=True)
                        folder.claim(job.folder, job.settings, None)
            yield


def _as_stored(values: Mapping[str, Any], received: UntrustedRun) -> dict[str, Any]:
    """Read a file in a run as that run is: it may be a stranger's, and of an older format."""
    try:
        check_stored(values, received, Parts())
    except UserError as error:
        cause = str(error).rsplit("\n", 1)[0]
        raise UserError(
            f"{cause}\nThe file lies in the run {received.folders[-1]}, and so is read as that "
            "run is. If you trust it, move it out of there."
        ) from error
    return migrations.config_file(values, find_agent(str(values["agent"])).settings)


def _jobs_of(point: GridPoint, seeds: int, out: Path, here: bool) -> Iterator[Job]:
    values = point.values
    begun = next((out / point.folder_name).glob(f"seed-*/{folder.RECORD}"), None)
    stored, model = (
        folder.stored_settings(begun.parent) if begun else {},
        find_agent(str(values["agent"])).settings,
    )
    resolved = resolve(
        str(values["agent"]), {**values, BEGAN_WITH: migrations.earlier_defaults(stored, model)}
    )
    settings = resolved.settings
    numbers = range(settings.seed, settings.seed + seeds)
    homes = {seed: folder.of_seed(out / point.folder_name, seed) for seed in numbers}
    to_train = not all(map(folder.has_finished, homes.values()))
    agent = resolved.agent()
    room = check_memory(resolved, agent) if here and to_train else 1
    overrides = {key: values[key] for key in PARTS if key in values}
    overrides |= {key: as_list(values.get(key, [])) for key in ("wrappers", "callbacks")}
    # As the run stores them, such as [84, 84] for 84.
    given = {key.partition(".")[0] for key in values["game_args"]}
    overrides["game_args"] = {k: v for k, v in settings.game_args.items() if k in given}
    for seed, place in homes.items():
        label = point.label or part_label(settings.agent)
        yield Job(label, place, settings.changed(seed=seed), overrides, room)


def _check_folder(job: Job, path: Path) -> None:
    """Raise `UserError` unless the folder is free, is claimed but unused, or holds this run."""
    if not job.record():
        if not (job.folder / folder.LOCK).exists():
            folder.check_free(job.folder)
        return
    stored, wanted = (each.flat() for each in (settings_of(job.folder), job.settings))
    if args := find_game(job.overrides["game"]).cls.Args:  # a run may be older than an argument
        defaults = {f"game_args.{arg.name}": arg.default for arg in args.settings()}
        stored, wanted = defaults | stored, defaults | wanted
    for key in stored | wanted:
        if stored.get(key) != wanted.get(key):
            old, new = (as_flag_value(values.get(key)) or "none" for values in (stored, wanted))
            raise UserError(
                f"{job.folder} holds a run with {key} = {old}, and {path} gives {new}.\n"
                "Choose another --out, or put the old value back."
            )


class RunStatus(NamedTuple):
    job: Job
    state: State
    step: int
    best: float | None
    problem: str = ""

    @classmethod
    def of(cls, job: Job, state: State, problem: str = "") -> Self:
        """Read the run's record. A finished run with a `problem` there counts as failed."""
        record = job.record()
        if state in ("finished", "skipped") and record.get("problem"):
            state, problem = "failed", str(record["problem"])
        return cls(job, state, record.get("step", 0), record.get("best_validation_reward"), problem)

    @classmethod
    def ended(cls, job: Job, error: BaseException | None) -> Self:
        return cls.of(job, "failed", problem_of(error)) if error else cls.of(job, "finished")


def run_all(
    jobs: Sequence[Job], workers: Processes | Cluster, stop: Event
) -> Iterator[list[RunStatus]]:
    """Yield every run's status, again and again, until all have ended or `stop` is set."""
    statuses = [RunStatus.of(job, "skipped" if job.has_finished() else "waiting") for job in jobs]
    before = {n: job.record() for n, job in enumerate(jobs) if statuses[n].state == "waiting"}
    with closing(workers):
        futures = {n: workers.submit(jobs[n].folder, jobs[n].overrides) for n in before}
        while futures and not stop.is_set():
            yield statuses
            stop.wait(POLL_SECONDS)
            for n, future in list(futures.items()):
                if future.done():
                    statuses[n] = RunStatus.ended(jobs[n], futures.pop(n).exception())
                elif future.running() or jobs[n].record() != before[n]:
                    statuses[n] = RunStatus.of(jobs[n], "running")
    for n in futures:
        if statuses[n].state == "running":
            statuses[n] = RunStatus.of(
                jobs[n], "finished" if jobs[n].has_finished() else "interrupted"
            )
    yield statuses
