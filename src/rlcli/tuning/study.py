"""A search's Optuna study, which is a journal file in its folder."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from rlcli.errors import UserError, file_access
from rlcli.runs import folder
from rlcli.tuning.search import DEFAULT, Search
from rlcli.tuning.space import point_of

JOURNAL, STUDY_NAME, LOCKS = "study.log", "rlcli", ".locks"
# The attribute that says why a trial is not complete, and Optuna's state for each reason. The
# sampler takes a pruned trial for a poor one. It ignores a failed one, which `--trials` does too.
ENDING = "ending"
STATES = {
    **dict.fromkeys(("pruned", "diverged"), TrialState.PRUNED),
    **dict.fromkeys(("failed", "out of time"), TrialState.FAIL),
}
STARTUP_TRIALS = 5  # that finish before any is pruned
WARMUP_SHARE = 1 / 3  # of a trial's steps, before which it is not pruned


def open_study(search: Search) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    path, warmup = search.out / JOURNAL, int(WARMUP_SHARE * search.default.steps)
    try:
        with file_access(f"open {path}"):
            # The system frees this lock when its holder is killed; Optuna's own would stay.
            lock: Any = FileLock(search.out / LOCKS / "journal")
            return optuna.create_study(
                storage=JournalStorage(JournalFileBackend(str(path), lock)),
                study_name=STUDY_NAME,
                direction="maximize",
                pruner=optuna.pruners.MedianPruner(STARTUP_TRIALS, n_warmup_steps=warmup),
                load_if_exists=True,
            )
    except UserError:
        raise
    except (AssertionError, LookupError, TypeError, ValueError) as error:
        raise UserError(f"{path} is no journal of Optuna's.\nChoose another --out.") from error


@contextmanager
def claimed(search: Search) -> Iterator[optuna.Study]:
    """Hold the folder against other searches, and begin the study or check that it is this one."""
    out = search.out
    with file_access(f"use {out} for the search"):
        is_taken = out.exists() and any(out.glob("[!.]*")) and not (out / JOURNAL).exists()
        if is_taken or out.is_file():
            raise UserError(f"{out} holds something other than a search.\nChoose another --out.")
        out.mkdir(parents=True, exist_ok=True)
    with folder.locked(out, name=folder.EXPERIMENT_LOCK):
        _drop_torn_line(out / JOURNAL)
        study, identity = open_study(search), search.identity()
        if "search" not in study.user_attrs:
            study.set_user_attr("search", identity)
        stored = study.user_attrs["search"]  # a later release may have more settings than these
        for key in (key for key in stored if stored[key] != identity.get(key)):
            raise UserError(
                f"{out} holds another search: {key} differs.\n"
                "Choose another --out, or give the command that began it."
            )
        yield study


def ended(study: optuna.Study) -> list[FrozenTrial]:
    return study.get_trials(deepcopy=False, states=(TrialState.COMPLETE, TrialState.PRUNED))


def running(study: optuna.Study) -> list[FrozenTrial]:
    return study.get_trials(deepcopy=False, states=(TrialState.RUNNING,))


def ask(study: optuna.Study, search: Search) -> FrozenTrial:
    """Begin a trial. The first has the default's values."""
    if not study.get_trials(deepcopy=False):
        point = point_of(search.default, search.space)
        space = {key: search.space[key] for key in point}
        first = optuna.trial.create_trial(
            state=TrialState.RUNNING, params=point, distributions=space
        )
        study.add_trial(first)
        return study.trials[DEFAULT]
    seed = search.default.seed + len(study.get_trials(deepcopy=False))
    # With `group`, it does not matter that the default may lack a setting of the space.
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        study.sampler = optuna.samplers.TPESampler(seed=seed, multivariate=True, group=True)
    number = study.ask(search.space).number
    return study.get_trials(deepcopy=False)[number]


def finalists(study: optuna.Study, count: int) -> list[FrozenTrial]:
    """Return the default, then the best others. A tie goes to the one that learned sooner."""
    default, *others = study.get_trials(deepcopy=False)

    def rank(trial: FrozenTrial) -> tuple[float, float]:
        return trial.values[0], sum(trial.intermediate_values.values())

    complete = (trial for trial in others if trial.state == TrialState.COMPLETE)
    return [default, *sorted(complete, key=rank, reverse=True)[:count]]


def _drop_torn_line(journal: Path) -> None:
    """A power cut may leave half a line, to which Optuna would join the next."""
    with file_access(f"write {journal}"), journal.open("a+b") as file:
        file.seek(0)
        file.truncate(file.read().rfind(b"\n") + 1)
