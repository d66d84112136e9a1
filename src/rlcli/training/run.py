"""Whole runs: the loop, their folders, and how they end."""

from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from rlcli.errors import UserError, file_access
from rlcli.runs import checkpoints, folder, states
from rlcli.training.events import Epoch, Finished, Proving, Ready, Saving, Started
from rlcli.training.interrupts import StopRequest, stop_on_signal
from rlcli.training.loop import Events, loop
from rlcli.training.plan import Plan
from rlcli.training.recorder import Recorder

LAST_CHECKPOINT = Path(folder.CHECKPOINTS, checkpoints.LAST)


def run(plan: Plan) -> Events:
    """Train a new run, and yield each seed's events once they are on disk."""
    root = folder.make_root(plan.out, plan.settings)
    with stop_on_signal() as stop, folder.locked(root):
        folder.claim(root, plan.settings, plan.seed_count)
        yield from in_turn(plan.groups(root), stop)


def in_turn(groups: Iterable[Plan], stop: StopRequest) -> Events:
    for group in groups:
        yield from _guarded(group, stop)
        yield {seed: Finished(path, stop.cause) for seed, path in group.folders.items()}
        if stop.cause:
            return


def _guarded(plan: Plan, stop: StopRequest) -> Events:
    """However it ends, each seed's record says how."""
    facts = {"protocol": plan.protocol, "device": plan.device.device_kind}
    for seed, path in plan.folders.items():
        if not (path / folder.RECORD).exists():
            folder.create(path, plan.only(seed).settings, **facts, compiled=bool(plan.compiled))
    unfinished = dict(plan.folders)
    try:
        yield {seed: Started(path) for seed, path in plan.folders.items()}
        with closing(_recorded(plan, stop)) as recorded:
            for events in recorded:
                for seed, event in events.items():
                    validation = isinstance(event, Epoch) and event.validation
                    # The last seed is finished only once the state is saved.
                    if validation and validation.reached and len(unfinished) > 1:
                        folder.update(unfinished.pop(seed), state="finished")
                yield events
    except BaseException as error:
        for path in unfinished.values():
            with suppress(OSError, UserError):  # a full disk may be why the run ends
                state = "failed" if isinstance(error, Exception) else "interrupted"
                folder.update(path, state=state)
        if isinstance(error, UserError) and (kept := path / LAST_CHECKPOINT).exists():
            raise UserError(f"{error}\nThe last good checkpoint is kept: {kept}") from error
        raise
    for path in unfinished.values():
        is_done = not stop.cause or folder.record(path).get("reached")
        folder.update(path, state="finished" if is_done else "interrupted")


def _recorded(plan: Plan, stop: StopRequest) -> Events:
    assert plan.out
    recorders: dict[int, Recorder] = {}
    with ExitStack() as stack, closing(loop(plan, stop)) as training:
        for events in training:
            with file_access(f"write to {plan.out}"):
                for seed, event in events.items():
                    if isinstance(event, Ready):
                        recorder = Recorder(plan.only(seed), plan.folders[seed], event)
                        recorders[seed] = stack.enter_context(closing(recorder))
                    recorders[seed].record(event)
                if isinstance(event, Saving):
                    states.save(plan.out, event.snapshot)
                    for path in plan.folders.values():
                        folder.update(path, saved_step=event.step)
            yield events
        for seed, recorder in recorders.items():
            if recorder.circuit:
                yield {seed: Proving()}
                with file_access(f"write to {plan.out}"):
                    recorder.circuit.conclude()
