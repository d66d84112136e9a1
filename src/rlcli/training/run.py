"""A whole run: the loop, its folder, and how it ends."""

from collections.abc import Generator
from contextlib import closing, suppress
from pathlib import Path

from rlcli.errors import UserError, file_access
from rlcli.runs import checkpoints, folder
from rlcli.training.events import Event, Finished, Started
from rlcli.training.interrupts import stop_on_signal
from rlcli.training.loop import loop
from rlcli.training.plan import Plan
from rlcli.training.recorder import Recorder

LAST_CHECKPOINT = Path(folder.CHECKPOINTS, checkpoints.LAST)


def run(plan: Plan) -> Generator[Event]:
    """Train, and yield each event once it is on disk."""
    with stop_on_signal() as stop:
        path = folder.create(
            plan.out, plan.settings, protocol=plan.game.protocol, device=plan.device.device_kind
        )
        try:
            yield Started(path)
            with closing(Recorder(plan, path)) as recorder, closing(loop(plan, stop)) as events:
                for event in events:
                    with file_access(f"write to {path}"):
                        recorder.record(event)
                    yield event
        except BaseException as error:
            with suppress(OSError, UserError):  # a full disk may be why the run ends
                folder.update(
                    path, state="failed" if isinstance(error, Exception) else "interrupted"
                )
            if isinstance(error, UserError) and (kept := path / LAST_CHECKPOINT).exists():
                raise UserError(f"{error}\nThe last good checkpoint is kept: {kept}") from error
            raise
        folder.update(path, state="interrupted" if stop.cause else "finished")
    yield Finished(path, stop.cause)
