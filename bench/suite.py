"""What agents score, and how soon: by default on problems that no preset is named after.

    python bench/suite.py [--seeds 1 2 3] [--together 2] [--table NAME] [AGENT:GAME...] [-- FLAG...]

Each run has no flag but its seed, and its best checkpoint plays fresh test episodes. A game is one
of the table's, or any that `--game` takes. With `--together`, runs share out the cores. `--table`
stores the rows in bench/results/. With `--peer`, Stable-Baselines3's defaults train in our place,
for the median of the seconds that the table `suite` has for us.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from statistics import median

from programs import PEERS
from record import record, rows_of
from rlcli.experiments.worker import split_cores
from rlcli.system.process import cores, own_cores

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


def measure(agent: str, game: str, seed: str) -> dict:
    """Train and test on a free share of the cores."""
    name, share = f"problems:{GAMES[game][0]}" if game in GAMES else game, free.get()

    def python(*arguments: object) -> bytes:
        pinned = ["taskset", "-c", ",".join(map(str, share))] * bool(share)
        return subprocess.check_output([*pinned, *map(str, arguments)], cwd=Path(__file__).parent)

    try:
        if given.peer:
            return of_peer(partial(python, PEERS.absolute(), "peer.py"), agent, game, name, seed)
        return of_rlcli(partial(python, sys.executable, "-m", "rlcli"), agent, name, seed)
    finally:
        free.put(share)


def of_rlcli(rlcli: Callable[..., bytes], agent: str, name: str, seed: str) -> dict:
    with tempfile.TemporaryDirectory() as run:
        start = time.perf_counter()
        shown = rlcli("train", agent, "--game", name, "--seed", seed, "--out", run, *flags)
        seconds, summary = time.perf_counter() - start, Path(run, "run.json").read_bytes()
        test = rlcli("test", "--checkpoint", run, f"--episodes={given.episodes}", "--json")
    print(shown.decode(), file=sys.stderr)
    return json.loads(summary) | {"score": json.loads(test)["mean"], "seconds": seconds}


def of_peer(peer: Callable[..., bytes], agent: str, game: str, name: str, seed: str) -> dict:
    (ours,) = (x for x in rows_of("suite") if (x["game"], x["agent"]) == (game, agent))
    seconds = median(map(float, ours["seconds"].split(",")))
    # Its DQN explores for a tenth of the steps, so these must be not many more than fit.
    work = {"steps": int(seconds * 1_000 * (2 if "dqn" in agent else 10)), "defaults": True}
    work |= {"max_seconds": seconds, "seed": int(seed), "episodes": given.episodes}
    result = json.loads(peer("stable_baselines3", agent.removeprefix("dd"), name, json.dumps(work)))
    return {"score": result["score"], "step": result["marks"][-1][1], "seconds": seconds}


def report(agent: str, game: str, runs: list[dict]) -> None:
    def each(key: str, form: str = "") -> str:
        between = "; " if form == "," else ", "
        return between.join(format(run[key], form) for run in runs if run.get(key) is not None)

    middle = median(run["score"] for run in runs)
    figures = {
        "scores": each("score", ".5g"),
        "solved": ("yes" if middle >= GAMES[game][1] else "no") if game in GAMES else "",
        "steps": each("step", ","),
        "seconds": each("seconds", ".0f"),
        "verdicts": each("verdict"),
        "winners": each("agent") if agent == "auto" else "",
    }
    options = ["--peer"] * given.peer + [f"--episodes={given.episodes}"] * (given.episodes != 100)
    command = ["python bench/suite.py", *options, f"{agent}:{game}", *["--"] * bool(flags), *flags]
    record(
        given.table,
        {"game": game, "agent": agent, "flags": " ".join(flags)},
        figures,
        command=" ".join(command),
        seeds=", ".join(given.seeds),
        cores=max(cores() // given.together, 1),
    )


if __name__ == "__main__":
    words = [*sys.argv[1:], "--"]
    own, flags = words[: words.index("--")], words[words.index("--") + 1 : -1]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", metavar="AGENT:GAME")
    parser.add_argument("--seeds", nargs="+", default=["101", "102", "103"])
    parser.add_argument("--episodes", type=int, default=100, help="of the test")
    parser.add_argument("--together", type=int, default=1, help="runs at a time")
    parser.add_argument("--table")
    parser.add_argument("--peer", action="store_true")
    given = parser.parse_args(own)
    every = [f"{agent}:{game}" for game in GAMES for agent in GAMES[game][2].split()]
    free = SimpleQueue()
    for share in split_cores(own_cores(), given.together):
        free.put(share)
    with ThreadPoolExecutor(given.together) as pool:
        pairs = [each.split(":", 1) for each in given.runs or every]
        jobs = [[pool.submit(measure, *x, seed) for seed in given.seeds] for x in pairs]
        for pair, futures in zip(pairs, jobs, strict=True):
            report(*pair, [each.result() for each in futures])
