"""Training an experiment's runs in processes on this machine."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from queue import SimpleQueue
from threading import Event
from typing import Any

import psutil

from rlcli.errors import UserError, file_access
from rlcli.runs.folder import OUTPUT
from rlcli.system.process import SHARE_GPUS, own_cores

WORKER, LAST_LINES = "rlcli.experiments.worker", 8


class KilledError(UserError):
    """A signal ended the worker. The run did nothing wrong, and may go on elsewhere."""


class Processes:
    """Trains `count` runs at a time, each on cores of its own as far as there are enough.

    They take the `gpus` in turn. `worker` is the module that each process runs.
    """

    def __init__(self, count: int, gpus: Sequence[str] = (), worker: str = WORKER) -> None:
        self.worker = worker
        self.stop, self.threads = Event(), ThreadPoolExecutor(count)
        self.free: SimpleQueue[tuple[Sequence[int], str | None]] = SimpleQueue()
        for share in zip(split_cores(own_cores(), count), cycle(gpus or [None]), strict=False):
            self.free.put(share)

    def submit(self, run: Path, named: Mapping[str, Any]) -> Future[None]:
        return self.threads.submit(self._train, run, named)

    def close(self) -> None:
        self.stop.set()
        self.threads.shutdown(cancel_futures=True)

    def _train(self, run: Path, named: Mapping[str, Any]) -> None:
        cores, gpu = self.free.get()
        try:
            train(run, named, Path.cwd(), gpu, cores, self.stop, self.worker)
        finally:
            self.free.put((cores, gpu))


def split_cores(cores: Sequence[int], count: int) -> list[Sequence[int]]:
    """Return each worker's cores. With more workers than cores, they all share all of them."""
    if count > len(cores):
        return [cores] * count
    return [cores[n * len(cores) // count : (n + 1) * len(cores) // count] for n in range(count)]


def train(
    run: Path,
    named: Mapping[str, Any],
    cwd: Path,
    gpus: str | None = None,
    cores: Sequence[int] = (),
    stop: Event | None = None,
    module: str = WORKER,
) -> None:
    """Train a run in a new process, which saves and ends on `stop`. A failure is a `UserError`.

    `gpus` are those that it sees, as in `CUDA_VISIBLE_DEVICES`. None leaves it those of this one.
    """
    if not (cwd / run).is_dir():
        raise UserError(f"Its worker finds no {cwd / run}.\nAll nodes must share that folder.")
    stop, output = stop or Event(), cwd / run / OUTPUT
    environment = SHARE_GPUS | dict(os.environ)
    if gpus is not None:
        environment["CUDA_VISIBLE_DEVICES"] = gpus
    with file_access(f"write {output}"), output.open("ab") as file:
        known = file.tell()
        worker = subprocess.Popen(
            [sys.executable, "-P", "-m", module, json.dumps(named), run],
            cwd=cwd,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=file,
            stderr=file,
            start_new_session=True,  # Ctrl-C must not count as its second signal
        )
    assert worker.stdin
    try:
        if cores:
            with suppress(psutil.NoSuchProcess):
                psutil.Process(worker.pid).cpu_affinity(cores)
        while worker.poll() is None and not stop.wait(0.05):
            pass
    finally:
        # Ray cancels a task with KeyboardInterrupt, again and again, then kills its children.
        while worker.poll() is None:
            with suppress(KeyboardInterrupt):
                worker.stdin.close()
                worker.wait()
        worker.stdin.close()
    if (code := worker.returncode) < 0:
        raise KilledError(f"Its process was ended by signal {-code}.")
    if code:
        lines = output.read_bytes()[known:].decode(errors="replace").splitlines()
        raise UserError("\n".join(lines[-LAST_LINES:]) or f"Its process ended with code {code}.")
