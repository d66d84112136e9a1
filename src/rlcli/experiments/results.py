"""Finding runs, and sorting them into configurations: those that differ only by their seed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rlcli.errors import UserError, file_access
from rlcli.runs import folder
from rlcli.runs.table import Columns, read_columns
from rlcli.settings.common import Settings
from rlcli.settings.fields import as_flag_value

INCIDENTAL = ("seed", "save_seconds", "checkpoint_epochs")


class Result(NamedTuple):
    folder: Path
    settings: Settings
    record: dict[str, Any]
    progress: Columns

    @property
    def score_column(self) -> str:
        return "validation_reward" if self.settings.validation_episodes else "train_reward"


class Configuration(NamedTuple):
    game: str
    label: str
    runs: list[Result]


def gather(paths: Sequence[Path]) -> tuple[list[Configuration], list[str]]:
    """The configurations in runs or folders of runs, by game, and notes on what was left out."""
    groups: dict[str, dict[int, Result]] = defaultdict(dict)
    notes = []
    for run in sorted(map(_read, _runs_under(paths)), key=lambda run: -run.record.get("step", 0)):
        if not len(run.progress.get("step", ())):
            notes.append(f"{run.folder} is left out: it has not finished an epoch.")
            continue
        seeds = groups[repr(sorted(_essence(run.settings).items()))]
        if (kept := seeds.setdefault(run.settings.seed, run)) is not run:
            notes.append(f"{run.folder} is left out: it repeats the seed of {kept.folder}.")
    if not groups:
        raise UserError("None of these runs has finished an epoch.\nTry again once one has.")
    kinds = [_essence(next(iter(seeds.values())).settings) for seeds in groups.values()]
    found = [
        Configuration(kind["game"], _label(kind, kinds), [seeds[seed] for seed in sorted(seeds)])
        for kind, seeds in zip(kinds, groups.values(), strict=True)
    ]
    runs = [run for each in found for run in each.runs]
    if unfinished := sum(run.record.get("state") != "finished" for run in runs):
        notes.append(f"{unfinished} of {len(runs)} runs are unfinished, and count as they stand.")
    return sorted(found, key=lambda each: (each.game, each.label)), notes


def by_game(configurations: Iterable[Configuration]) -> dict[str, list[Configuration]]:
    games = defaultdict(list)
    for configuration in configurations:
        games[configuration.game].append(configuration)
    return games


def _runs_under(paths: Sequence[Path]) -> Iterator[Path]:
    seen = set()
    for path in paths:
        with file_access(f"open {path}"):
            if not (records := sorted(path.glob(f"**/{folder.RECORD}"))):
                problem = "holds no run that has begun" if path.exists() else "does not exist"
                raise UserError(f"{path} {problem}.\nName runs, or folders of runs.")
        for record in records:
            if record.resolve() not in seen:
                seen.add(record.resolve())
                yield record.parent


def _read(run: Path) -> Result:
    record, settings = folder.record(run), folder.settings_of(run)
    has_rows = record.get("step") or (run / folder.PROGRESS).exists()
    progress = read_columns(run / folder.PROGRESS, needed=("step", "seconds")) if has_rows else {}
    return Result(run, settings, record, progress)


def _essence(settings: Settings) -> dict[str, Any]:
    return {key: value for key, value in settings.flat().items() if key not in INCIDENTAL}


def _label(kind: dict[str, Any], kinds: list[dict[str, Any]]) -> str:
    """The agent, and what tells it from its like. A preset stands for all that it changes."""
    words = [kind["agent"]]
    alike = [k for k in kinds if (k["game"], k["agent"]) == (kind["game"], kind["agent"])]
    if any(other["preset"] != kind["preset"] for other in alike):
        words.append(kind["preset"])
    alike = [other for other in alike if other["preset"] == kind["preset"]]
    for key in dict.fromkeys(key for other in alike for key in other):
        if any(other.get(key) != kind.get(key) for other in alike):
            value = as_flag_value(kind.get(key)) or "none"
            words.append(f"{key.removeprefix('game_args.')}={value}")
    return " ".join(words)
