"""Where the command line prints. Nothing is read as markup, so users' text stays text."""

import errno
import json
import os
import shlex
import signal
import sys
from pathlib import Path
from typing import Any, TextIO

from rich import box
from rich.console import Console
from rich.table import Column, Table

from rlcli.errors import UserError
from rlcli.system.paths import shown
from rlcli.system.process import HANG_UP


class _Output:
    """A stream whose reader may go away, as `head` or a closed terminal does. That is a hang-up."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.reserved: TextIO | None = None

    def __getattr__(self, attribute: str) -> Any:
        return getattr(self._stream(), attribute)

    def write(self, text: str) -> None:
        try:
            self._stream().write(text)
            self._stream().flush()
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream().fileno())
            if error.errno not in (errno.EPIPE, errno.EIO):
                raise UserError(f"Cannot write to {self.name}: {error.strerror}.") from error
            if signal.getsignal(HANG_UP) == signal.SIG_DFL:  # no run is under way
                sys.exit(1)
            signal.raise_signal(HANG_UP)

    def _stream(self) -> Any:
        stream = self.reserved or getattr(sys, self.name)
        return getattr(stream, "rich_proxied_file", stream)  # a live view stands in for it


def _console(stream: str) -> Console:
    output: Any = _Output(stream)
    return Console(file=output, markup=False, highlight=False, emoji=False, soft_wrap=True)


console, errors = _console("stdout"), _console("stderr")
_result = _Output("stdout")
is_live = console.is_terminal and not console.is_dumb_terminal


def reserve_stdout(asked: bool = True) -> bool:
    """Keep standard output for `print_result`. All else, a game's C code too, goes to stderr."""
    if asked and (stdout := sys.__stdout__) and stdout is sys.stdout and not _result.reserved:
        stdout.flush()
        _result.reserved = os.fdopen(
            os.dup(1), "w", -1, stdout.encoding, stdout.errors, closefd=False
        )
        os.dup2(2, 1)
    return asked


def print_result(text: str) -> None:
    _result.write(f"{text}\n")


def print_json(value: Any) -> None:
    print_result(json.dumps(value))


def table(*headings: str, numbers: bool = False) -> Table:
    """Make a table. With `numbers`, all columns but the first are aligned to the right."""
    columns = (
        Column(heading, justify="right" if numbers and index else "left", overflow="fold")
        for index, heading in enumerate(headings)
    )
    return Table(*columns, box=box.SIMPLE, pad_edge=False, collapse_padding=numbers)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


def quoted(path: Path) -> str:
    return shlex.quote(str(shown(path)))
