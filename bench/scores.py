"""How soon the default recipes confirm a score, and what `dddqn` scores on 26 Atari games.

    python bench/scores.py [--seeds 1 2 3] [--store] [GAME...]
    python bench/scores.py --atari-26 [--store] [GAME...]

Runs share a cache, so only a game's first seed compiles. `--store` keeps the rows in
bench/results/.
"""

import argparse
import tempfile
import tomllib
from pathlib import Path

import programs
from programs import Work
from record import record, rows_of
from rlcli.analysis.statistics import iqm_over_games, median_over_games
from rlcli.cli.views.console import duration
from rlcli.settings.fields import number

GOALS = {
    "Pong": Work("dddqn", "Pong", {"stop_at": 18}, episodes=10),
    "ALE/Pong-v5": Work("dddqn", "ALE/Pong-v5", {"stop_at": 15, "steps": 600_000}, episodes=10),
    "HalfCheetah-v5": Work("sac", "HalfCheetah-v5", {"stop_at": 6_000}, episodes=30),
    "Hopper-v5": Work("sac", "Hopper-v5", {"stop_at": 3_000}, episodes=30),
    "Ant-v5": Work("sac", "Ant-v5", {"stop_at": 4_500}, episodes=30),
}
HUMAN = "human-normalised"
ATARI_26 = tomllib.loads(Path("experiments/atari-26.toml").read_text("utf-8"))


def reach(work: Work, seed: str, cache: Path, table: str | None) -> None:
    run = programs.rlcli(work, cache, f"--seed={seed}")
    figures = {
        "time": duration(run.seconds) + ", not confirmed" * (not run.reached),
        "not training": f"{1 - run.steps / run.rate / run.seconds:.0%}",
        "steps": f"{run.steps:,}",
        "score": number(run.score, 1),
        "peak GB": f"{run.gigabytes:.2f}",
    }
    key = {"work": f"{work.agent} on {work.game} to {work.settings['stop_at']:,}", "seeds": seed}
    record(table, key, figures, command=f"python bench/scores.py {work.game}", seeds=seed)


def play(game: str, cache: Path, table: str | None) -> None:
    """Score one of the 26 games and, once the table has them all, sum it up."""
    settings = dict(ATARI_26["run"])
    run = programs.rlcli(Work(settings.pop("agent"), game, settings, episodes=10), cache)
    origin = {"command": "python bench/scores.py --atari-26", "seeds": str(settings["seed"])}
    steps = f"{settings['steps']:,}"
    figures = {"steps": steps, "score": number(run.score, 1), HUMAN: f"{run.human:.3f}"}
    record(table, {"game": game}, figures, **origin)
    scores = [[float(row[HUMAN])] for row in rows_of("atari-26") if row["steps"] == steps]
    if table and len(scores) == len(ATARI_26["grid"]["game"]):
        for name, statistic in {"median": median_over_games, "IQM": iqm_over_games}.items():
            cell = "{:.2f} ({:.2f} to {:.2f})".format(*statistic(scores))
            record("atari-overall", {"statistic": name}, {HUMAN: cell}, **origin)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", metavar="GAME")
    parser.add_argument("--seeds", nargs="+", default=["101", "102", "103"])
    parser.add_argument("--atari-26", action="store_true")
    parser.add_argument("--store", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        if given.atari_26:
            for game in given.games or ATARI_26["grid"]["game"]:
                play(game, Path(cache), "atari-26" if given.store else None)
        else:
            for game in given.games or GOALS:
                for seed in given.seeds:
                    reach(GOALS[game], seed, Path(cache), "scores" if given.store else None)
