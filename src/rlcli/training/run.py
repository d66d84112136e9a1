"""Whole runs: the loop, their folders, and how they end."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from rlcli.errors import DivergedError, UserError, file_access
from rlcli.runs import checkpoints, folder, parts, states
from rlcli.system.devices import running_out
from rlcli.system.signals import StopRequest, stop_on_signal
from rlcli.training.callbacks import Callbacks, callbacks_record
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
from rlcli.training.loop import loop
from rlcli.training.plan import Plan
from rlcli.training.recorder import Recorder
from rlcli.training.trackers import trackers_of

LAST_CHECKPOINT = Path(folder.CHECKPOINTS, checkpoints.LAST)
OUT_OF_MEMORY = (
    "With more of it free, `rlcli resume` goes on from the last save. A new run needs less with a "
    "smaller batch, replay or network."
)


def run(plan: Plan) -> Events:
    """Train a new run, and yield each seed's events once they are on disk."""
    root = folder.make_root(plan.out, plan.settings)
    with stop_on_signal() as stop, folder.locked(root):
        folder.claim(root, plan.settings, plan.seed_count)
        parts.remember(root, plan.settings, plan.parts)
        yield from in_turn(plan.groups(root), stop)


def in_turn(groups: Iterable[Plan], stop: StopRequest) -> Events:
    """Train one group of seeds after another, until a stop is asked for."""
    for group in groups:
        _create_folders(group)
        yield from _with_final_state(group, stop)
        yield {seed: Finished(path, stop.cause) for seed, path in group.folders.items()}
        if stop.cause:
            return


def _create_folders(plan: Plan) -> None:
    facts = {"protocol": plan.protocol, "notices": plan.notices, "device": plan.device.device_kind}
    facts |= callbacks_record(plan.callbacks)
    for seed, path in plan.folders.items():
        if not (path / folder.RECORD).exists():
            folder.create(path, plan.only(seed).settings, **facts, compiled=bool(plan.compiled))


def _with_final_state(plan: Plan, stop: StopRequest) -> Events:
    """Train, and however that ends, write into each seed's record how.

    A stopped run that is refused before it is ready again stays as it was.
    """
    unfinished, is_ready = dict(plan.folders), not plan.saved
    try:
        with closing(_with_callbacks(plan, stop)) as training, running_out(OUT_OF_MEMORY):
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


def _with_callbacks(plan: Plan, stop: StopRequest) -> Events:
    with ExitStack() as stack:
        callbacks = {}
        for seed, path in plan.folders.items():
            built_in = [*plan.game.callbacks(), *trackers_of(plan.only(seed).settings, stop)]
            callbacks[seed] = Callbacks(built_in, plan.callbacks, path, seed)
            stack.callback(callbacks[seed].close)
        yield {seed: Started(path, callbacks[seed]) for seed, path in plan.folders.items()}
        yield from _recorded(plan, loop(plan, callbacks, stop), stop)
        for seed, path in plan.folders.items():
            yield {seed: Finishing()}
            folder.update(path, problem=callbacks[seed].on_end())


def _recorded(plan: Plan, training: Events, stop: StopRequest) -> Events:
    """Write each event, and then pass it on. If whoever takes them fails or leaves, still save."""
    assert plan.out
    out, recorders = plan.out, dict[int, Recorder]()

    def record(events: Mapping[int, Event]) -> None:
        with file_access(f"write to {out}"):
            for seed, event in events.items():
                if isinstance(event, Ready):
                    recorder = Recorder(plan.only(seed), plan.folders[seed], event)
                    recorders[seed] = stack.enter_context(closing(recorder))
                recorders[seed].record(event)
            if isinstance(event, Saving):
                states.save(out, event.snapshot)
                for path in plan.folders.values():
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
