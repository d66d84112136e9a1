"""What `ppo` reaches in games for several players.

    python bench/players.py [--seeds 1 2 3] [--store] [GAME...] [-- FLAG...]

Each run has no flag but its seed. Its best checkpoint is measured. `--store` keeps the rows in
bench/results/.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import opponents
import rlcli
from programs import RLCLI
from record import record

GAMES_PLAYED = 400


def won(run: str) -> float:
    return rlcli.test(run, GAMES_PLAYED, opponent=opponents.wins_and_blocks)["wins"] / GAMES_PLAYED


def lead(run: str) -> float:
    return rlcli.test(run, 200, baseline=opponents.own_landmark)["baseline"]["difference"]


MEASURES: dict[str, tuple[str, Callable[[str], float]]] = {
    "pgx:tic_tac_toe": ("games that beat it", lambda run: opponents.lost_lines(rlcli.load(run))),
    "pgx:kuhn_poker": ("exploitability", lambda run: opponents.exploitability(rlcli.load(run))),
    "pgx:connect_four": ("share won", won),
    "pettingzoo:classic/connect_four-v3": ("share won", won),
    "mpe2:mpe/simple_spread-v4": ("return above the script's", lead),
}


def measure(game: str, seed: str) -> tuple[float, int, float]:
    with tempfile.TemporaryDirectory() as run:
        start, command = time.perf_counter(), ["train", "ppo", "--game", game, "--seed", seed]
        subprocess.check_call([*RLCLI, *command, "--out", run, *flags], stdout=sys.stderr)
        seconds, summary = time.perf_counter() - start, Path(run, "run.json").read_bytes()
        return MEASURES[game][1](run), json.loads(summary)["step"], seconds


if __name__ == "__main__":
    words = [*sys.argv[1:], "--"]
    own, flags = words[: words.index("--")], words[words.index("--") + 1 : -1]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", metavar="GAME")
    parser.add_argument("--seeds", nargs="+", default=["101", "102", "103"])
    parser.add_argument("--store", action="store_true")
    given = parser.parse_args(own)
    for game in given.games or MEASURES:
        values, steps, seconds = zip(*(measure(game, seed) for seed in given.seeds), strict=True)
        figures = {
            "measure": MEASURES[game][0],
            "values": ", ".join(f"{each:.3g}" for each in values),
            "steps": "; ".join(f"{each:,}" for each in steps),
            "seconds": ", ".join(f"{each:.0f}" for each in seconds),
        }
        command = " ".join(["python bench/players.py", game, *["--"] * bool(flags), *flags])
        table = "players" if given.store else None
        record(table, {"game": game}, figures, command=command, seeds=", ".join(given.seeds))
