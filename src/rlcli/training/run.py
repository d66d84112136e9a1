"""Whole runs: the loop, their folders, and how they end."""

from collections.abc import Generator, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from rlcli.errors import UserError, file_access
from rlcli.runs import checkpoints, folder
from rlcli.training.events import Epoch, Event, Finished, Proving, Started
from rlcli.training.interrupts import StopRequest, stop_on_signal
from rlcli.training.loop import loop
from rlcli.training.plan import Plan
from rlcli.training.recorder import Recorder

LAST_CHECKPOINT = Path(folder.CHECKPOINTS, checkpoints.LAST)


def run(plan: Plan) -> Generator[Mapping[int, Event]]:
    """Train, and yield each seed's events once they are on disk.

    Seeds run together on a compiled game, and else one after another.
    """
    with stop_on_signal() as stop:
        root = folder.make_root(plan.out, plan.settings)
        for seeds in [plan.seeds] if plan.compiled else [(seed,) for seed in plan.seeds]:
            paths = {
                seed: folder.of_seed(root, seed) if plan.seed_count else root for seed in seeds
            }
            yield from _together(plan, paths, stop)
            yield {seed: Finished(path, stop.cause) for seed, path in paths.items()}
            if stop.cause:
                return


def _together(
    plan: Plan, paths: Mapping[int, Path], stop: StopRequest
) -> Generator[Mapping[int, Event]]:
    facts = {"protocol": plan.protocol, "device": plan.device.device_kind}
    for seed, path in paths.items():
        folder.create(path, plan.only(seed).settings, **facts, compiled=bool(plan.compiled))
    unfinished = dict(paths)
    try:
        yield {seed: Started(path) for seed, path in paths.items()}
        with ExitStack() as stack:
            recorders = {
                seed: stack.enter_context(closing(Recorder(plan.only(seed), path)))
                for seed, path in paths.items()
            }
            for events in stack.enter_context(closing(loop(plan.only(*paths), stop))):
                for seed, event in events.items():
                    with file_access(f"write to {paths[seed]}"):
                        recorders[seed].record(event)
                    if isinstance(event, Epoch) and event.validation and event.validation.reached:
                        folder.update(unfinished.pop(seed), state="finished")
                yield events
            for seed, recorder in recorders.items():
                if recorder.circuit:
                    yield {seed: Proving()}
                    with file_access(f"write to {paths[seed]}"):
                        recorder.circuit.conclude()
    except BaseException as error:
        for path in unfinished.values():
            with suppress(OSError, UserError):  # a full disk may be why the run ends
                folder.update(
                    path, state="failed" if isinstance(error, Exception) else "interrupted"
                )
        if isinstance(error, UserError) and (kept := path / LAST_CHECKPOINT).exists():
            raise UserError(f"{error}\nThe last good checkpoint is kept: {kept}") from error
        raise
    for path in unfinished.values():
        folder.update(path, state="interrupted" if stop.cause else "finished")
