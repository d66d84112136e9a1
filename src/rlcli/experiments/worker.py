"""The process that trains one run of an experiment: python -m rlcli.experiments.worker RUN"""

import os
import signal
import sys
from pathlib import Path
from threading import Thread

import rlcli
from rlcli import UserError, process
from rlcli.runs import folder

LOCK_SECONDS = 60  # the run's last worker may still be saving it


def main(run: Path) -> None:
    process.tune()
    Thread(target=_stop_when_input_ends, daemon=True).start()
    try:
        with folder.locked(run, seconds=LOCK_SECONDS):
            pass
        rlcli.resume(run)
    except UserError as error:
        sys.exit(str(error))


def _stop_when_input_ends() -> None:
    """It ends when the parent closes it, or dies. So no worker is ever left behind."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
