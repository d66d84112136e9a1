"""Going on with a run from its newest state."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from rlcli.data import loading
from rlcli.data.dataset import Dataset
from rlcli.errors import UserError, file_access
from rlcli.games.game import Game
from rlcli.plugins import Plugin
from rlcli.runs import durable, folder
from rlcli.runs.parts import Parts, StoredRun, check_overrides, remember
from rlcli.runs.states import SavedState
from rlcli.settings.common import Settings
from rlcli.system.devices import keep_compiled_programs, start_only
from rlcli.system.paths import home
from rlcli.system.process import processor
from rlcli.system.signals import stop_on_signal
from rlcli.training.callbacks import load_callbacks, restore_callbacks
from rlcli.training.config import AS_GIVEN, DATA, MOST_STEPS, RunConfig
from rlcli.training.epochs import EpochStats
from rlcli.training.events import Events, Ready
from rlcli.training.memory import check_memory
from rlcli.training.recorder import logged_before
from rlcli.training.run import Group, groups_of, in_turn
from rlcli.training.start import Start
from rlcli.training.trackers import catch_up


class Resumption(NamedTuple):
    """`groups` are the seeds that have not finished, and may be none.

    `changed` are the run's new settings, if it has any.
    """

    root: Path
    groups: list[Group]
    changed: Settings | None
    lengthened: bool
    metadata: Mapping[str, Any]  # for the folders of seeds that have yet to begin

    def events(self) -> Events:
        """Go on. Nothing is stored until the state has loaded, so a refusal changes no file."""
        is_accepted = False
        with (
            stop_on_signal() as stop,
            closing(in_turn(self.groups, stop, **self.metadata)) as training,
        ):
            for events in training:
                if not is_accepted and any(isinstance(each, Ready) for each in events.values()):
                    is_accepted = True
                    with file_access(f"write to {self.root}"):
                        self._accept()
                yield events

    def _accept(self) -> None:
        """Undo saves that were cut short, and store the new settings."""
        for group in self.groups:
            for place in {group.root, *group.folders.values()}:
                durable.tidy(place / folder.CHECKPOINTS)
        for later in self.groups[1:] * self.lengthened:
            for run in filter(folder.record_if_begun, later.folders.values()):
                folder.update(run, state="interrupted", ended_by_callback=False)
        if self.changed:
            folder.rewrite_settings(self.root, self.changed)


@contextmanager
def resumption(
    path: Path | None,
    given: Parts = Parts(),  # noqa: B008
    callbacks: Sequence[Any] | None = None,
    device: str | None = None,
    **length: Any,
) -> Iterator[Resumption]:
    """Hold the run, or the newest one, against other writers, ready to go on.

    `given` are the user's parts, named again, and `callbacks` replace the run's. `length` may give
    the run new totals.
    """
    root = folder.root_of(path or folder.newest())
    length = {name: value for name, value in length.items() if value is not None}
    with folder.locked(root):
        keep_compiled_programs()
        values, seed_count = folder.stored_settings(root), folder.seed_count(root)
        start_only(device or values.get("device"))
        check_overrides(values, given)
        stored = StoredRun(root, values, given, damaged=f"{root / folder.CONFIG} is damaged.")
        game = stored.same_game()
        settings = _lengthened(stored.settings, length, folder.runs_in(root), seed_count or 1)
        settings = settings.changed(device=device or settings.device)
        data = _same_data(settings, game, root)
        changes, start = settings.validation_game_args, _start_if_needed(settings, root, seed_count)
        games = game, stored.make_game(changes) if changes else game
        config = RunConfig(
            settings, stored.kind, *games, stored.torso_module, start, (), stored.given, data=data
        )
        metadata, agent = {"protocol": game.protocol, "notices": ()}, config.agent()
        check_memory(config, agent, seed_count or 1)
        every = groups_of(config, agent, root, seed_count)
        groups = [
            _going_on(group, lengthened=bool(length))
            for group in every
            if length or not all(map(folder.has_finished, group.folders.values()))
        ]
        for later in groups[1:]:  # the first one's state is checked as it loads
            if later.saved:
                later.saved.verify()
        if groups:
            own = _callbacks(stored, folder.runs_in(root), callbacks)
            groups = [group._replace(config=config._replace(callbacks=own)) for group in groups]
            remember(root, settings, stored.given._replace(callbacks=own))
        changed = settings if settings != stored.stored else None
        for group in () if length else every:
            for seed, run in group.folders.items():
                if folder.has_finished(run):
                    catch_up(run, group.settings_of(seed))
        yield Resumption(root, groups, changed, bool(length), metadata)


def _same_data(settings: Settings, game: Game, root: Path) -> Dataset | None:
    """Read the run's log again. Its statistics, and even its spaces, are in the weights."""
    if not settings.log_source:
        return None
    data = loading.load(game, *settings.log_source)
    game.observe_as(images=settings.images, masked=settings.action_masks)
    for run in folder.runs_in(root):
        if folder.record(run).get("sources", {}).get(DATA, data.digest) != data.digest:
            raise UserError(
                f"The data in {data.name} has changed since the run began.\n"
                "Undo that, or start a new run."
            )
    return data


def _callbacks(stored: StoredRun, runs: list[Path], given: Sequence[Any] | None) -> list[Plugin]:
    """Return those that are given, or that this process trained the run with, or the stored."""
    if (given := stored.given.callbacks if given is None else given) is not None:
        return load_callbacks(given)
    return restore_callbacks(folder.record(runs[0]), stored.received) if runs else []


def _lengthened(
    settings: Settings, length: dict[str, Any], runs: list[Path], seeds: int
) -> Settings:
    """Return the settings with a new total, in place of whatever ended the run or would sooner."""
    if not length:
        return settings
    records = [folder.record(run) for run in runs]
    lifted: dict[str, Any] = {"max_seconds": None, "last_step": None}
    if "steps" in length:
        lifted |= AS_GIVEN
    elif any(
        "race" in each and each["state"] == "finished" for each in records
    ):  # its length was only ever given in seconds
        lifted |= {"steps": MOST_STEPS, "steps_limit": 0, "fit_seconds": True}
    if sum(bool(record.get("reached")) for record in records) == seeds:
        lifted["stop_at"] = None
    settings = settings.changed(**lifted | length)
    played = max((record["step"] for record in records), default=0)
    if "steps" in length and played > settings.total_steps:
        raise UserError(
            f"The run has played {played:,} steps, and --steps is its total.\nGive more than that."
        )
    return settings


def _start_if_needed(settings: Settings, root: Path, seed_count: int | None) -> Start | None:
    """Open `--init-from` unless every seed has a state: its checkpoint may be gone by now."""
    last_seed = [folder.of_seed(root, settings.seed + seed_count - 1)] if seed_count else []
    if settings.init_from is None or any(map(SavedState.newest, [root, *last_seed])):
        return None
    return Start.open(home() / settings.init_from)


def _going_on(group: Group, lengthened: bool) -> Group:
    """Add the newest state. With none, the run starts again, unless it once had one."""
    records = {seed: folder.record_if_begun(run) for seed, run in group.folders.items()}
    if saved := SavedState.newest(group.root):
        ended = [seed for seed, record in records.items() if record.get("ended_by_callback")]
        _check_tables(group, saved)
        cores, ended = _cores_of(records.values()) or group.cores, [] if lengthened else ended
        return group._replace(saved=saved, cores=cores, ended=ended)
    for seed, record in records.items():
        if record and record.get("saved_step", 0) is not None:
            raise UserError(
                f"{group.folders[seed]} has no full state: "
                f"{group.root / folder.CHECKPOINTS}/state-N is missing.\n"
                "Copy the whole run, with all its seeds. Or start a new one from its policy, with "
                "`train --init-from`."
            )
    return group


def _cores_of(records: Iterable[Mapping[str, Any]]) -> int | None:
    """Return the cores that the run began with. On another processor they make it no more exact."""
    for record in records:
        if record.get("processor") == processor() and isinstance(cores := record.get("cores"), int):
            return min(max(cores, 1), os.cpu_count() or 1)
    return None


def _check_tables(group: Group, saved: SavedState) -> None:
    stats = map(EpochStats.of, saved.present_metadata()["epoch_stats"])
    for run, each in zip(group.folders.values(), stats, strict=False):
        logged_before(run, each.ready(run_seconds=0, exact=True))
