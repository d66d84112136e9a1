"""Going on with a run from its newest state."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from rlcli import games
from rlcli.errors import UserError, file_access
from rlcli.runs import checkpoints, folder
from rlcli.runs.states import SavedState
from rlcli.settings.common import Settings
from rlcli.synthesis import Synthesis
from rlcli.training.interrupts import stop_on_signal
from rlcli.training.loop import Events
from rlcli.training.machine import keep_compiled_programs
from rlcli.training.plan import Plan, plan_of
from rlcli.training.run import in_turn
from rlcli.training.start import Start


class Resumption(NamedTuple):
    """`groups` are the plans of the seeds that have not finished, and may be none."""

    root: Path
    groups: list[Plan]

    def events(self) -> Events:
        with stop_on_signal() as stop:
            yield from in_turn(self.groups, stop)


@contextmanager
def resumption(path: Path | None, **length: Any) -> Iterator[Resumption]:
    """Hold the run, or the newest one, against other writers. `length` may give it new totals."""
    root = folder.root_of(path or folder.newest())
    length = {name: value for name, value in length.items() if value is not None}
    with folder.locked(root):
        keep_compiled_programs()
        stored, seed_count = folder.settings_of(root), folder.seed_count(root)
        settings = _lengthened(stored, length, folder.runs_in(root), seed_count or 1)
        plan = _plan(settings, root, seed_count)
        groups = [_going_on(g) for g in plan.groups(root) if length or not _has_finished(g)]
        with file_access(f"write to {root}"):
            for group in groups:
                for run in filter(Path.exists, group.folders.values()):
                    checkpoints.tidy(run)
            if settings != stored:
                for saved in filter(None, (group.saved for group in groups)):
                    saved.verify()
                folder.rewrite_settings(root, settings)
        yield Resumption(root, groups)


def _lengthened(
    settings: Settings, length: dict[str, Any], runs: list[Path], seeds: int
) -> Settings:
    """A new total takes the place of whatever ended the run, or was to end it sooner."""
    if not length:
        return settings
    records = [folder.record(run) for run in runs]
    lifted = {"max_seconds": None}
    if sum(bool(record.get("reached")) for record in records) == seeds:
        lifted["stop_at"] = None
    settings = settings.changed(**lifted | length)
    if (played := max((record["step"] for record in records), default=0)) > settings.total_steps:
        raise UserError(
            f"The run has played {played:,} steps, and --steps is its total.\nGive more than that."
        )
    return settings


def _plan(settings: Settings, root: Path, seed_count: int | None) -> Plan:
    game = games.make_game(settings.game, settings.game_args, settings.metrics)
    if isinstance(game, Synthesis):
        game.prefer_copies(run / folder.BEST_CIRCUIT for run in folder.runs_in(root))
    # A state holds the weights, so the checkpoint that they came from may be gone.
    homes = (
        [root]
        if seed_count is None
        else [root, folder.of_seed(root, settings.seed + seed_count - 1)]
    )
    needed = settings.init_from and not any(map(SavedState.newest, homes))
    start = Start.open(Path(str(settings.init_from))) if needed else None
    return plan_of(settings, game, root, start, seed_count)


def _has_finished(group: Plan) -> bool:
    return all(map(folder.has_finished, group.folders.values()))


def _going_on(group: Plan) -> Plan:
    """With no state, it starts again; but never over logs that a state once stood behind."""
    assert group.out
    if saved := SavedState.newest(group.out):
        return group._replace(saved=saved)
    for run in group.folders.values():
        if (record := folder.record_if_begun(run)) and record.get("saved_step", 0) is not None:
            raise UserError(
                f"{run} has no full state: {group.out / folder.CHECKPOINTS}/state-N is missing.\n"
                "Copy the whole run, with all its seeds. Or start a new one from its policy, with "
                "`train --init-from`."
            )
    return group
