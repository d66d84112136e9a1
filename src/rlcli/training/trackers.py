"""Callbacks that log a run to Weights & Biases or to MLflow, as `--track` asks."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event
from time import time
from typing import Any, ClassVar

from rlcli.runs import folder
from rlcli.settings.common import Settings
from rlcli.training.callbacks import EpochEnd

PROJECT = "rlcli"  # unless the tracker's own environment variable names another


class Tracker(ABC):
    """Logs the settings and each epoch. After its first failure, the run goes on without it.

    The id of the tracked run is kept in `run.json`, so that `resume` adds to the same one.
    """

    name: ClassVar[str]

    def __init__(self, settings: Settings, stop: Event) -> None:
        self.settings, self.stop = settings.flat(), stop
        self.is_open, self.has_failed, self.state = False, False, "failed"

    @abstractmethod
    def begin(self, run: Path, known_id: str | None) -> str:
        """Open the tracked run, or make one. Return its id."""

    @abstractmethod
    def log(self, step: int, metrics: Mapping[str, float]) -> None: ...

    @abstractmethod
    def end(self, state: str) -> None: ...

    def on_start(self, run: Path) -> None:
        ids = folder.record(run).get("tracked", {})
        with self._never_failing():
            folder.update(run, tracked=ids | {self.name: self.begin(run, ids.get(self.name))})
            self.is_open = True

    def __call__(self, epoch: EpochEnd) -> None:
        if not self.has_failed:
            with self._never_failing():
                self.log(epoch.step, {k: v for k, v in epoch.metrics.items() if v is not None})

    def on_end(self) -> None:
        self.state = "killed" if self.stop.is_set() else "finished"

    def close(self) -> None:
        if self.is_open:
            with self._never_failing():
                self.end(self.state)

    @contextmanager
    def _never_failing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self.has_failed:
                message = "%s failed, and the run goes on without it: %s"
                logging.getLogger("rlcli").warning(message, self.name, error)
            self.has_failed = True


class WeightsAndBiases(Tracker):
    name = "wandb"

    def begin(self, run: Path, known_id: str | None) -> str:
        import wandb

        self.tracked = wandb.init(
            project=os.environ.get("WANDB_PROJECT", PROJECT),
            name=_title(run),
            dir=run,
            id=known_id,
            resume="allow" if known_id else None,
            reinit="create_new",  # seeds may train side by side
            settings=wandb.Settings(console="off", silent=True),
        )
        self.tracked.config.update(self.settings, allow_val_change=True)
        return self.tracked.id

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        self.tracked.log(dict(metrics), step, commit=True)

    def end(self, state: str) -> None:
        self.tracked.finish(exit_code=int(state != "finished"))


class MLflow(Tracker):
    name = "mlflow"

    def begin(self, run: Path, known_id: str | None) -> str:
        from mlflow import MlflowClient, MlflowException
        from mlflow.entities import Param

        logging.getLogger("mlflow").setLevel(logging.WARNING)
        self.client: Any = MlflowClient()
        if known_id:
            self.id = known_id
            self.client.update_run(known_id, status="RUNNING")
            return known_id
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", PROJECT)
        if not self.client.get_experiment_by_name(name):
            with suppress(MlflowException):  # another run has just made it
                self.client.create_experiment(name)
        experiment: Any = self.client.get_experiment_by_name(name)
        self.id = self.client.create_run(experiment.experiment_id, run_name=_title(run)).info.run_id
        self.client.log_batch(self.id, params=[Param(k, str(v)) for k, v in self.settings.items()])
        return self.id

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        now = int(time() * 1000)
        self.client.log_batch(self.id, [Metric(k, v, now, step) for k, v in metrics.items()])

    def end(self, state: str) -> None:
        self.client.set_terminated(self.id, state.upper())


TRACKERS: dict[str, type[Tracker]] = {"wandb": WeightsAndBiases, "mlflow": MLflow}


def trackers_of(settings: Settings, stop: Event) -> list[Tracker]:
    return [TRACKERS[name](settings, stop) for name in dict.fromkeys(settings.track)]


def _title(run: Path) -> str:
    """Return the run's path from the working folder, or the end of it."""
    return "/".join(part for part in Path(os.path.relpath(run)).parts[-3:] if part != "..")
