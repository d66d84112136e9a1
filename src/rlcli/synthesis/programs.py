"""Finding ABC and Yosys, running Yosys, and keeping an ABC running."""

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
OK, END = "+ok ", "+end "  # ABC's echo adds the space, so these never match the command itself
QUIET = {"INPUTRC": os.devnull, "TERM": "dumb", "COLUMNS": "100000"}  # for an ABC with readline
# ABC frees and allocates large tables at every command. It is up to 1.5 times as fast if glibc
# keeps that memory.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}


class ToolError(UserError):
    """ABC or Yosys refused a command. The message is its complaint."""


class AbcLostError(ToolError):
    """ABC died or hung. The next command starts another."""


class OutOfTimeError(UserError):
    """ABC or Yosys was stopped, because the seconds that it was given ran out."""


def abc_program(own: str | None) -> str:
    return _located(own) if own else str(_pyosys() / "yosys-abc")


def yosys_command(own: str | None) -> list[str]:
    """Return the command that starts Yosys. pyosys's errors end a process, so it gets its own."""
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


def run_yosys(own: str | None, folder: Path, script: str, seconds: float) -> None:
    command = yosys_command(own)
    (folder / "script.ys").write_text(script, "utf-8")
    try:
        with file_access(f"run {command[0]}"):
            done = subprocess.run(
                [*command, "-s", "script.ys"],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                timeout=seconds,
                start_new_session=True,  # the run decides what Ctrl-C does
            )
    except subprocess.TimeoutExpired as error:
        raise OutOfTimeError(f"Yosys gave no answer in {seconds:g} seconds.") from error
    if done.returncode:
        lines = re.findall(r".*(?:ERROR|Warning):.*", done.stdout)[-5:]
        raise ToolError("\n".join(lines) or done.stdout[-500:])


class Abc:
    """An ABC process in `folder`. It starts at the first command, and runs `setup` before it.

    A command that is given no time of its own is taken to hang after `hang_seconds`.
    """

    def __init__(self, program: str, folder: Path, hang_seconds: float, setup: str = "") -> None:
        self.program, self.folder = program, folder
        self.hang_seconds, self.setup = hang_seconds, setup
        self.process: subprocess.Popen[bytes] | None = None
        self.closed = False

    def run(self, commands: str, seconds: float | None = None) -> str:
        """Run commands and return their output. No circuit is left over from earlier ones."""
        if self.closed:
            raise ToolError("ABC has been closed.")
        try:
            if self.process is None:
                self._start(seconds)
            return self._send(f"empty; {commands}", seconds)
        except BaseException:
            self._kill()
            raise

    def close(self) -> None:
        """Kill the process, even in the middle of a command. This is thread-safe."""
        self.closed = True
        self._kill()

    def _start(self, seconds: float | None) -> None:
        with file_access(f"run {self.program}"):
            self.process = subprocess.Popen(
                [self.program, "-s"],  # no abc.rc, whose aliases would change the results
                cwd=self.folder,
                env=KEEP_MEMORY | os.environ | QUIET,
                stdin=subprocess.PIPE,  # which closes, and so ends ABC, even if rlcli is killed
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                start_new_session=True,  # the run decides what Ctrl-C does
            )
        self._send(self.setup or "empty", seconds)

    def _send(self, commands: str, seconds: float | None) -> str:
        too_late, seconds = (
            OutOfTimeError if seconds else AbcLostError,
            seconds or self.hang_seconds,
        )
        process, deadline, output = self.process, time.monotonic() + seconds, ""
        assert process and process.stdin and process.stdout
        lines = f"{commands}; echo -n {OK.strip()}\n", f"echo -n {END.strip()}\n"
        with suppress(BrokenPipeError):  # its last output is still to be read
            process.stdin.write("".join(lines).encode())
        while END not in output:
            if not select.select([process.stdout], [], [], max(deadline - time.monotonic(), 0))[0]:
                raise too_late(f"ABC gave no answer in {seconds:g} seconds.")
            if not (chunk := process.stdout.read(65_536)):
                raise AbcLostError(f"ABC died. {_cleaned(output, lines)}".strip())
            output += chunk.decode(errors="replace")
        if OK not in output:
            raise ToolError(_cleaned(output, lines))
        return _cleaned(output, lines)

    def _kill(self) -> None:
        process, self.process = self.process, None
        if process:
            # For a process that is dead, macOS raises the second.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _cleaned(output: str, sent: tuple[str, ...]) -> str:
    """Return ABC's output without colours, prompts, its greeting and its echo."""
    noise = [r"\x1b\[[\d;]*m", r"abc \d+> ", r"UC Berkeley.*", *map(re.escape, (*sent, OK, END))]
    return re.sub("|".join(noise), "", output).strip()
