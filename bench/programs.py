"""Runs rlcli or a peer once, as a process of its own, and measures it."""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

RLCLI = [sys.executable, "-m", "rlcli"]
PEERS = Path(".venv-peers/bin/python")
MODULES = {"Stable-Baselines3": "stable_baselines3", "SBX": "sbx", "Rejax": "rejax"}


class Work(NamedTuple):
    """`settings` are those that both sides take. A rate is of the steps after `settled`."""

    agent: str
    game: str
    settings: dict[str, Any]
    episodes: int
    settled: int = 0


class Measured(NamedTuple):
    start_up: float  # until training begins
    seconds: float  # of the whole process, less the episodes that score it
    rate: float  # steps a second of one seed, in training alone
    score: float
    steps: int
    reached: bool = False


def rlcli(work: Work, cache: Path, *flags: str) -> Measured:
    settings = [f"--{key.replace('_', '-')}={value}" for key, value in work.settings.items()]
    with tempfile.TemporaryDirectory() as out:
        train = [*RLCLI, "train", work.agent, "--game", work.game, "--out", out, *settings, *flags]
        launched = time.time()
        _output(train, cache)
        seconds = time.time() - launched
        run = min(Path(out).glob("**/run.json")).parent
        record = json.loads((run / "run.json").read_text("utf-8"))
        rows = list(csv.DictReader((run / "progress.csv").read_text("utf-8").splitlines()))
        compare = [*RLCLI, "compare", out, "--episodes", str(work.episodes), "--json"]
        (scored,) = json.loads(_output(compare, cache))["configurations"]
    steps = [0, *(int(row["step"]) for row in rows)]
    spans = [
        (last - first, float(row["steps_per_second"]))
        for first, last, row in zip(steps, steps[1:], rows, strict=False)
        if first >= work.settled
    ]
    rate = 1 / fmean([1 / rate for _, rate in spans], [length for length, _ in spans])
    start_up = datetime.fromisoformat(record["started"]).timestamp() - launched
    return Measured(start_up, seconds, rate, scored["mean"], steps[-1], record["reached"])


def peer(name: str, work: Work, cache: Path) -> Measured:
    settings = json.dumps(work.settings | {"episodes": work.episodes})
    command = [PEERS, Path(__file__).with_name("peer.py"), MODULES[name], work.agent, work.game]
    launched = time.time()
    result = json.loads(_output([*command, settings], cache).splitlines()[-1])
    (since, first), *_, (until, last) = (
        mark for mark in result["marks"] if mark[1] >= work.settled or name == "Rejax"
    )
    start_up, seconds = result["began"] - launched, result["ended"] - launched
    return Measured(start_up, seconds, (last - first) / (until - since), result["score"], last)


def versions(python: str | Path, *packages: str) -> str:
    code = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"
    numbers = subprocess.check_output([python, "-c", code, *packages], text=True).split()
    return ", ".join(f"{name} {number}" for name, number in zip(packages, numbers, strict=True))


def _output(command: list[Any], cache: Path) -> str:
    """Every JAX program keeps what it compiles in `cache`."""
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(cache),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_PLATFORMS": "cpu",
    }
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{process.stderr}")
    return process.stdout
