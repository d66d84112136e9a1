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
from subprocess import PIPE
from typing import Any, NamedTuple

RLCLI = [sys.executable, "-m", "rlcli"]
PEERS = Path(".venv-peers/bin/python")
MODULES = {
    "Stable-Baselines3": "stable_baselines3",
    "SBX": "sbx",
    "Rejax": "rejax",
    "rl-tools": "rltools",
    "sb3-contrib": "sb3_contrib",
    "d3rlpy": "d3rlpy",
}
HIDDEN_GPUS = {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
device = "cpu"  # where every program's networks run; `ratios.py --gpu` changes it


class PeerError(Exception):
    """A peer did not run to its end."""


class Work(NamedTuple):
    """`settings` are those that both sides take. A rate is of the steps after `settled`."""

    agent: str
    game: str
    settings: dict[str, Any]
    episodes: int
    settled: int = 0


class Measured(NamedTuple):
    start_up: float  # until it begins to build its agent
    seconds: float  # of the whole process, less the episodes that score it
    rate: float  # steps a second of one seed, in training alone
    score: float
    steps: int
    reached: bool = False
    gigabytes: float = 0  # at the peak
    human: float = 0  # the human-normalised score


def rlcli(work: Work, cache: Path, *flags: str) -> Measured:
    values = work.settings | {"device": device}
    settings = [f"--{key.replace('_', '-')}={value}" for key, value in values.items()]
    with tempfile.TemporaryDirectory() as out:
        train = [*RLCLI, "train", work.agent, "--game", work.game, "--out", out, *settings, *flags]
        launched = time.time()
        _, gigabytes = _run(train, cache)
        seconds = time.time() - launched
        run = min(Path(out).glob("**/run.json")).parent
        record = json.loads((run / "run.json").read_text("utf-8"))
        rows = list(csv.DictReader((run / "progress.csv").read_text("utf-8").splitlines()))
        compare = [*RLCLI, "compare", out, "--episodes", str(work.episodes), "--json"]
        (scored,) = json.loads(_run(compare, cache)[0])["configurations"]
    steps = [0, *(int(row["step"]) for row in rows)]
    spans = [
        (last - first, float(row["steps_per_second"]))
        for first, last, row in zip(steps, steps[1:], rows, strict=False)
        if first >= work.settled
    ]
    rate = 1 / fmean([1 / rate for _, rate in spans], [length for length, _ in spans])
    start_up = datetime.fromisoformat(record["started"]).timestamp() - launched
    more = record["reached"], gigabytes, scored.get("human_normalised") or 0
    return Measured(start_up, seconds, rate, scored["mean"], steps[-1], *more)


def peer(name: str, work: Work, cache: Path) -> Measured:
    settings = json.dumps(work.settings | {"episodes": work.episodes})
    command = [PEERS, Path(__file__).with_name("peer.py"), MODULES[name], work.agent, work.game]
    launched = time.time()
    result = json.loads(_run([*command, settings], cache, PeerError)[0].splitlines()[-1])
    (since, first), *_, (until, last) = (
        mark for mark in result["marks"] if mark[1] >= work.settled or len(result["marks"]) == 2
    )
    start_up, seconds = result["began"] - launched, result["ended"] - launched
    return Measured(start_up, seconds, (last - first) / (until - since), result["score"], last)


def searches(work: Work, cache: Path) -> tuple[Measured, Measured]:
    """Time `rlcli tune`, finalists included, then Optuna with Stable-Baselines3 on its trials."""
    settings = [f"--{key}={value}" for key, value in work.settings.items()]
    with tempfile.TemporaryDirectory() as out:
        launched = time.time()
        _run([*RLCLI, "tune", work.agent, "--game", work.game, "--out", out, *settings], cache)
        between = time.time()
        result = json.loads(
            _run([PEERS, Path(__file__).with_name("peer_search.py"), out], cache)[0]
        )
        theirs = Measured(0, time.time() - between, 0, result["score"], result["steps"])
        tables = (x.read_text("utf-8") for x in Path(out).glob("trials/*/progress.csv"))
        last_rows = [list(csv.DictReader(table.splitlines()))[-1] for table in tables]
    score = max(float(row["validation_reward"]) for row in last_rows)
    steps = sum(int(row["step"]) for row in last_rows)
    return Measured(0, between - launched, 0, score, steps), theirs


def versions(python: str | Path, *packages: str) -> str:
    code = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"
    numbers = subprocess.check_output([python, "-c", code, *packages], text=True).split()
    return ", ".join(f"{name} {number}" for name, number in zip(packages, numbers, strict=True))


def _run(command: list[Any], cache: Path, failure: type = SystemExit) -> tuple[str, float]:
    """Its output, and its peak memory in GB. Every JAX program compiles into `cache`."""
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(cache),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "XDG_CACHE_HOME": str(cache / "others"),
        **(HIDDEN_GPUS if device == "cpu" else {}),
    }
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(command, env=environment, stdout=PIPE, stderr=errors, text=True) as child,
    ):
        output, (_, status, usage) = child.stdout.read(), os.wait4(child.pid, 0)
        if status:
            errors.seek(0)
            raise failure(f"{' '.join(map(str, command))} failed:\n{errors.read()}")
    return output, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
