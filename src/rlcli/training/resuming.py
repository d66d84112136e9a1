"""Going on with a run from its newest state."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from rlcli.errors import UserError, file_access
from rlcli.machine import keep_compiled_programs
from rlcli.runs import checkpoints, folder
from rlcli.runs.parts import Parts, StoredRun, check_named_again, remember
from rlcli.runs.states import SavedState
from rlcli.settings.common import Settings
from rlcli.training.callbacks import load_callbacks
from rlcli.training.events import Events
from rlcli.training.interrupts import stop_on_signal
from rlcli.training.plan import Plan, plan_of
from rlcli.training.resolution import Resolved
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
def resumption(
    path: Path | None,
    given: Parts = Parts(),  # noqa: B008
    callbacks: Sequence[Any] = (),
    **length: Any,
) -> Iterator[Resumption]:
    """Hold the run, or the newest one, against other writers, ready to go on.

    `given` are the user's parts, named again. `length` may give the run new totals.
    """
    root = folder.root_of(path or folder.newest())
    length = {name: value for name, value in length.items() if value is not None}
    with folder.locked(root):
        keep_compiled_programs()
        values, seed_count = folder.stored_settings(root), folder.seed_count(root)
        check_named_again(values, given)
        stored = StoredRun(root, values, given, damaged=f"{root / folder.CONFIG} is damaged.")
        game = stored.same_game()
        settings = _lengthened(stored.settings, length, folder.runs_in(root), seed_count or 1)
        resolved = Resolved(
            settings=settings,
            kind=stored.kind,
            game=game,
            torso=stored.torso_module,
            start=_start_if_needed(settings, root, seed_count),
            callbacks=load_callbacks(callbacks),
            parts=stored.given._replace(game_args=None),
        )
        groups = [
            _going_on(group, lengthened=bool(length))
            for group in plan_of(resolved, root, seed_count).groups(root)
            if length or not all(map(folder.has_finished, group.folders.values()))
        ]
        with file_access(f"write to {root}"):
            _prepare(root, groups, settings if settings != stored.stored else None, bool(length))
        remember(root, settings, resolved.parts)
        yield Resumption(root, groups)


def _lengthened(
    settings: Settings, length: dict[str, Any], runs: list[Path], seeds: int
) -> Settings:
    """Return the settings with a new total, in place of whatever ended the run or would sooner."""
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


def _start_if_needed(settings: Settings, root: Path, seed_count: int | None) -> Start | None:
    """Open `--init-from` unless every seed has a state: its checkpoint may be gone by now."""
    last_seed = [folder.of_seed(root, settings.seed + seed_count - 1)] if seed_count else []
    if settings.init_from is None or any(map(SavedState.newest, [root, *last_seed])):
        return None
    return Start.open(Path(settings.init_from))


def _going_on(group: Plan, lengthened: bool) -> Plan:
    """Add the newest state. With none, the run starts again, unless it once had one."""
    assert group.out
    records = {seed: folder.record_if_begun(run) for seed, run in group.folders.items()}
    if saved := SavedState.newest(group.out):
        ended = [seed for seed, record in records.items() if record.get("ended_by_callback")]
        return group._replace(saved=saved, ended_by_callback=() if lengthened else ended)
    for seed, record in records.items():
        if record and record.get("saved_step", 0) is not None:
            raise UserError(
                f"{group.folders[seed]} has no full state: "
                f"{group.out / folder.CHECKPOINTS}/state-N is missing.\n"
                "Copy the whole run, with all its seeds. Or start a new one from its policy, with "
                "`train --init-from`."
            )
    return group


def _prepare(root: Path, groups: list[Plan], changed: Settings | None, lengthened: bool) -> None:
    """Undo saves that were cut short, and store the `changed` settings, if any."""
    for group in groups:
        for run in filter(Path.exists, group.folders.values()):
            checkpoints.tidy(run)
    if changed is None or not groups:
        return
    for saved in filter(None, (group.saved for group in groups)):
        saved.verify()
    for run in folder.runs_in(root) * lengthened:
        folder.update(run, state="interrupted", ended_by_callback=False)
    folder.rewrite_settings(root, changed)
