"""Whole runs: the loop, their folders, and how they end."""

import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple, Self

from rlcli.agents.adapter import AgentAdapter
from rlcli.errors import DivergedError, UserError, file_access
from rlcli.games.global_random import seeded_globals
from rlcli.rollout.random_play import RandomPlay
from rlcli.runs import checkpoints, folder, parts, states
from rlcli.settings import layers
from rlcli.settings.common import SeedCount, Settings
from rlcli.system import process
from rlcli.system.devices import pick_device, running_out
from rlcli.system.signals import StopRequest, stop_on_signal
from rlcli.training.callbacks import Callbacks, callbacks_record
from rlcli.training.config import RunConfig, resolve
from rlcli.training.engines import Engine
from rlcli.training.engines.compiled import CompiledEngine
from rlcli.training.engines.devices import host_devices, mesh_for
from rlcli.training.engines.host import HostEngine
from rlcli.training.engines.offline import OfflineEngine
from rlcli.training.events import (
    EndedByCallback,
    Epoch,
    Event,
    Events,
    Finished,
    Finishing,
    Ready,
    Saving,
    Started,
)
from rlcli.training.loop import Loop
from rlcli.training.memory import check_memory
from rlcli.training.preflight import preflight, score_baseline
from rlcli.training.recorder import Recorder
from rlcli.training.trackers import trackers_of
from rlcli.training.validation import Validator

LAST_CHECKPOINT = Path(folder.CHECKPOINTS, checkpoints.LAST)
OUT_OF_MEMORY = (
    "With more of it free, `rlcli resume` goes on from the last save. A new run needs less with a "
    "smaller batch, replay or network."
)


class NewRun(NamedTuple):
    """A run that can start on this machine. `notices` say what may keep it from learning."""

    config: RunConfig
    agent: AgentAdapter
    out: Path | None
    seed_count: int | None = None  # as --seeds gave it
    notices: Sequence[str] = ()
    baselines: Mapping[int, Any] = {}  # for each seed's record

    @classmethod
    def of(
        cls,
        agent: Any,
        flags: layers.Values,
        *,
        out: Path | None = None,
        config: Path | None = None,
        seeds: int | str | None = None,
        baseline: Any = None,
    ) -> Self:
        """Check all that the user asked for. No file is changed."""
        resolved, count = (
            resolve(agent, flags, config),
            SeedCount.parse({"seeds": seeds}, "option").seeds,
        )
        settings = resolved.settings
        settings.changed(seed=settings.seed + (count or 1) - 1)  # the last seed must be valid too
        if out:
            folder.check_free(out, settings.seed, count)
        built = resolved.agent()
        check_memory(resolved, built, count or 1)
        notices, every = preflight(resolved), range(settings.seed, settings.seed + (count or 1))
        trust = bool(flags.get("trust"))
        scores = {} if baseline is None else score_baseline(resolved, baseline, every, trust=trust)
        return cls(resolved, built, out, count, notices, scores)

    def events(self) -> Events:
        """Train, and yield each seed's events once they are on disk."""
        settings, protocol = self.config.settings, self.config.game.protocol
        root = folder.make_root(self.out, settings)
        with stop_on_signal() as stop, folder.locked(root):
            folder.claim(root, settings, self.seed_count)
            parts.remember(root, settings, self.config.parts)
            groups = groups_of(self.config, self.agent, root, self.seed_count)
            yield from in_turn(
                groups, stop, self.baselines, protocol=protocol, notices=self.notices
            )


class Group(NamedTuple):
    """Seeds that train together, with their `folders`. Their one state is saved in `root`."""

    config: RunConfig
    agent: AgentAdapter
    root: Path
    folders: dict[int, Path]
    cores: int  # that its threads are made for; their number decides how sums round
    saved: states.SavedState | None = None  # to go on from
    ended: Collection[int] = ()  # the seeds in that state which a callback has ended

    def settings_of(self, seed: int) -> Settings:
        return self.config.settings.model_copy(update={"seed": seed})

    def engine(self) -> Engine:
        (config, agent, *_), seeds = self, list(self.folders)
        device, start = pick_device(config.settings.device), config.first_weights(agent)
        if config.settings.is_offline and config.data:
            learner = host_devices(agent, device, self.cores).learner
            return OfflineEngine(agent, config.data, seeds[0], start, learner)
        if config.is_compiled:
            mesh = mesh_for(agent, len(seeds), device, self.cores)
            return CompiledEngine(agent, config.game, seeds, start, mesh)
        devices = host_devices(agent, device, self.cores)
        return HostEngine(agent, config.game, seeds[0], start, devices)

    def train(self, callbacks: Mapping[int, Callbacks], stop: threading.Event) -> Events:
        """Yield the loop's events. No file is written."""
        (config, agent, *_), began, seed = self, perf_counter(), min(self.folders)
        device, game = pick_device(config.settings.device), config.validation_game
        if not config.plays_compiled:
            device = host_devices(agent, device, self.cores).actor
        validator = Validator(agent, game, device, stop, compiled=config.plays_compiled)
        with seeded_globals(seed), closing(self.engine()) as engine, closing(validator):
            if config.settings.validation_episodes and not game.follows_seed:
                RandomPlay(game).begin(seed).close()  # a game that allows no more copies fails now
            loop = Loop(agent, config.game, engine, validator, callbacks, stop, began, config.data)
            if self.saved:
                loop.restore(self.saved, self.ended)
            yield from loop.events()


def groups_of(config: RunConfig, agent: AgentAdapter, root: Path, count: int | None) -> list[Group]:
    """Return what to train in turn: all seeds together on a compiled game, and else each."""
    seeds = range(config.settings.seed, config.settings.seed + (count or 1))
    folders = {seed: folder.of_seed(root, seed) if count else root for seed in seeds}
    if config.is_compiled:
        return [Group(config, agent, root, folders, process.cores())]
    return [Group(config, agent, x, {seed: x}, process.cores()) for seed, x in folders.items()]


def in_turn(
    groups: Iterable[Group], stop: StopRequest, baselines: Mapping[int, Any] = {}, **metadata: Any
) -> Events:
    """Train one group after another, until a stop is asked for. New folders get `metadata`."""
    for group in groups:
        config = group.config
        metadata |= callbacks_record(config.callbacks) | {"compiled": config.is_compiled}
        metadata["device"] = pick_device(config.settings.device).device_kind
        metadata |= {"data": config.data.summary()} if config.data else {}
        for seed, path in group.folders.items():
            if not (path / folder.RECORD).exists():
                folder.create(
                    path, group.settings_of(seed), baseline=baselines.get(seed), **metadata
                )
        yield from _with_final_state(group, stop)
        yield {seed: Finished(path, stop.cause) for seed, path in group.folders.items()}
        if stop.cause:
            return


def _with_final_state(group: Group, stop: StopRequest) -> Events:
    """Train, and however that ends, write into each seed's record how.

    A stopped run that is refused before it is ready again stays as it was.
    """
    unfinished, is_ready = dict(group.folders), not group.saved
    try:
        with closing(_with_callbacks(group, stop)) as training, running_out(OUT_OF_MEMORY):
            for events in training:
                for seed, event in events.items():
                    is_ready |= isinstance(event, Ready)
                    # The last seed is finished only once the state is saved.
                    if _ends_early(event) and seed in unfinished and len(unfinished) > 1:
                        folder.update(unfinished.pop(seed), state="finished")
                yield events
    except BaseException as error:
        if not is_ready:
            raise
        for path in unfinished.values():
            with suppress(OSError, UserError):  # a full disk may be why the run ends
                state = "failed" if isinstance(error, Exception) else "interrupted"
                folder.update(path, state=state)
        if isinstance(error, UserError) and (kept := path / LAST_CHECKPOINT).exists():
            kind = DivergedError if isinstance(error, DivergedError) else UserError
            raise kind(f"{error}\nThe last good checkpoint is kept: {kept}") from error
        raise
    for path in unfinished.values():
        record = folder.record(path)
        is_done = not stop.cause or record.get("reached") or record["ended_by_callback"]
        folder.update(path, state="finished" if is_done else "interrupted")


def _ends_early(event: Event) -> bool:
    if isinstance(event, Epoch):
        return bool(event.validation and event.validation.reached)
    return isinstance(event, EndedByCallback)


def _with_callbacks(group: Group, stop: StopRequest) -> Events:
    with ExitStack() as stack:
        config, callbacks = group.config, {}
        for seed, path in group.folders.items():
            built_in = [*config.game.callbacks(), *trackers_of(group.settings_of(seed), stop)]
            callbacks[seed] = Callbacks(built_in, config.callbacks, path, seed)
            stack.callback(callbacks[seed].close)
        yield {seed: Started(path, config, callbacks[seed]) for seed, path in group.folders.items()}
        yield from _recorded(group, group.train(callbacks, stop), stop)
        for seed, path in group.folders.items():
            yield {seed: Finishing()}
            folder.update(path, problem=callbacks[seed].on_end())


def _conditions(group: Group, seed: int) -> dict[str, Any]:
    """Return all that a seed's numbers depend on."""
    return callbacks_record(group.config.callbacks) | {
        "device": pick_device(group.config.settings.device).device_kind,
        "processor": process.processor(),
        "cores": group.cores,
        "versions": folder.versions(),
        "sources": group.config.sources(),
        "settings": group.settings_of(seed).flat(),
    }


def _recorded(group: Group, training: Events, stop: StopRequest) -> Events:
    """Write each event, and then pass it on. If whoever takes them fails or leaves, still save."""
    out, recorders = group.root, dict[int, Recorder]()

    def record(events: Mapping[int, Event]) -> None:
        with file_access(f"write to {out}"):
            for seed, event in events.items():
                if isinstance(event, Ready):
                    recorder = Recorder(
                        group.settings_of(seed),
                        group.config.game,
                        group.folders[seed],
                        event,
                        _conditions(group, seed),
                    )
                    recorders[seed] = stack.enter_context(closing(recorder))
                recorders[seed].record(event)
            if isinstance(event, Saving):
                states.save(out, event.snapshot)
                for path in group.folders.values():
                    folder.update(path, saved_step=event.step)

    with ExitStack() as stack, closing(training):
        for events in training:
            record(events)
            try:
                yield events
            except GeneratorExit:
                stop.set()
                for last in training:
                    record(last)
                raise
