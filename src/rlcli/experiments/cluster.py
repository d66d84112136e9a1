"""Training an experiment's runs on a Ray cluster."""

import logging
import signal
import socket
from collections.abc import Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from rlcli.errors import UserError, file_access, require_extra
from rlcli.experiments.processes import WORKER, KilledError, train

RETRIES = 5  # of a run whose worker died
CONNECT_SECONDS, SAVE_SECONDS = 5, 600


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
        self.train = ray.remote(num_cpus=cpus, num_gpus=gpus, **retries)(_train)
        nodes = (node["Resources"] for node in ray.nodes() if node["Alive"])
        needs = {name: need for name, need in {"CPU": cpus, "GPU": gpus}.items() if need}
        self.room = sum(  # for so many runs at a time
            int(min(node.get(name, 0) / need for name, need in needs.items())) for node in nodes
        )

    def submit(self, run: Path, named: Mapping[str, Any]) -> Future[None]:
        task = self.train.remote(run, named, Path.cwd(), self.visible_gpus, module=self.worker)
        self.tasks.append(task)
        return self.tasks[-1].future()

    def close(self) -> None:
        for task in self.tasks:
            self.ray.cancel(task)
        if self.tasks:  # until their runs are saved: as the job ends, Ray kills its processes
            self.ray.wait(self.tasks, num_returns=len(self.tasks), timeout=SAVE_SECONDS)
        self.tasks = []
        self.ray.shutdown()


def _train(*arguments: Any, **keywords: Any) -> None:
    # Ray cancels a task as Ctrl-C would, which a node that was started in the background ignores.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    train(*arguments, **keywords)


def _check_reachable(address: str) -> None:
    """Raise `UserError` if nothing listens at the address. Ray would try it for many minutes."""
    place = urlsplit(address if "://" in address else f"//{address}")
    if place.port:
        with file_access(f"reach the Ray cluster at {address}"):
            socket.create_connection((place.hostname, place.port), CONNECT_SECONDS).close()
