"""The process that trains a search's runs: trials while there are any, then the finalists.

`python -m rlcli.tuning.worker REQUEST FOLDER`. Any number may work on one folder. Each holds a
lock for the run that it trains, so a run whose lock is free has lost its worker, and is taken over.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock, Timeout
from optuna.trial import FrozenTrial, TrialState

from rlcli.errors import DivergedError, UserError
from rlcli.experiments.worker import serve
from rlcli.runs import folder
from rlcli.training.callbacks import EpochEnd
from rlcli.tuning import study as studies
from rlcli.tuning.search import DEFAULT, Search
from rlcli.tuning.settings import Request
from rlcli.tuning.trainer import Trainer
from rlcli.tuning.verdict import DIVERGED

WAIT_SECONDS = 0.1
MOST_FAILURES = 3  # in a row, after which the fault is taken to be in the game or the machine


class Worker:
    def __init__(self, search: Search) -> None:
        self.search, self.budget = search, search.request.budget
        self.study, self.trainer = studies.open_study(search), Trainer(search)
        self.failures = 0

    def work(self) -> None:
        while self._wants_trials() or studies.running(self.study):
            with self._next_trial() as trial:
                if trial:
                    self._run_trial(trial)
            if not trial:
                time.sleep(WAIT_SECONDS)
        for trial in studies.finalists(self.study, self.budget.finalists):
            for seed in self.search.fresh_seeds:
                with suppress(Timeout), self._lock(f"{trial.number}-{seed}").acquire(timeout=0):
                    self._run_finalist(trial, seed)

    def _wants_trials(self) -> bool:
        begun = len(studies.ended(self.study)) + len(studies.running(self.study))
        return not begun or (begun < self.budget.trials and not self._is_late())

    def _is_late(self) -> bool:
        return time.time() > (self.search.request.deadline or math.inf)

    def _lock(self, name: object) -> FileLock:
        return FileLock(self.search.out / studies.LOCKS / str(name))

    @contextmanager
    def _next_trial(self) -> Iterator[FrozenTrial | None]:
        """Hold a trial that has lost its worker, or else a new one if more are wanted."""
        with self._lock("choosing"):
            trial, lock = self._abandoned()
            if not trial and self._wants_trials():
                trial = studies.ask(self.study, self.search)
                lock = self._lock(trial.number)
                lock.acquire()
        try:
            yield trial
        finally:
            if lock:
                lock.release()

    def _abandoned(self) -> tuple[FrozenTrial, FileLock] | tuple[None, None]:
        for trial in studies.running(self.study):
            with suppress(Timeout):
                (lock := self._lock(trial.number)).acquire(timeout=0)
                if trial.number in (each.number for each in studies.running(self.study)):
                    return trial, lock
                lock.release()  # it has just ended
        return None, None

    def _run_trial(self, frozen: FrozenTrial) -> None:
        """Train it, and tell the study. A trial that diverges is pruned, which counts as poor."""
        number, out = frozen.number, self.search.trial_folder(frozen.number)
        trial = optuna.Trial(self.study, number)  # in a journal of one study, that is its id
        try:
            self.trainer.train(self.search.settings_of(frozen), out, Pruning(trial, self))
        except DivergedError:
            trial.set_user_attr(DIVERGED, True)
            self.study.tell(number, state=TrialState.PRUNED)
        except UserError as error:
            if number == DEFAULT:
                raise
            trial.set_user_attr("error", str(error))
            self.study.tell(number, state=TrialState.FAIL)
            if (failures := self.failures + 1) == MOST_FAILURES:
                raise UserError(
                    f"{failures} trials in a row failed, the last with:\n{error}"
                ) from error
            self.failures = failures
        else:
            self.failures, scores = 0, self.study.trials[number].intermediate_values
            if trial.user_attrs.get("pruned"):
                self.study.tell(number, state=TrialState.PRUNED)
            else:
                self.study.tell(number, scores[max(scores)])

    def _run_finalist(self, trial: FrozenTrial, seed: int) -> None:
        out = self.search.final_folder(trial.number, seed)
        if not (folder.has_finished(out) or folder.record_if_begun(out).get(DIVERGED)):
            try:
                self.trainer.train(self.search.final_settings(trial, seed), out)
            except DivergedError:
                folder.update(out, **{DIVERGED: True})


class Pruning:
    """The callback that reports each validation, and ends a trial that is poor or out of time."""

    def __init__(self, trial: optuna.Trial, worker: Worker) -> None:
        self.trial, self.worker = trial, worker

    def __call__(self, epoch: EpochEnd) -> bool:
        trial, score = self.trial, epoch.metrics["validation_reward"]
        assert score is not None
        trial.report(score, epoch.step)
        may_end = trial.number != DEFAULT and epoch.step < self.worker.search.default.steps
        if ends := may_end and (self.worker._is_late() or trial.should_prune()):
            trial.set_user_attr("pruned", True)
        return ends


def work(out: Path, request: dict[str, Any]) -> None:
    Worker(Search.of(Request.parse(request), out)).work()


if __name__ == "__main__":
    serve(work)
