"""Transforms and measures circuits, on as many ABCs as there are threads that ask."""

import hashlib
import re
import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Protocol, TypeVar

from filelock import FileLock
from pydantic import Field, NonNegativeInt

from rlcli.errors import UserError
from rlcli.synthesis.design import DESIGN, LIBRARY, read_design, read_library
from rlcli.synthesis.programs import Abc, AbcLostError, ToolError, abc_program
from rlcli.synthesis.settings import SynthesisArgs

# LUTs and levels stay whole numbers when they are read back from JSON.
Figure = Annotated[int | float, Field(ge=0, lt=1e30)]

T = TypeVar("T")
TINY = "read_truth 6996e8e8; strash"
AIG_FIGURES = r"and = *(\d+) +lev = *(\d+)"
# The EPFL suite's count. `print_stats` would take each wire and constant for a LUT.
COUNT_LUTS = "&get -m; &ps"
MAPPED_FIGURES = {
    "fpga": r" lut = *(\d+).* lev = *(\d+)",
    "cells": r"Area = *([\d.]+).* Delay = *([\d.]+)",
}
COMMENT = re.compile(rb"c\n[^\n]*\nThis file was written by ABC.*", re.DOTALL)

PREFIX, LOCK = "rlcli-circuits-", ".lock"
YOUNG_SECONDS = 10  # a younger one's owner may be about to take its lock


class Mapped(Protocol):
    @property
    def area(self) -> float: ...
    @property
    def delay(self) -> float: ...


def rank(circuit: Mapped, limit: float) -> tuple[float, float]:
    """Return a sort key, lowest best: by how much it misses the limit, then its area."""
    return max(circuit.delay - limit, 0), circuit.area


class Circuit(NamedTuple):
    """An AIG in a file. `area` and `delay` are the mapped netlist's; the rest are the AIG's."""

    file: str
    area: Figure
    delay: Figure
    gates: NonNegativeInt
    levels: NonNegativeInt


class AbcPool:
    """ABC processes that share a folder of circuits, each a file named by its content.

    Making it reads the design. Results are cached, so nothing is computed twice.
    """

    def __init__(self, args: SynthesisArgs) -> None:
        self.args, self.program = args, abc_program(args.abc)
        self.folder = _scratch_folder(self)
        self.setup = f"read_lib {LIBRARY}" if args.library else ""
        period = f" -D {args.clock_period}" if args.clock_period else ""
        self.mapping = f"map{period}; topo" if args.library else f"if -K {args.lut_inputs}"
        self.report = "stime" if args.library else COUNT_LUTS
        self._lock, self._numbers = threading.Lock(), count()
        self._cache: dict[Hashable, Future[Any]] = {}
        self._all: list[Abc] = []
        self._idle: list[Abc] = []

        with closing(Abc(self.program, self.folder, args.step_seconds)) as reader:
            read_design(args, reader)
            if args.library:
                read_library(args, reader)
        design = (self.folder / DESIGN).read_bytes()
        with closing(self):
            start = time.monotonic()
            self.initial = self._measure(DESIGN)
            self.mapping_seconds = time.monotonic() - start
            self.limit = args.max_levels or args.clock_period or self.initial.delay
            if args.use_slack and not args.library:
                self.mapping = f"if -K {args.lut_inputs} -D {self.limit}"
                if self.limit > self.initial.delay:
                    self.initial = self._measure(DESIGN)
            self._cached(file_name(design), lambda: self.initial)
            for commands in args.commands:  # what ABC cannot run is refused now
                self._write(TINY, commands).unlink()
        if not (self.initial.gates and self.initial.area):
            raise UserError(f"{args.design_name} has no logic to optimise.")
        self.has_latches = design.split(maxsplit=4)[3] != b"0"

    @property
    def steps(self) -> int:
        """The number of transformations that ABC has really run."""
        return sum(isinstance(key, tuple) for key in list(self._cache))

    def may_run(self, commands: str) -> bool:
        """Return False for commands with `&` if there are latches, whose start they change."""
        return not (self.has_latches and "&" in commands)

    def knows(self, circuit: Circuit, commands: str) -> bool:
        """Return whether `transform` would answer at once."""
        future = self._cache.get((circuit.file, commands))
        return not self.may_run(commands) or (future is not None and future.done())

    def transform(self, circuit: Circuit, commands: str, seconds: float | None = None) -> Circuit:
        """Return the circuit that the commands make of this one.

        Raise `OutOfTimeError` if they, or the mapping, take more than `seconds`.
        """
        if not self.may_run(commands):
            return circuit
        key = circuit.file, commands
        return self._cached(key, lambda: self._transform(circuit, commands, seconds))

    def measure(self, file: str) -> Circuit:
        """Return the circuit that a file in the folder holds."""
        return self._cached(file, lambda: self._measure(file))

    def figures(self, output: str) -> tuple[float, float]:
        """Return the area and the delay that `report` printed, or raise `ToolError`."""
        if not (found := re.search(MAPPED_FIGURES[self.args.target], output)):
            raise ToolError(output)
        number = float if self.args.library else int
        return number(found[1]), number(found[2])

    def run(self, commands: str, seconds: float | None = None) -> str:
        """Run commands on an idle ABC. Retry once if it dies, or hangs without `seconds`."""
        with self._lock:
            if not self._idle:
                self._all.append(Abc(self.program, self.folder, self.args.step_seconds, self.setup))
                self._idle.append(self._all[-1])
            abc = self._idle.pop()
        try:
            return abc.run(commands, seconds)
        except AbcLostError:
            return abc.run(commands, seconds)
        finally:
            with self._lock:
                self._idle += [] if abc.closed else [abc]

    def close(self) -> None:
        """End every ABC. The cache stays, and the next command starts another."""
        with self._lock:
            for abc in self._all:
                abc.close()
            self._all, self._idle = [], []

    def _cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute a value once. A thread that asks for it meanwhile waits."""
        ours: Future[T] = Future()
        if (future := self._cache.setdefault(key, ours)) is ours:
            try:
                ours.set_result(compute())
            except BaseException as error:
                del self._cache[key]
                ours.set_exception(error)
        return future.result()

    def _transform(self, circuit: Circuit, commands: str, seconds: float | None) -> Circuit:
        draft = self._write(f"read_aiger {circuit.file}", commands, seconds)
        file = self.folder / file_name(draft.read_bytes())
        result = self._cached(file.name, lambda: self._measure(draft.rename(file).name, seconds))
        draft.unlink(missing_ok=True)
        return result

    def _write(self, reading: str, commands: str, seconds: float | None = None) -> Path:
        draft = self.folder / f"draft{next(self._numbers)}.aig"
        try:
            output = self.run(f"{reading}; {commands}; write_aiger -s {draft.name}", seconds)
            if not draft.exists():
                raise ToolError(output)
        except ToolError as error:
            raise UserError(
                f"The transformation {commands!r} failed: {error}\nIt must be ABC's, and leave an "
                "AIG. Change --game-arg transformations, or step_seconds if it is slow."
            ) from error
        return draft

    def _measure(self, file: str, seconds: float | None = None) -> Circuit:
        commands = f"read_aiger {file}; print_stats; {self.mapping}; {self.report}"
        try:
            output = self.run(commands, seconds)
            if not (aig := re.search(AIG_FIGURES, output)):
                raise ToolError(output)
            return Circuit(file, *self.figures(output), int(aig[1]), int(aig[2]))
        except ToolError as error:
            onto = self.args.library or "LUTs"
            raise UserError(
                f"ABC cannot map {self.args.design_name} onto {onto}:\n{error}"
            ) from error


def file_name(aig: bytes) -> str:
    """Return a file name for an AIG's content, less the closing comment with its time."""
    return f"{hashlib.sha256(COMMENT.sub(b'', aig)).hexdigest()[:24]}.aig"


def _scratch_folder(owner: object) -> Path:
    """Make a folder that is removed with `owner`, and remove those of processes that died."""
    for lock in Path(tempfile.gettempdir()).glob(f"{PREFIX}*/{LOCK}"):
        with suppress(OSError):  # it is in use, or another user's
            if time.time() - lock.stat().st_mtime > YOUNG_SECONDS:
                with FileLock(lock, blocking=False):
                    shutil.rmtree(lock.parent)
    folder = Path(tempfile.mkdtemp(prefix=PREFIX))
    held = FileLock(folder / LOCK, thread_local=False)
    held.acquire()
    weakref.finalize(owner, _remove, folder, held)
    return folder


def _remove(folder: Path, held: FileLock) -> None:
    held.release()
    shutil.rmtree(folder, ignore_errors=True)
