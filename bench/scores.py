"""Measure rows of the manual's tables: python bench/scores.py GAME AGENT...

Each agent trains with no flags but the seed, and its best checkpoint plays 100 test episodes.
The seconds are those of the whole training process.
"""

import json
import subprocess
import sys
import tempfile
import time

RLCLI, SEEDS = [sys.executable, "-m", "rlcli"], ("1", "2", "3")


def measure(game: str, agent: str, seed: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as run:
        start = time.perf_counter()
        subprocess.check_output(
            [*RLCLI, "train", agent, "--game", game, "--seed", seed, "--out", run]
        )
        seconds = time.perf_counter() - start
        test = [*RLCLI, "test", "--checkpoint", run, "--episodes", "100", "--json"]
        return json.loads(subprocess.check_output(test, stderr=subprocess.DEVNULL))["mean"], seconds


game, *agents = sys.argv[1:]
for agent in agents:
    means, times = zip(*(measure(game, agent, seed) for seed in SEEDS), strict=True)
    scores, seconds = ", ".join(f"{m:.1f}" for m in means), ", ".join(f"{t:.0f}" for t in times)
    print(f"| {game} | {agent} | {scores} | {seconds} |", flush=True)
