"""Callbacks that log a run to Weights & Biases or to MLflow, as `--track` asks."""

import logging
import math
import os
import re
import sqlite3
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Container, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from threading import Event
from time import monotonic, time
from typing import Any, ClassVar

from rlcli.errors import UserError
from rlcli.runs import durable, folder
from rlcli.runs.sharing import shareable
from rlcli.runs.table import read_columns
from rlcli.settings.common import Settings
from rlcli.system.paths import home
from rlcli.training.callbacks import EpochEnd

PROJECT = "rlcli"  # unless the tracker's own environment variable names another
PATIENCE = 20  # training goes on for this many times as long as a failure took, before a retry
# What W&B would gather by itself. The user's own variable for one of these, if set, holds.
WANDB_SETTINGS: dict[str, Any] = {
    "console": "off",
    "host": "",
    "disable_git": True,
    "save_code": False,
    "x_disable_meta": True,  # the command line, paths, the user's name and the hardware
    "x_disable_stats": True,
    "x_save_requirements": False,
}
SQLITE = "sqlite:///"

logger = logging.getLogger("rlcli")


class Tracker(ABC):
    """Logs the settings, and each epoch once. While it fails, the epochs wait and training goes on.

    `run.json` keeps the tracked run's id under `tracked`, so that `resume` adds to the same one,
    and lists under `trackers_behind` those that may lack an epoch.
    """

    name: ClassVar[str]

    def __init__(self, settings: Settings, stop: Event) -> None:
        self.settings, self.stop = shareable(settings.flat()), stop
        self.is_open, self.has_failed, self.state = False, False, "failed"
        self.waiting = deque[tuple[int, dict[str, float]]]()
        self.held: Container[int] | None = None  # None until the tracker has been asked
        self.retry_at = -math.inf

    @abstractmethod
    def begin(self, known_id: str | None) -> None:
        """Open the tracked run, or make one and `remember` its id."""

    @abstractmethod
    def logged_steps(self) -> Container[int]:
        """Return the steps that the tracked run has. After a kill, some are played again."""

    @abstractmethod
    def log(self, step: int, metrics: Mapping[str, float]) -> None: ...

    @abstractmethod
    def end(self, state: str) -> None: ...

    def on_start(self, run: Path) -> None:
        self.run = run
        self._note_behind(True)
        self.waiting.extend(_logged_epochs(run))
        self._send()

    def __call__(self, epoch: EpochEnd) -> None:
        self.waiting.append((epoch.step, {k: v for k, v in epoch.metrics.items() if v is not None}))
        if monotonic() >= self.retry_at:
            self._send()

    def on_end(self) -> None:
        self.state = "killed" if self.stop.is_set() else "finished"
        if self.held is None and not self.stop.is_set():
            self._send()

    def close(self) -> None:
        if self.is_open:
            with self._never_failing():
                self.end(self.state)
                self._note_behind(bool(self.waiting) or self.state != "finished")

    def remember(self, tracked_id: str, **more: Any) -> None:
        ids = folder.record(self.run).get("tracked", {}) | {self.name: tracked_id}
        folder.update(self.run, tracked=ids, **more)

    def _send(self) -> None:
        with self._never_failing():
            if not self.is_open:
                self.begin(folder.record(self.run).get("tracked", {}).get(self.name))
                self.is_open = True
            if self.held is None:
                self.held = self.logged_steps()
            while self.waiting:
                if self.waiting[0][0] not in self.held:
                    self.log(*self.waiting[0])
                self.waiting.popleft()

    def _note_behind(self, is_behind: bool) -> None:
        others = [x for x in folder.record(self.run).get("trackers_behind", ()) if x != self.name]
        folder.update(self.run, trackers_behind=others + [self.name] * is_behind)

    @contextmanager
    def _never_failing(self) -> Iterator[None]:
        began = monotonic()
        try:
            yield
        except Exception as error:
            if not self.has_failed:
                logger.warning(
                    "%s failed, and the run goes on without it: %s\nIt is sent what it missed "
                    "once it answers, or by `rlcli resume`.",
                    *(self.name, error),
                )
            self.has_failed, self.held = True, None  # what seemed to fail may have arrived
            self.retry_at = monotonic() + PATIENCE * (monotonic() - began)


class WeightsAndBiases(Tracker):
    name = "wandb"

    def begin(self, known_id: str | None) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        private = {
            k: v for k, v in WANDB_SETTINGS.items() if f"WANDB_{k.upper()}" not in os.environ
        }
        self.tracked = wandb.init(
            project=os.environ.get("WANDB_PROJECT", PROJECT),
            name=_title(self.run),
            dir=self.run,
            id=known_id,
            resume="allow" if known_id else None,
            reinit="create_new",  # seeds may train side by side
            settings=wandb.Settings(silent=True, **private),
        )
        self.remember(self.tracked.id)
        self.tracked.config.update(self.settings, allow_val_change=True)

    def logged_steps(self) -> Container[int]:
        return range(self.tracked.step)

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        self.tracked.log(dict(metrics), step, commit=True)

    def end(self, state: str) -> None:
        """Offline, W&B starts each log afresh, and a kill cuts one short. So the newest has all."""
        is_offline, newest = self.tracked.offline, Path(self.tracked.dir).parent
        self.tracked.finish(exit_code=int(state != "finished"))
        if is_offline and not self.waiting:
            for log in newest.parent.glob(f"offline-run-*/run-{self.tracked.id}.wandb"):
                if log.parent != newest:
                    durable.remove(log.parent)


class MLflow(Tracker):
    """`mlflow_store` in `run.json` is the path of a store on this machine, or None for a server.

    A server's address is never kept: it may hold a password, and a stranger's run must not choose
    where the user's credentials go.
    """

    name = "mlflow"

    def begin(self, known_id: str | None) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        import mlflow

        logging.getLogger("mlflow").setLevel(logging.WARNING)
        uri, store = mlflow.get_tracking_uri(), folder.record(self.run).get("mlflow_store", "")
        if known_id and store is None and _local_store(uri):
            raise LookupError("The run is on a server. Set MLFLOW_TRACKING_URI to it again.")
        if known_id and store and _holds(Path(store), known_id):
            uri = store if Path(store).is_dir() else _sqlite_uri(store)
        elif store := _local_store(uri):  # MLflow caches a store by its URI, even a relative one
            uri = _sqlite_uri(store, like=uri) if uri.startswith(SQLITE) else store
        self.client: Any = mlflow.MlflowClient(uri)
        self.id = known_id if known_id and self._reopens(known_id) else self._new_run()
        self.remember(self.id, mlflow_store=store)
        self._log_settings()

    def logged_steps(self) -> Container[int]:
        return {point.step for point in self.client.get_metric_history(self.id, "epoch")}

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        now = int(time() * 1000)
        points = [Metric(_mlflow_name(k), v, now, step) for k, v in metrics.items()]
        self.client.log_batch(self.id, points)

    def end(self, state: str) -> None:
        self.client.set_terminated(self.id, state.upper())

    def _reopens(self, known_id: str) -> bool:
        from mlflow import MlflowException

        try:
            self.client.update_run(known_id, status="RUNNING")
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            logger.warning("MLflow has no run %s here, so a new one gets all epochs.", known_id)
            return False
        return True

    def _new_run(self) -> str:
        from mlflow import MlflowException

        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", PROJECT)
        if not self.client.get_experiment_by_name(name):
            with suppress(MlflowException):  # another run has just made it
                self.client.create_experiment(name)
        experiment = self.client.get_experiment_by_name(name).experiment_id
        return self.client.create_run(experiment, run_name=_title(self.run)).info.run_id

    def _log_settings(self) -> None:
        """MLflow never changes a parameter, so one that `resume` has changed becomes a tag."""
        from mlflow.entities import Param, RunTag

        held = self.client.get_run(self.id).data.params
        values = {_mlflow_name(key): str(value) for key, value in self.settings.items()}
        params = [Param(k, v) for k, v in values.items() if k not in held]
        tags = [RunTag(f"resumed.{k}", v) for k, v in values.items() if k in held and held[k] != v]
        self.client.log_batch(self.id, params=params, tags=tags)


TRACKERS: dict[str, type[Tracker]] = {"wandb": WeightsAndBiases, "mlflow": MLflow}


def trackers_of(settings: Settings, stop: Event) -> list[Tracker]:
    return [TRACKERS[name](settings, stop) for name in dict.fromkeys(settings.track)]


def catch_up(run: Path, settings: Settings) -> None:
    """Send a finished run's trackers what they missed. `settings` are those of its seed."""
    for tracker in trackers_of(settings, Event()):
        if tracker.name in folder.record(run).get("trackers_behind", ()):
            with closing(tracker):
                tracker.on_start(run)
                tracker.state = "finished"


def _logged_epochs(run: Path) -> Iterator[tuple[int, dict[str, float]]]:
    """Yield the step and the figures of each row of `progress.csv`."""
    columns, figures = read_columns(run / folder.PROGRESS, ["step"]), {}
    for name in columns:
        with suppress(UserError):  # a column of text, which the user added
            figures[name] = columns[name].tolist()
    for row, step in enumerate(columns["step"]):
        yield int(step), {k: v[row] for k, v in figures.items() if not math.isnan(v[row])}


def _title(run: Path) -> str:
    """Return the end of the run's path, with no folder from outside the working one."""
    path, here = run.resolve(), home().resolve()
    if here in path.parents:
        return "/".join(path.relative_to(here).parts[-3:])
    return "/".join(path.parts[-2:]) if path.name.startswith("seed-") else path.name


def _mlflow_name(name: str) -> str:
    """Return a name that MLflow takes. One that it refused would hold up all that follows."""
    return re.sub(r"[^\w./ -]|(?<![^/])[./]|/$", "_", name)


def _local_store(uri: str) -> str | None:
    """Return the absolute path of MLflow's database or folder, or None if it is on a server."""
    from mlflow.utils.file_utils import local_file_uri_to_path
    from sqlalchemy import make_url

    if uri.startswith(SQLITE):
        return str(Path(make_url(uri).database or "").absolute())
    if uri.startswith("file:") or not ("://" in uri or uri.startswith("databricks")):
        return str(Path(local_file_uri_to_path(uri)).absolute())
    return None


def _sqlite_uri(path: str, like: str = SQLITE) -> str:
    from sqlalchemy import make_url

    return make_url(like).set(database=path).render_as_string()


def _holds(store: Path, run_id: str) -> bool:
    """Return whether a store has a run. MLflow itself would write its tables into any file."""
    if store.is_dir():
        return any(store.glob(f"*/{run_id}/meta.yaml"))
    address = f"{store.absolute().as_uri()}?mode=rw"  # not ro, which cannot recover from a kill
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as database:
        return bool(database.execute("SELECT 1 FROM runs WHERE run_uuid = ?", [run_id]).fetchone())
    return False
