"""Which of several runs is meant by a part that the user names again, as with `compare --torso`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlcli import plugins
from rlcli.analysis.final import last_checkpoint
from rlcli.analysis.labels import part_label
from rlcli.analysis.results import LoggedRun
from rlcli.errors import UserError
from rlcli.plugins.trust import UntrustedRun
from rlcli.runs import checkpoints, folder
from rlcli.runs.parts import Parts, check_stored
from rlcli.settings.layers import as_list, underscored

FLAGS = {"agent": "--agent", "game": "--game", "wrappers": "--wrapper", "torso": "--torso"}


def parts_by_run(runs: Sequence[LoggedRun], given: Parts) -> dict[Path, Parts]:
    """Return the parts that each run is opened with. A game argument goes to those that have it."""
    parts: dict[Path, dict[str, Any]] = {run.folder: {} for run in runs}
    for key in FLAGS:
        if (value := getattr(given, key)) is not None:
            for run in _runs_meant(runs, key, value):
                parts[run.folder][key] = value
    for key, value in underscored(given.game_args or {}).items():
        if not (
            meant := [
                run for run in runs if {key, key.partition(".")[0]} & run.settings.game_args.keys()
            ]
        ):
            raise UserError(f"No run has the game argument {key}.\nLeave out that --game-arg.")
        for run in meant:
            parts[run.folder].setdefault("game_args", {})[key] = value
    return {run: Parts(**named, trust=given.trust) for run, named in parts.items()}


def check_together(parts: dict[Path, Parts]) -> None:
    """Apply the rule for a stranger's run to runs that came together, before any is played.

    So one of them cannot name code that lies in another.
    """
    folders = {each for run in parts for each in folder.received(run).folders}
    for run, given in parts.items():
        together = UntrustedRun(*folders, trust=given.trust)
        _, checkpoint = checkpoints.find(last_checkpoint(run))
        try:
            check_stored(checkpoint.settings, together, given)
        except UserError as error:
            raise UserError(f"In {run}:\n{error}") from error


def _runs_meant(runs: Sequence[LoggedRun], key: str, value: Any) -> list[LoggedRun]:
    """Return the runs whose part has that name or, failing that, those with the user's only one."""
    stored = [(run, getattr(run.settings, key)) for run in runs]
    if alike := [run for run, name in stored if part_label(name) == part_label(value)]:
        return alike
    own = [(run, name) for run, name in stored if any(map(plugins.is_name, as_list(name or [])))]
    if len({name for _, name in own}) != 1:
        names = ", ".join(dict.fromkeys(part_label(name) for _, name in stored))
        raise UserError(
            f"Cannot tell which runs {FLAGS[key]} {part_label(value)} is for: they have {names}.\n"
            "Give one of those names, or compare fewer runs."
        )
    return [run for run, _ in own]
