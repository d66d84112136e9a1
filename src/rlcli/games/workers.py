"""Environments in groups, each stepped by a process of its own."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import chain, islice
from multiprocessing.connection import Connection
from operator import methodcaller
from pathlib import Path
from pickle import PicklingError
from threading import Thread
from typing import Any
from unittest import mock

import cloudpickle
import jax
import numpy as np
from jaxtyping import Shaped

from rlcli.errors import UserError
from rlcli.games.batch import Envs, Rows, Steps
from rlcli.games.copies import one_each
from rlcli.spaces.spec import Observation
from rlcli.system.paths import at_home, home
from rlcli.system.process import SHARE_GPUS, STOP_SIGNALS

CLOSING_SECONDS = 5
# It keeps a new Python from importing from the working directory, which may be a stranger's run.
SAFE_PATH = "PYTHONSAFEPATH"


class Workers:
    """Groups of environments in other processes, which play exactly as one group would."""

    def __init__(
        self, make_group: Callable[[list[int]], Envs], seeds: list[int], workers: int
    ) -> None:
        self.groups = np.array_split(np.arange(len(seeds)), min(workers, len(seeds)))
        self.pipes, self.processes = [], []
        try:
            recipe = cloudpickle.dumps(make_group)  # a game that has no name goes as it is
        except (TypeError, PicklingError) as error:
            raise UserError(
                f"The game cannot be sent to a worker: {error}.\n"
                "Name it and its wrappers as file.py:Name, and each worker builds its own."
            ) from error
        context = multiprocessing.get_context("spawn")  # JAX is not safe to fork
        for group in self.groups:
            ours, theirs = context.Pipe()
            arguments = theirs, home(), recipe, [seeds[row] for row in group]
            process = context.Process(target=_serve, args=arguments)
            with (
                _deaf_to_ctrl_c(),
                mock.patch.dict(os.environ, SHARE_GPUS | {**os.environ, SAFE_PATH: "1"}),
            ):
                process.start()
            theirs.close()
            self.pipes.append(ours)
            self.processes.append(process)

    def reset(self, which: Rows, seeds: Sequence[int] | None = None) -> Observation:
        left = iter(seeds or ())
        calls = (
            methodcaller("reset", which[rows], seeds and list(islice(left, which[rows].sum())))
            for rows in self.groups
        )
        return _joined(self._ask(calls))

    def step(self, actions: Shaped[np.ndarray, "env *action"], which: Rows | None = None) -> Steps:
        calls = (
            methodcaller("step", actions[rows], None if which is None else which[rows])
            for rows in self.groups
        )
        return _joined(self._ask(calls))

    def call(self, name: str, *args: Any, **kwargs: Any) -> list[Any]:
        answers = self._ask(methodcaller("call", name, *args, **kwargs) for _ in self.groups)
        return list(chain(*answers))

    def patch(self, changes: Sequence[Any]) -> None:
        self._ask(methodcaller("patch", [changes[x] for x in rows]) for rows in self.groups)

    def set_attr(self, name: str, values: Any) -> None:
        values = one_each(values, sum(map(len, self.groups)))
        self._ask(methodcaller("set_attr", name, [values[x] for x in rows]) for rows in self.groups)

    def close(self) -> None:
        for pipe in self.pipes:
            pipe.close()
        deadline = time.monotonic() + CLOSING_SECONDS
        for process in self.processes:
            process.join(deadline - time.monotonic())
            process.kill()

    def _ask(self, calls: Iterable[methodcaller]) -> list[Any]:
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
        return answers


def _joined(answers: list[Any]) -> Any:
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


def _serve(pipe: Connection, folder: Path, recipe: bytes, seeds: list[int]) -> None:
    """Answer calls until the other end closes, as it also does when its process is killed."""
    del os.environ[SAFE_PATH]  # the game may start scripts of its own
    os.chdir(folder)  # where the game's name holds
    Thread(target=_end_with_parent, daemon=True).start()
    for number in STOP_SIGNALS:  # the run decides when to stop
        signal.signal(number, lambda *_: None)
    with suppress(EOFError, OSError):
        try:
            with at_home(), closing(cloudpickle.loads(recipe)(seeds)) as envs:
                while True:
                    pipe.send(_answer(pipe.recv(), envs))
        except UserError as error:
            pipe.send(error)
            while True:
                pipe.recv()


def _answer(call: methodcaller, envs: Envs) -> Any:
    try:
        return call(envs)
    except UserError as error:  # a callback may catch it, and go on
        return error
