"""A search's Optuna study, a journal file in its folder, with the digests of the user's files.

Scores from before and after an edit to one of those cannot be compared.
"""

import hashlib
import os
import threading
import warnings
from collections.abc import Collection, Generator, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import optuna
from filelock import FileLock
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from rlcli.errors import UserError, file_access
from rlcli.experiments.tuning import layout
from rlcli.experiments.tuning.layout import JOURNAL, LOCKS, STUDY_NAME
from rlcli.experiments.tuning.search import DEFAULT, Search
from rlcli.experiments.tuning.space import point_of
from rlcli.runs import checkpoints, durable, folder, migrations
from rlcli.system.paths import home
from rlcli.training.config import resolve

SOURCES = "sources"  # the attribute with the digests of the files that the search began with
# The attribute that says why a trial is not complete, and Optuna's state for each reason. The
# sampler takes a pruned trial for a poor one. It ignores a failed one, which `--trials` does too.
ENDING = "ending"
STATES = {
    **dict.fromkeys(("pruned", "diverged"), TrialState.PRUNED),
    **dict.fromkeys(("failed", "out of time", "discarded"), TrialState.FAIL),
}
STARTUP_TRIALS = 5  # that finish before any is pruned
WARMUP_SHARE = 1 / 3  # of a trial's steps, before which it is not pruned
Digests = Mapping[str, int | str]  # by a file's name


class Journal(JournalFileBackend):
    """A search's journal, read with each setting under the name that is `known` today."""

    def __init__(self, out: Path, known: Collection[str]) -> None:
        # The system frees this lock when its holder is killed; Optuna's own would stay.
        lock: Any = FileLock(out / LOCKS / "journal")
        super().__init__(str(out / JOURNAL), lock)
        self.known = known

    def read_logs(self, log_number_from: int) -> Generator[dict[str, Any], None, None]:
        for entry in super().read_logs(log_number_from):
            if "param_name" in entry:
                (entry["param_name"],) = self._renamed({entry["param_name"]: None})
            for key in entry.keys() & {"params", "distributions"}:
                entry[key] = self._renamed(entry[key])
            if identity := entry.get("user_attr", {}).get("search"):
                space = {"the space": self._renamed(identity["the space"])}
                entry["user_attr"]["search"] = self._renamed(identity) | space
            yield entry

    def _renamed(self, values: dict[str, Any]) -> dict[str, Any]:
        return migrations.renamed(values, self.known)


def open_study(search: Search) -> tuple[optuna.Study, JournalStorage]:
    """Read a study that has begun, and check that it is this search's. No file is changed."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    path, warmup = search.out / JOURNAL, int(WARMUP_SHARE * search.default.steps)
    pruner = optuna.pruners.MedianPruner(STARTUP_TRIALS, n_warmup_steps=warmup)
    try:
        with file_access(f"open {path}"):
            storage = JournalStorage(Journal(search.out, type(search.default).model_fields))
            study = optuna.load_study(storage=storage, study_name=STUDY_NAME, pruner=pruner)
            stored = study.user_attrs["search"]  # a later release may have more settings
    except UserError:
        raise
    except (AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged.\nCopy it again, or choose another --out.") from error
    identity = search.identity()
    for key in (key for key in stored if stored[key] != identity.get(key)):
        raise UserError(
            f"{search.out} holds another search: {key} differs.\n"
            "Choose another --out, or give the command that began it."
        )
    return study, storage


@contextmanager
def claimed(search: Search, digests: Digests) -> Iterator[optuna.Study]:
    """Hold the folder against other searches, and begin the study or check that it is this one."""
    out = search.out
    layout.check_usable(out)
    with file_access(f"use {out} for the search"):
        out.mkdir(parents=True, exist_ok=True)
    with folder.locked(out, name=folder.EXPERIMENT_LOCK):
        if not (out / JOURNAL).exists():
            _begin(out / JOURNAL, search.identity())
        study, _ = open_study(search)
        Originals(search, study).check(digests)
        _drop_torn_line(out / JOURNAL)
        if SOURCES not in study.user_attrs:
            with file_access(f"write {out / JOURNAL}"):
                study.set_user_attr(SOURCES, digests)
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
    seed = search.first_seed + len(study.get_trials(deepcopy=False))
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


def _begin(journal: Path, identity: dict[str, Any]) -> None:
    """The journal appears with the identity in it, by which the folder is known to be a search."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with file_access(f"write {journal}"), durable.replacing(journal) as draft:
        lock: Any = threading.Lock()  # no other process knows the draft
        storage = JournalStorage(JournalFileBackend(str(draft), lock))
        study = optuna.create_study(storage=storage, study_name=STUDY_NAME, direction="maximize")
        study.set_user_attr("search", identity)


def _drop_torn_line(journal: Path) -> None:
    """A power cut may leave half a line, to which Optuna would join the next."""
    with file_access(f"write {journal}"), journal.open("a+b") as file:
        file.seek(0)
        file.truncate(file.read().rfind(b"\n") + 1)


class EditedError(UserError):
    """A file differs from the one that a search began with."""

    def __init__(self, name: object, out: Path) -> None:
        super().__init__(
            f"{name} was edited after the search in {out} began, so its scores could not be "
            "compared.\nUndo the edit, or choose another --out."
        )


class Originals:
    """The digests that a search began with, and those that its runs have recorded since."""

    def __init__(self, search: Search, study: optuna.Study) -> None:
        self.out, self.digests = search.out, dict(study.user_attrs.get(SOURCES, {}))
        for run in layout.runs_in(self.out):
            self.add(run)

    def add(self, run: Path) -> None:
        """Check a run's files. It may know some that the search did not at first."""
        self.check(recorded := folder.record_if_begun(run).get("sources", {}))
        self.digests |= recorded

    def check(self, digests: Digests) -> None:
        if edited := [name for name, x in digests.items() if self.digests.get(name, x) != x]:
            raise EditedError(min(edited), self.out)


def present_digests(search: Search) -> Digests:
    """Digest the user's code, the files that the game's arguments name, and `--init-from`.

    Each trial reads `--config` again, so that must still give the same values.
    """
    request = search.request
    fresh = resolve(request.agent, request.flags, request.config)  # a game digests as it is made
    if fresh.chosen != search.resolved.chosen:
        raise EditedError(request.config, search.out)
    digests: dict[str, int | str] = dict(fresh.sources())
    for value in jax.tree.leaves(fresh.settings.game_args):
        if isinstance(value, str) and os.path.isfile(home() / value):  # noqa: PTH113  (any text)
            with file_access(f"read {value}"), (home() / value).open("rb") as file:
                digests[f"The file {value}"] = hashlib.file_digest(file, "sha256").hexdigest()
    if start := fresh.start:
        policy = checkpoints.digest(start.checkpoint.arrays)
        digests[f"The policy in {fresh.settings.init_from}"] = policy
    return digests
