"""Environments in groups, each stepped by a process of its own."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from multiprocessing.connection import Connection
from threading import Thread
from typing import Any
from unittest import mock

import cloudpickle
import jax
import numpy as np
from jaxtyping import Bool, Shaped

from rlcli.errors import UserError
from rlcli.games.batch import Envs, Steps
from rlcli.games.global_random import seed_globals
from rlcli.spaces.spec import Observation
from rlcli.system.process import SHARE_GPUS, STOP_SIGNALS

CLOSING_SECONDS = 5
# It keeps a new Python from importing from the working directory, which may be a stranger's run.
SAFE_PATH = "PYTHONSAFEPATH"


class Workers:
    """Groups of environments in other processes, which play exactly as one group would."""

    def __init__(self, make_group: Callable[[int], Envs], count: int, workers: int) -> None:
        self.groups = np.array_split(np.arange(count), min(workers, count))
        self.pipes, self.processes = [], []
        context = multiprocessing.get_context("spawn")  # JAX is not safe to fork
        for group in self.groups:
            ours, theirs = context.Pipe()
            recipe = cloudpickle.dumps(make_group)  # an id may be registered with a lambda
            seed = np.random.randint(2**31)  # the run has seeded this generator
            process = context.Process(target=_serve, args=(theirs, recipe, len(group), seed))
            with (
                _deaf_to_ctrl_c(),
                mock.patch.dict(os.environ, SHARE_GPUS | {**os.environ, SAFE_PATH: "1"}),
            ):
                process.start()
            theirs.close()
            self.pipes.append(ours)
            self.processes.append(process)

    def reset(
        self, which: Bool[np.ndarray, "env"], seeds: Sequence[int] | None = None
    ) -> Observation:
        left = iter(seeds or ())
        return self._ask(
            ("reset", which[group], seeds and [next(left) for _ in range(which[group].sum())])
            for group in self.groups
        )

    def step(self, actions: Shaped[np.ndarray, "env *action"]) -> Steps:
        return self._ask(("step", actions[group]) for group in self.groups)

    def close(self) -> None:
        for pipe in self.pipes:
            pipe.close()
        deadline = time.monotonic() + CLOSING_SECONDS
        for process in self.processes:
            process.join(deadline - time.monotonic())
            process.kill()

    def _ask(self, calls: Iterable[tuple[Any, ...]]) -> Any:
        try:
            for pipe, call in zip(self.pipes, calls, strict=True):
                pipe.send(call)
            answers = [pipe.recv() for pipe in self.pipes]
        except (EOFError, OSError) as error:
            self.close()
            codes = ", ".join(str(process.exitcode) for process in self.processes)
            raise UserError(
                f"A worker process has died (the workers' exit codes: {codes}).\n"
                "`rlcli resume` goes on from the last save.\n"
                "Run with --workers 0 to see whether the game is the cause. A script that calls "
                'rlcli.train must do so under `if __name__ == "__main__":`.'
            ) from error
        for answer in answers:
            if isinstance(answer, UserError):
                raise answer
        return jax.tree.map(lambda *parts: np.concatenate(parts), *answers)


@contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """Ignore Ctrl-C meanwhile, so that a process that starts now does so through its imports."""
    with ExitStack() as stack:
        with suppress(ValueError):  # only the main thread may ask
            stack.callback(
                signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN)
            )
        yield


def _end_with_parent() -> None:
    """A game that hangs never sees that its pipe has closed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        time.sleep(CLOSING_SECONDS)
        os._exit(1)


def _serve(pipe: Connection, recipe: bytes, count: int, seed: int) -> None:
    """Answer calls until the other end closes, as it also does when its process is killed."""
    del os.environ[SAFE_PATH]  # the game may start scripts of its own
    seed_globals(seed)
    Thread(target=_end_with_parent, daemon=True).start()
    for number in STOP_SIGNALS:  # the run decides when to stop
        signal.signal(number, lambda *_: None)
    with suppress(EOFError, OSError):
        try:
            with closing(cloudpickle.loads(recipe)(count)) as envs:
                while True:
                    method, *arguments = pipe.recv()
                    pipe.send(getattr(envs, method)(*arguments))
        except UserError as error:
            pipe.send(error)
            while True:
                pipe.recv()
