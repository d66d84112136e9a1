"""The process that trains a search's runs: trials while there are any, then the later stages.

`python -m rlcli.experiments.tuning.worker REQUEST FOLDER`.

Any number may work on one folder. Each holds a lock for the run that it trains, so a run whose lock
is free has lost its worker, and is taken over.
"""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock, Timeout
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState

from rlcli.errors import DivergedError, UserError
from rlcli.experiments.settings import Request
from rlcli.experiments.tuning import study as studies
from rlcli.experiments.tuning.layout import FINALISTS, HELD_OUT, LOCKS
from rlcli.experiments.tuning.search import DEFAULT, Search
from rlcli.experiments.tuning.study import ENDING, STATES, EditedError, present_digests
from rlcli.experiments.tuning.trainer import Trainer
from rlcli.experiments.tuning.verdict import read_stage, score_of, validations_of
from rlcli.experiments.worker import serve
from rlcli.runs import durable, folder
from rlcli.settings.common import Settings
from rlcli.training.callbacks import EpochEnd

WAIT_SECONDS = 0.1
MOST_FAILURES = 3  # in a row, after which the fault is taken to be in the game or the machine
MOST_KILLS = 2  # of one trial's worker, after which the trial is taken to be their cause


class Worker:
    def __init__(self, search: Search) -> None:
        self.search, self.budget = search, search.request.budget
        self.study, self.storage = studies.open_study(search)
        self.trainer, self.originals = Trainer(search), studies.Originals(search, self.study)
        self.failures = 0

    def work(self) -> None:
        self.originals.check(present_digests(self.search))
        while self._wants_trials() or studies.running(self.study):
            with ExitStack() as held:
                if trial := self._next_trial(held):
                    self._run_trial(trial)
                else:
                    time.sleep(WAIT_SECONDS)
        self._run_stage(FINALISTS)
        self._run_stage(HELD_OUT)

    def _wants_trials(self) -> bool:
        trials = self.study.get_trials(deepcopy=False)
        begun = sum(trial.state != TrialState.FAIL for trial in trials)
        return not begun or (begun < self.budget.trials and not is_late(self.search))

    def _lock(self, name: object) -> FileLock:
        return FileLock(self.search.out / LOCKS / str(name))

    def _next_trial(self, held: ExitStack) -> FrozenTrial | None:
        """Hold a trial that has lost its worker, or else a new one if more are wanted."""
        with self._lock("choosing"):
            for trial in studies.running(self.study):
                with suppress(Timeout):
                    held.enter_context(self._lock(trial.number).acquire(timeout=0))
                    if not self.storage.get_trial(trial.number).state.is_finished():  # meanwhile
                        return trial
            if not self._wants_trials():
                return None
            trial = studies.ask(self.study, self.search)
            held.enter_context(self._lock(trial.number))
            return trial

    def _run_trial(self, frozen: FrozenTrial) -> None:
        """Train it, and tell the study how it ended."""
        number, out = frozen.number, self.search.trial_folder(frozen.number)
        trial = optuna.Trial(self.study, number)  # in a journal of one study, that is its id
        pruning = Pruning(self.study, self.storage, number, self.search)
        try:
            _count_kills(trial, out)
            self._train(self.search.settings_of(frozen), out, pruning)
        except EditedError:
            if number != DEFAULT:  # which begins again, since no other trial can take its place
                trial.set_user_attr(ENDING, "discarded")
                self.study.tell(number, state=STATES["discarded"])
            raise
        except DivergedError:
            trial.set_user_attr(ENDING, "diverged")
        except UserError as error:
            if number == DEFAULT:
                raise
            trial.set_user_attr("error", str(error))
            trial.set_user_attr(ENDING, "failed")
        attributes = self.storage.get_trial_user_attrs(number)
        if ending := attributes.get(ENDING):
            self.study.tell(number, state=STATES[ending])
        else:
            self.study.tell(number, score_of(self.search, out))
        self.failures = self.failures + 1 if ending == "failed" else 0
        if self.failures == MOST_FAILURES:
            cause = attributes["error"]
            raise UserError(f"{MOST_FAILURES} trials in a row failed, the last with:\n{cause}")

    def _run_stage(self, stage: str) -> None:
        """Train the runs that no other worker holds. Then wait for theirs, or take them over."""
        runs = [
            (self._lock(f"{each.trial.number}-{seed}"), each.trial, seed, out)
            for each in read_stage(self.search, self.study, stage)
            for seed, out in self.search.final_folders(stage, each.trial.number).items()
        ]
        for lock, trial, seed, out in runs:
            with suppress(Timeout), lock.acquire(timeout=0):
                if not folder.has_finished(out):
                    self._run_finalist(trial, seed, out)
        for lock, trial, seed, out in runs:
            with lock:
                if folder.record_if_begun(out).get("state") not in ("finished", "failed"):
                    self._run_finalist(trial, seed, out)

    def _run_finalist(self, trial: FrozenTrial, seed: int, out: Path) -> None:
        try:
            self._train(self.search.final_settings(trial, seed), out)
        except UserError:
            if folder.record_if_begun(out).get("state") != "failed":  # which the verdict shows
                raise

    def _train(self, settings: Settings, out: Path, *callbacks: Callable[[EpochEnd], bool]) -> None:
        """Train a run. If a file was edited meanwhile, the run may have used either version."""
        try:
            endings = self.trainer.train(settings, out, *callbacks)
        finally:
            try:
                self.originals.check(present_digests(self.search))
                self.originals.add(out)
            except EditedError:
                durable.remove(out)
                raise
        for each in endings:
            each.signal_again()


@dataclass
class Pruning:
    """The callback that reports each validation, and ends a trial that is poor or out of time."""

    study: optuna.Study
    storage: BaseStorage
    number: int
    search: Search

    def __call__(self, epoch: EpochEnd) -> bool:
        settings, score = self.search.default, epoch.metrics[self.search.column]
        assert score is not None
        # The pruner compares equal steps, and an epoch ends only with a trial's own rollout.
        step = epoch.step - epoch.step % settings.epoch_steps
        before = max(
            (x for x in validations_of(self.search, epoch.run) if x < epoch.step), default=0
        )
        is_last = epoch.step >= settings.steps or step <= before  # the latter by `max_seconds`
        # Unlike `Trial.report`, this replaces what an abandoned attempt reported at that step.
        step = min(epoch.step, settings.steps) if is_last else step
        self.storage.set_trial_intermediate_value(self.number, step, score)
        if self.number == DEFAULT or is_last:
            return False
        trial = optuna.Trial(self.study, self.number)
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
