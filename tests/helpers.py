import csv
import os
import subprocess
import sys
from contextlib import suppress

COMMAND = [sys.executable, "-m", "rlcli"]
ENVIRONMENT = {
    **{key: value for key, value in os.environ.items() if key not in ("FORCE_COLOR", "NO_COLOR")},
    "SDL_VIDEODRIVER": "dummy",
    "COLUMNS": "100",
}
TINY = [
    *("--steps", "1.2e3", "--envs", "2", "--warmup-steps", "600", "--epoch-steps", "400"),
    *("--replay-size", "800", "--checkpoint-epochs", "2", "--epsilon-steps", "1000"),
    *("--validation-episodes", "2", "--validation-max-steps", "60"),
    *("--convolutions", "4x8x8/8", "--hidden", "8", "--game-arg", "frame_size=32"),
]


def rlcli(*arguments, cwd, status=0, traceback=False):
    """Run the command as a real process, which must end with `status`."""
    process = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        cwd=cwd,
        env=ENVIRONMENT,
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
        timeout=300,
    )
    assert process.returncode == status, process.stdout + process.stderr
    assert ("Traceback" in process.stderr) == traceback
    assert "warning" not in process.stderr.lower()
    return process


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def in_terminal(*arguments, cwd):
    """All that the command writes to a colour terminal."""
    ours, theirs = os.openpty()
    colours = {"TERM": "xterm-256color", "COLORTERM": "truecolor", "LINES": "30"}
    process = subprocess.Popen(
        [*COMMAND, *arguments], cwd=cwd, env=ENVIRONMENT | colours, stdout=theirs, stderr=theirs
    )
    os.close(theirs)
    shown = b""
    with suppress(OSError):  # how Linux says that the other end has closed
        while chunk := os.read(ours, 65_536):
            shown += chunk
    os.close(ours)
    assert process.wait() == 0, shown.decode()
    return shown.decode()
