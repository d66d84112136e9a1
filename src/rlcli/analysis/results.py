"""Finding runs, and sorting them into labelled configurations: those that differ only by seed.

Nothing here imports what a run names.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlcli import plugins
from rlcli.errors import UserError, file_access
from rlcli.runs import checkpoints, folder
from rlcli.runs.parts import settings_of
from rlcli.runs.table import read_columns
from rlcli.settings.columns import AGREEMENT
from rlcli.settings.common import Settings
from rlcli.settings.fields import as_flag_value
from rlcli.settings.layers import as_list

INCIDENTAL = ("seed", "save_seconds", "checkpoint_epochs", "track")
Values = dict[str, Any]
PARTS = ("agent", "game", "wrappers", "torso", "callbacks")  # the keys that may name one
DIGITS = 3  # at least. A discount such as 0.9995 gets more, since it is not 1


class LoggedRun(NamedTuple):
    """A run's settings, its `run.json` and its `progress.csv`."""

    folder: Path
    settings: Settings
    record: dict[str, Any]
    progress: Mapping[str, np.ndarray]

    @property
    def score_column(self) -> str:
        if not self.settings.has_game:
            return AGREEMENT
        return "validation_reward" if self.settings.validation_episodes else "train_reward"

    @property
    def last_checkpoint(self) -> Path:
        return self.folder / folder.CHECKPOINTS / checkpoints.LAST

    def table(self, name: str, *needed: str) -> Mapping[str, np.ndarray]:
        """Read a CSV file of the run. One that ended in good order has left no row half written."""
        may_be_torn = self.record.get("state") not in ("finished", "interrupted")
        return read_columns(self.folder / name, needed, may_be_torn=may_be_torn)


class Configuration(NamedTuple):
    """Runs that differ only by their seed. `game` and `label` are short, for headings."""

    game: str
    label: str
    runs: list[LoggedRun]

    @property
    def settings(self) -> Settings:
        return self.runs[0].settings


def find_configurations(paths: Sequence[Path]) -> tuple[list[Configuration], list[str]]:
    """Return the configurations in runs or folders of runs, and notes on what is left out."""
    groups: dict[str, dict[int, LoggedRun]] = defaultdict(dict)
    notes = []
    for run in sorted(map(_read, _runs_under(paths)), key=lambda run: -run.record.get("step", 0)):
        if not len(run.progress.get("step", ())):
            notes.append(f"{run.folder} is left out: it has not finished an epoch.")
            continue
        seeds = groups[repr(sorted(_defining_values(run).items()))]
        if (kept := seeds.setdefault(run.settings.seed, run)) is not run:
            notes.append(f"{run.folder} is left out: it repeats the seed of {kept.folder}.")
    if not groups:
        raise UserError("None of these runs has finished an epoch.\nTry again once one has.")
    every = [_defining_values(next(iter(seeds.values()))) for seeds in groups.values()]
    games = {values["game"] for values in every}
    found = [
        Configuration(
            part_label(values["game"], games),
            _label(values, every),
            [seeds[seed] for seed in sorted(seeds)],
        )
        for values, seeds in zip(every, groups.values(), strict=True)
    ]
    runs = [run for each in found for run in each.runs]
    if unfinished := sum(run.record.get("state") != "finished" for run in runs):
        notes.append(f"{unfinished} of {len(runs)} runs are unfinished, and count as they stand.")
    return sorted(found, key=lambda each: (each.game, each.label)), notes


def _runs_under(paths: Sequence[Path]) -> Iterable[Path]:
    runs: dict[Path, Path] = {}
    for path in paths:
        with file_access(f"open {path}"):
            if not (records := sorted(path.glob(f"**/{folder.RECORD}"))):
                problem = "holds no run that has begun" if path.exists() else "does not exist"
                raise UserError(f"{path} {problem}.\nName runs, or folders of runs.")
        for record in records:
            runs.setdefault(record.resolve(), record.parent)
    return runs.values()


def _read(path: Path) -> LoggedRun:
    record = folder.record(path)
    run = LoggedRun(path, settings_of(path), record, {})
    if record.get("step") or (path / folder.PROGRESS).exists():
        return run._replace(progress=run.table(folder.PROGRESS, "step", "seconds"))
    return run


def _defining_values(run: LoggedRun) -> Values:
    """Return what the runs of one configuration share. Callbacks count: they can end a run."""
    values = {key: value for key, value in run.settings.flat().items() if key not in INCIDENTAL}
    return values | {"callbacks": run.record.get("callbacks") or []}


def _label(values: Values, every: list[Values]) -> str:
    """Return the agent, and what sets this configuration apart. A preset stands for its values."""
    words = [part_label(values["agent"], (other["agent"] for other in every))]
    alike = [v for v in every if (v["game"], v["agent"]) == (values["game"], values["agent"])]
    if any(other["preset"] != values["preset"] for other in alike):
        words.append(values["preset"])
    alike = [other for other in alike if other["preset"] == values["preset"]]
    for key in dict.fromkeys(key for other in alike for key in other):
        others = [other.get(key) for other in alike]
        if any(other != values.get(key) for other in others):
            words.append(setting_label(key, values.get(key), others))
    return " ".join(words)


def _bare(name: str) -> str:
    """Return a part's name and arguments, without its module or file."""
    if match := plugins.NAME.fullmatch(name := name.strip("<>")):
        return match["name"] + (match["arguments"] or "").removesuffix("()")
    return name.rpartition(":")[2]


def part_label(value: Any, others: Iterable[Any] = ()) -> str:
    """Return the shortest text for a part, or a list of them, that none of the `others` shares."""
    names = _names(value)
    rivals = [each for each in map(_names, others) if each != names]
    for shorten in (_bare, plugins.short):
        if all([*map(shorten, each)] != [*map(shorten, names)] for each in rivals):
            return "+".join(map(shorten, names)) or "none"
    return "+".join(names)


def setting_label(key: str, value: Any, others: Iterable[Any] = ()) -> str:
    """Return `key=value`, for a value that is to be told from the `others` of that key."""
    text = part_label(value, others) if key in PARTS else value_label(value, others)
    return f"{key.removeprefix('game_args.')}={text}"


def value_label(value: Any, others: Iterable[Any] = ()) -> str:
    """Return a value as one would type it, but a number rounded as far as the `others` allow."""
    if not isinstance(value, float):
        return as_flag_value(value) or "none"
    rivals = [other for other in others if isinstance(other, float) and other != value]
    for digits in range(DIGITS, 18):
        rounded = float(f"{value:.{digits}g}")
        if all(float(f"{other:.{digits}g}") != rounded for other in rivals) and (
            rounded != 1 or value == 1
        ):
            break
    return str(rounded)


def _names(value: Any) -> list[str]:
    return [str(name) for name in as_list(value or [])]
