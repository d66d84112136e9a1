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
from rlcli.tuning.study import ENDING, STATES
from rlcli.tuning.trainer import Trainer

WAIT_SECONDS = 0.1
MOST_FAILURES = 3  # in a row, after which the fault is taken to be in the game or the machine
MOST_KILLS = 2  # of one trial's worker, after which the trial is taken to be their cause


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
        trials = self.study.get_trials(deepcopy=False)
        begun = sum(trial.state != TrialState.FAIL for trial in trials)
        return not begun or (begun < self.budget.trials and not is_late(self.search))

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
        """Train it, and tell the study how it ended."""
        number, out = frozen.number, self.search.trial_folder(frozen.number)
        trial = optuna.Trial(self.study, number)  # in a journal of one study, that is its id
        try:
            _count_kills(trial, out)
            self.trainer.train(self.search.settings_of(frozen), out, Pruning(trial, self.search))
        except DivergedError:
            trial.set_user_attr(ENDING, "diverged")
        except UserError as error:
            if number == DEFAULT:
                raise
            trial.set_user_attr("error", str(error))
            trial.set_user_attr(ENDING, "failed")
        if ending := trial.user_attrs.get(ENDING):
            self.study.tell(number, state=STATES[ending])
        else:
            scores = self.study.trials[number].intermediate_values
            self.study.tell(number, scores[max(scores)])
        self.failures = self.failures + 1 if ending == "failed" else 0
        if self.failures == MOST_FAILURES:
            cause = trial.user_attrs["error"]
            raise UserError(f"{MOST_FAILURES} trials in a row failed, the last with:\n{cause}")

    def _run_finalist(self, trial: FrozenTrial, seed: int) -> None:
        out = self.search.final_folder(trial.number, seed)
        try:
            if not folder.has_finished(out):
                self.trainer.train(self.search.final_settings(trial, seed), out)
        except UserError:
            if folder.record_if_begun(out).get("state") != "failed":  # which the verdict shows
                raise


class Pruning:
    """The callback that reports each validation, and ends a trial that is poor or out of time."""

    def __init__(self, trial: optuna.Trial, search: Search) -> None:
        self.trial, self.search = trial, search

    def __call__(self, epoch: EpochEnd) -> bool:
        trial, settings, score = self.trial, self.search.default, epoch.metrics["validation_reward"]
        assert score is not None
        # The pruner compares equal steps, and an epoch ends only with a trial's own rollout.
        is_last = epoch.step >= settings.steps
        epochs = epoch.step // settings.epoch_steps
        trial.report(score, settings.steps if is_last else epochs * settings.epoch_steps)
        if trial.number == DEFAULT or is_last:
            return False
        ending = "pruned" if trial.should_prune() else "out of time" if is_late(self.search) else ""
        if ending:
            trial.set_user_attr(ENDING, ending)
        return bool(ending)


def is_late(search: Search) -> bool:
    return time.time() > (search.request.deadline or math.inf)


def _count_kills(trial: optuna.Trial, run: Path) -> None:
    """Raise `UserError` if a trial keeps ending its worker, as by running out of memory."""
    if folder.record_if_begun(run).get("state") in ("running", "failed"):
        trial.set_user_attr("kills", kills := trial.user_attrs.get("kills", 0) + 1)
        if kills >= MOST_KILLS and trial.number != DEFAULT:
            raise UserError(f"Its worker died {kills} times.")


def work(out: Path, request: dict[str, Any]) -> None:
    Worker(Search.of(Request.parse(request), out)).work()


if __name__ == "__main__":
    serve(work)
