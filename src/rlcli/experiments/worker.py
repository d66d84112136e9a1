"""The process that trains one run of an experiment.

`python -m rlcli.experiments.worker NAMED RUN`, where NAMED is the JSON of `Job.named`.
"""

import json
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from threading import Thread
from typing import Any

import rlcli
from rlcli import UserError
from rlcli.runs import folder
from rlcli.system import process
from rlcli.system.signals import give_up_after

LOCK_SECONDS = 60  # the run's last worker may still be saving it
PATIENCE_SECONDS = 60  # without a step, before the game of a run that is to stop is taken to hang


def train(run: Path, named: dict[str, Any]) -> None:
    process.trains_one_run.set()
    with folder.locked(run, seconds=LOCK_SECONDS):
        pass
    rlcli.resume(run, **named)


def serve(work: Callable[[Path, dict[str, Any]], None]) -> None:
    """Be a worker: do the work on the command line's folder, unless the parent ends first."""
    process.tune()
    Thread(target=_stop_when_input_ends, daemon=True).start()
    try:
        work(Path(sys.argv[2]), json.loads(sys.argv[1]))
    except UserError as error:
        sys.exit(str(error))


def _stop_when_input_ends() -> None:
    """Save and stop once the parent closes standard input, or dies: no worker is left behind."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)
    give_up_after(PATIENCE_SECONDS, code=128 + signal.SIGTERM)


if __name__ == "__main__":
    serve(train)
