"""The process that trains one run of an experiment.

`python -m rlcli.experiments.worker NAMED RUN`, where NAMED is the JSON of `Job.named`.
"""

import json
import os
import signal
import sys
from pathlib import Path
from threading import Thread
from typing import Any

import rlcli
from rlcli import UserError, process
from rlcli.runs import folder
from rlcli.training.interrupts import give_up_after

LOCK_SECONDS = 60  # the run's last worker may still be saving it
PATIENCE_SECONDS = 60  # for a run that is told to stop, before its game is taken to hang


def main(run: Path, named: dict[str, Any]) -> None:
    process.tune()
    process.trains_one_run.set()
    Thread(target=_stop_when_input_ends, daemon=True).start()
    try:
        with folder.locked(run, seconds=LOCK_SECONDS):
            pass
        rlcli.resume(run, **named)
    except UserError as error:
        sys.exit(str(error))


def _stop_when_input_ends() -> None:
    """Save and stop once the parent closes standard input, or dies: no worker is left behind."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)
    give_up_after(PATIENCE_SECONDS, code=128 + signal.SIGTERM)


if __name__ == "__main__":
    main(Path(sys.argv[2]), json.loads(sys.argv[1]))
