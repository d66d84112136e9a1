"""Finding ABC and Yosys, and keeping an ABC running."""

import os
import re
import select
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from rlcli.errors import UserError, file_access

PYOSYS = "import sys, pyosys.libyosys as yosys; yosys.run_pass(f'script {sys.argv[-1]}')"
WELL, END = "+well ", "+end "  # ABC's echo adds the space, so these never match the command itself
QUIET = {"INPUTRC": os.devnull, "TERM": "dumb", "COLUMNS": "100000"}  # for an ABC with readline


def abc_program(own: str | None) -> str:
    return _located(own) if own else str(_pyosys() / "yosys-abc")


def yosys_command(own: str | None) -> list[str]:
    """The wheel holds Yosys as a library, whose errors end the process: it gets its own."""
    if own:
        return [_located(own)]
    _pyosys()
    return [sys.executable, "-P", "-c", PYOSYS]


def _located(program: str) -> str:
    if path := shutil.which(program):
        return str(Path(path).absolute())
    raise UserError(f"There is no program {program}, or it may not be run.")


def _pyosys() -> Path:
    if (spec := find_spec("pyosys")) and spec.origin:
        return Path(spec.origin).parent
    raise UserError(
        "Synthesis needs ABC and Yosys.\nInstall rlcli with its extra `synthesis`, or run: "
        "pip install pyosys. Or name your own: --game-arg abc=PROGRAM --game-arg yosys=PROGRAM"
    )


class AbcError(UserError):
    """ABC refused a command. The message is its complaint."""


class AbcLostError(AbcError):
    """ABC died or hung. The next command starts another."""


class Abc:
    """An ABC in `folder`, which starts with its first command and then runs `setup`."""

    def __init__(self, program: str, folder: Path, setup: str = "") -> None:
        self.program, self.folder, self.setup = program, folder, setup
        self.process: subprocess.Popen[bytes] | None = None
        self.closed = False

    def run(self, commands: str, seconds: float) -> str:
        """What the commands print. They begin with no circuit, so none can be a stale one."""
        if self.closed:
            raise AbcError("ABC has been closed.")
        try:
            if self.process is None:
                self._start(seconds)
            return self._ask(f"empty; {commands}", seconds)
        except BaseException:
            self._kill()
            raise

    def close(self) -> None:
        """Any thread may call it, and it ends a command that is under way."""
        self.closed = True
        self._kill()

    def _start(self, seconds: float) -> None:
        with file_access(f"run {self.program}"):
            self.process = subprocess.Popen(
                [self.program, "-s"],  # no abc.rc, whose aliases would change the results
                cwd=self.folder,
                env=os.environ | QUIET,
                stdin=subprocess.PIPE,  # which closes, and so ends ABC, even if rlcli is killed
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                start_new_session=True,  # the run decides what Ctrl-C does
            )
        self._ask(self.setup or "empty", seconds)

    def _ask(self, commands: str, seconds: float) -> str:
        process, deadline, output = self.process, time.monotonic() + seconds, ""
        assert process and process.stdin and process.stdout
        lines = f"{commands}; echo -n {WELL.strip()}\n", f"echo -n {END.strip()}\n"
        with suppress(BrokenPipeError):  # its last words are still to be read
            process.stdin.write("".join(lines).encode())
        while END not in output:
            if not select.select([process.stdout], [], [], max(deadline - time.monotonic(), 0))[0]:
                raise AbcLostError(f"ABC gave no answer in {seconds:g} seconds.")
            if not (chunk := process.stdout.read(65_536)):
                raise AbcLostError(f"ABC died. {_said(output, lines)}".strip())
            output += chunk.decode(errors="replace")
        if WELL not in output:
            raise AbcError(_said(output, lines))
        return _said(output, lines)

    def _kill(self) -> None:
        process, self.process = self.process, None
        if process:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _said(output: str, sent: tuple[str, ...]) -> str:
    """Without colours, prompts, the greeting and what is only repeated."""
    noise = [r"\x1b\[[\d;]*m", r"abc \d+> ", r"UC Berkeley.*", *map(re.escape, (*sent, WELL, END))]
    return re.sub("|".join(noise), "", output).strip()
