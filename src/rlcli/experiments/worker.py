"""The processes that train for `run` and `tune`: on this machine, or on a Ray cluster.

Each is `python -m MODULE OVERRIDES FOLDER`, with its overrides as JSON. This module resumes a run.
"""

import json
import logging
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from queue import SimpleQueue
from threading import Event, Thread
from typing import Any
from urllib.parse import urlsplit

import psutil

import rlcli
from rlcli.errors import UserError, file_access, require_extra
from rlcli.runs import folder
from rlcli.runs.folder import OUTPUT
from rlcli.system import process
from rlcli.system.paths import at_home, home
from rlcli.system.process import SHARE_GPUS, own_cores
from rlcli.system.signals import give_up_after

WORKER, LAST_LINES = "rlcli.experiments.worker", 8
RETRIES = 5  # of a run whose worker died
CONNECT_SECONDS, SAVE_SECONDS = 5, 600
LOCK_SECONDS = 60  # the run's last worker may still be saving it
PATIENCE_SECONDS = 60  # without a step, before the game of a run that is to stop is taken to hang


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

    def submit(self, run: Path, overrides: Mapping[str, Any]) -> Future[None]:
        return self.threads.submit(self._train, run, overrides)

    def close(self) -> None:
        """Make the runs that are under way save and stop."""
        self.stop.set()
        self.threads.shutdown(cancel_futures=True)

    def _train(self, run: Path, overrides: Mapping[str, Any]) -> None:
        cores, gpu = self.free.get()
        try:
            run_worker(run, overrides, home(), gpu, cores, self.stop, self.worker)
        finally:
            self.free.put((cores, gpu))


def problem_of(error: BaseException) -> str:
    """Return the message of a worker's error, which Ray wraps in one of its own."""
    return str(getattr(error, "cause", error))


def split_cores(cores: Sequence[int], count: int) -> list[Sequence[int]]:
    """Return each worker's cores. With more workers than cores, they all share all of them."""
    if count > len(cores):
        return [cores] * count
    return [cores[n * len(cores) // count : (n + 1) * len(cores) // count] for n in range(count)]


def run_worker(
    run: Path,
    overrides: Mapping[str, Any],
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
            [sys.executable, "-P", "-m", module, json.dumps(overrides), run],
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


class Cluster:
    """Runs each job as a Ray task, which is retried if its node or its process dies."""

    def __init__(self, address: str, cpus: float, gpus: float, worker: str = WORKER) -> None:
        require_extra("ray", "--ray", "ray")
        import ray

        try:
            _check_reachable(address)
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError) as error:
            raise UserError(
                f"Cannot join the Ray cluster at {address}: {error}\n"
                "Give the HOST:PORT that `ray start --head` prints."
            ) from error
        self.ray, self.tasks, self.worker = ray, list[Any](), worker
        self.visible_gpus = None if gpus else ""  # Ray hides none from a task that asks for none
        retries: dict[str, Any] = {"max_retries": RETRIES, "retry_exceptions": [KilledError]}
        self.task = ray.remote(num_cpus=cpus, num_gpus=gpus, **retries)(_ray_task)
        nodes = (node["Resources"] for node in ray.nodes() if node["Alive"])
        needs = {name: need for name, need in {"CPU": cpus, "GPU": gpus}.items() if need}
        self.room = sum(  # for so many runs at a time
            int(min(node.get(name, 0) / need for name, need in needs.items())) for node in nodes
        )

    def submit(self, run: Path, overrides: Mapping[str, Any]) -> Future[None]:
        task = self.task.remote(run, overrides, home(), self.visible_gpus, module=self.worker)
        self.tasks.append(task)
        return self.tasks[-1].future()

    def close(self) -> None:
        for task in self.tasks:
            self.ray.cancel(task)
        if self.tasks:  # until their runs are saved: as the job ends, Ray kills its processes
            self.ray.wait(self.tasks, num_returns=len(self.tasks), timeout=SAVE_SECONDS)
        self.tasks = []
        self.ray.shutdown()


def _ray_task(*arguments: Any, **keywords: Any) -> None:
    # Ray cancels a task as Ctrl-C would, which a node that was started in the background ignores.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    run_worker(*arguments, **keywords)


def _check_reachable(address: str) -> None:
    """Raise `UserError` if nothing listens at the address. Ray would try it for many minutes."""
    place = urlsplit(address if "://" in address else f"//{address}")
    if place.port:
        with file_access(f"reach the Ray cluster at {address}"):
            socket.create_connection((place.hostname, place.port), CONNECT_SECONDS).close()


def resume(run: Path, overrides: dict[str, Any]) -> None:
    process.trains_one_run.set()
    with folder.locked(run, seconds=LOCK_SECONDS):
        pass
    rlcli.resume(run, **overrides)


def serve(work: Callable[[Path, dict[str, Any]], None]) -> None:
    """Be a worker: do the work on the command line's folder, unless the parent ends first."""
    process.tune()
    Thread(target=_stop_when_input_ends, daemon=True).start()
    try:
        with at_home():
            work(Path(sys.argv[2]).absolute(), json.loads(sys.argv[1]))
    except UserError as error:
        sys.exit(str(error))


def _stop_when_input_ends() -> None:
    """Save and stop once the parent closes standard input, or dies: no worker is left behind."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)
    give_up_after(PATIENCE_SECONDS, code=128 + signal.SIGTERM)


if __name__ == "__main__":
    serve(resume)
