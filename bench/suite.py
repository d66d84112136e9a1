"""The defaults on problems that no preset is named after.

    python bench/suite.py [--seeds 1 2 3] [--together 2] [--peer] [AGENT:GAME...] [-- FLAG...]

Each run has no flag but its seed, and its best checkpoint plays 100 test episodes. A game is one
of the table's, or any that `--game` takes. With `--together`, runs share out the cores. With
`--peer`, Stable-Baselines3's defaults then train for as many seconds, and play 30 episodes.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from statistics import median

from programs import PEERS
from rlcli.experiments.worker import split_cores
from rlcli.system.process import own_cores

# Each has its name in problems.py, the score at which it is solved, and its agents.
GAMES = {
    "Pendulum": ("Game0-v0", -200, "ppo"),
    "Acrobot": ("Game1-v0", -100, "ppo"),
    "MountainCar": ("Game2-v0", -120, "ppo dddqn"),
    "LunarLander": ("Game3-v0", 200, "ppo dddqn"),
    "MountainCarContinuous": ("Game4-v0", 90, "ppo sac"),
    "Taxi": ("Game5-v0", 7, "ppo dddqn"),
    "FrozenLake8x8": ("Game6-v0", 0.8, "ppo dddqn"),
    "Swimmer": ("Game7-v0", 200, "ppo"),
    "Rooms": ("Rooms", 0.9, "ppo dddqn"),
    "Dam": ("Dam", 1.6e8, "ppo sac"),
    "Adverts": ("Adverts", 13, "ppo dddqn"),
    # Written after the recipe was fixed:
    "Vault": ("Vault", 0.9, "ppo dddqn"),
    "Boiler": ("Boiler", -3e-4, "ppo sac"),
    "Putt": ("Putt", 0.8, "ppo sac"),
}


def measure(agent: str, game: str, seed: str, flags: list[str]) -> dict:
    """Train and test on a free share of the cores."""
    name, cores = f"problems:{GAMES[game][0]}" if game in GAMES else game, free.get()

    def python(*arguments: object) -> bytes:
        pinned = ["taskset", "-c", ",".join(map(str, cores))] * bool(cores)
        return subprocess.check_output([*pinned, *map(str, arguments)], cwd=Path(__file__).parent)

    rlcli, result = partial(python, sys.executable, "-m", "rlcli"), {}
    try:
        with tempfile.TemporaryDirectory() as run:
            start = time.perf_counter()
            shown = rlcli("train", agent, "--game", name, "--seed", seed, "--out", run, *flags)
            seconds, record = time.perf_counter() - start, Path(run, "run.json").read_bytes()
            score = json.loads(rlcli("test", "--checkpoint", run, "--episodes=100", "--json"))
        if given.peer:
            # Its DQN explores for a tenth of the steps, so these must be about those that fit.
            work = {"steps": int(seconds * 3_000 * (1 if "dqn" in agent else 10)), "episodes": 30}
            work |= {"max_seconds": seconds, "seed": int(seed), "defaults": True}
            theirs = ["stable_baselines3", agent.removeprefix("dd"), name, json.dumps(work)]
            result["peer"] = json.loads(python(PEERS.absolute(), "peer.py", *theirs))["score"]
    finally:
        free.put(cores)
    print(shown.decode(), file=sys.stderr)
    return json.loads(record) | result | {"score": score["mean"], "seconds": seconds}


def row(agent: str, game: str, runs: list[dict]) -> str:
    def each(key: str, form: str) -> str:
        return ", ".join(format(run.get(key, ""), form) for run in runs)

    middle = median(run["score"] for run in runs)
    solved = ("yes" if middle >= GAMES[game][1] else "no") if game in GAMES else ""
    scores = each("score", ".5g")
    cells = game, f"`{agent}`", scores, solved, each("step", "_"), each("seconds", ".0f")
    more = each("peer", ".5g") if given.peer else each("agent", "")
    return f"| {' | '.join(cells)} | {each('verdict', '')} | {more} |"


if __name__ == "__main__":
    words = [*sys.argv[1:], "--"]
    own, flags = words[: words.index("--")], words[words.index("--") + 1 : -1]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", metavar="AGENT:GAME")
    parser.add_argument("--seeds", nargs="+", default=["101", "102", "103"])
    parser.add_argument("--together", type=int, default=1, help="runs at a time")
    parser.add_argument("--peer", action="store_true")
    given = parser.parse_args(own)
    every = [f"{agent}:{game}" for game in GAMES for agent in GAMES[game][2].split()]
    free = SimpleQueue()
    for share in split_cores(own_cores(), given.together):
        free.put(share)
    with ThreadPoolExecutor(given.together) as pool:
        pairs = [each.split(":", 1) for each in given.runs or every]
        jobs = [[pool.submit(measure, *x, seed, flags) for seed in given.seeds] for x in pairs]
        for pair, futures in zip(pairs, jobs, strict=True):
            print(row(*pair, [each.result() for each in futures]), flush=True)
