"""Logs to learn from, and what `bc`, `iql` and `sac --data` make of them.

    python bench/logs.py [--seeds 1 2 3] [--store] [--game FILE.py:NAME RULE] [WORK...]

The shop of stock.py is logged under its rule of thumb, alone or with half of its orders random.
Each run has no flag but its seed and its data, and its best checkpoint plays 100 test episodes.
"""

import argparse
import csv
import json
import resource
import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import rlcli
from programs import RLCLI
from record import record

EPISODES = 200


def write_log(path: Path, env: Any, policy: Callable[[Any], Any], random_share: float) -> Path:
    chance = np.random.default_rng(0)
    env.action_space.seed(0)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer, seen = csv.writer(file), (f"x{n}" for n in range(env.observation_space.shape[0]))
        writer.writerow(["episode", *seen, "action", "reward", "terminated", "truncated"])
        for episode in range(EPISODES):
            observation, endings = env.reset(seed=10**6 + episode)[0], [False]
            while not any(endings):
                is_random = chance.random() < random_share
                action = env.action_space.sample() if is_random else policy(observation)
                after, reward, *endings, _ = env.step(action)
                writer.writerow([episode, *observation, *action, reward, *endings])
                observation = after
    return path


def shop_log(random_share: float) -> Path:
    file, _, name = game.rpartition(":")
    defined = runpy.run_path(file)
    return write_log(folder / f"{random_share}.csv", defined[name](), defined[rule], random_share)


def train(agent: str, *flags: Any) -> tuple[Path, float]:
    run, start = Path(tempfile.mkdtemp(dir=folder)), time.perf_counter()
    command = [*RLCLI, "train", agent, "--out", run, *flags, *extra]
    subprocess.check_call(list(map(str, command)), stdout=sys.stderr)
    return run, time.perf_counter() - start


def score(**policy: Any) -> float:
    return rlcli.test(episodes=100, game=game, **policy)["mean"]


def of_rule() -> float:
    return score(policy=f"{game.rpartition(':')[0]}:{rule}")


def bc(seed: str) -> tuple[str, float, float]:
    run, seconds = train("bc", "--data", shop_log(0), "--seed", seed)
    return (
        "bc on the rule's log, with no game: share of the rule's score",
        score(run=run) / of_rule(),
        seconds,
    )


def iql(seed: str) -> tuple[str, float, float]:
    run, seconds = train("iql", "--data", shop_log(0.5), "--seed", seed)
    random = score(policy="random")
    share = (score(run=run) - random) / (of_rule() - random)
    return "iql on the half-random log, with no game: share of the way from random", share, seconds


def steps_to_beat(*flags: Any) -> tuple[float, float]:
    """Return when validation first passes the rule by half a percent, on the same episodes."""
    often = "--epoch-steps=1000", "--validation-episodes=10", "--steps=60000"
    baseline = f"--baseline={game.rpartition(':')[0]}:{rule}"
    run, seconds = train("sac", "--game", game, baseline, *often, *flags)
    goal = 1.005 * json.loads((run / "run.json").read_bytes())["baseline"]["mean"]
    rows = csv.DictReader((run / "progress.csv").read_text("utf-8").splitlines())
    passed = (float(row["step"]) for row in rows if float(row["validation_reward"]) >= goal)
    return next(passed, np.inf), seconds


def sac(seed: str) -> tuple[str, float, float]:
    return "sac: steps to pass the rule", *steps_to_beat("--seed", seed)


def sac_data(seed: str) -> tuple[str, float, float]:
    return "sac with the rule's log: the same", *steps_to_beat(
        "--seed", seed, "--data", shop_log(0)
    )


class Logged(gymnasium.Wrapper):
    """Keeps the rows of each episode."""

    def reset(self, **options: Any) -> Any:
        self.seen, info = super().reset(**options)
        self.__dict__.setdefault("episodes", []).append([])
        return self.seen, info

    def step(self, action: Any) -> Any:
        before, (self.seen, reward, *endings, info) = self.seen, super().step(action)
        self.episodes[-1].append([*before, *action, reward, *endings])
        return self.seen, reward, *endings, info


def hopper(seed: str) -> tuple[str, str, float]:
    log, kept = folder / "hopper.csv", {}
    run = rlcli.train(
        "sac",
        "Hopper-v5",
        out=folder / seed,
        seed=seed,
        stop_at=1_500,
        epoch_steps=10_000,
        wrappers=[Logged],
        callbacks=[lambda epoch: kept.update(each=epoch.envs.get_attr("episodes"))],
    )
    with log.open("w", encoding="utf-8", newline="") as file:
        writer, names = csv.writer(file), [*(f"x{n}" for n in range(11)), "action0", "action1"]
        writer.writerow(["episode", *names, "action2", "reward", "terminated", "truncated"])
        for number, rows in enumerate(chain(*kept["each"])):
            writer.writerows([number, *row] for row in rows)
    (cloned, _), (learned, seconds) = (
        train(x, "--data", log, "--seed", seed) for x in ("bc", "iql")
    )
    scores = [rlcli.test(each, 30, game="Hopper-v5")["mean"] for each in (learned, cloned)]
    scores.append(rlcli.test(run, 30, wrappers=[Logged])["mean"])
    title = "Hopper, from all that sac played up to 1,500: the scores of iql / bc / that sac"
    return title, " / ".join(f"{each:.0f}" for each in scores), seconds


def loading(seed: str) -> tuple[str, float, float]:
    """Ten million rows of ten columns, whose arrays have 0.4 GB."""
    path, chance = folder / "large.csv", np.random.default_rng(int(seed))
    rows = [",".join(f"{x:.6g}" for x in row) for row in chance.normal(size=(1_000, 9))]
    with path.open("w", encoding="utf-8") as file:
        file.write("episode,a,b,c,d,e,f,g,action,reward\n")
        file.writelines(f"{n},{f'{chr(10)}{n},'.join(rows)}\n" for n in range(10_000))
    start = time.perf_counter()
    subprocess.check_call([*RLCLI, "check", "--data", path], stdout=sys.stderr)
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return "reading ten million rows of ten columns: peak GB", peak.ru_maxrss / 1e6, seconds


WORKS = {each.__name__: each for each in (loading, bc, iql, sac, sac_data, hopper)}

if __name__ == "__main__":
    words = [*sys.argv[1:], "--"]
    own, extra = words[: words.index("--")], words[words.index("--") + 1 : -1]
    shop = [f"{Path(__file__).with_name('stock.py')}:Shop", "top_up"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"of {', '.join(WORKS)}")
    parser.add_argument("--seeds", nargs="+", default=["101", "102", "103"])
    parser.add_argument("--game", nargs=2, default=shop, help="another, and its file's rule")
    parser.add_argument("--store", action="store_true")
    given = parser.parse_args(own)
    game, rule = given.game
    for work in given.works or WORKS:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            titles, values, seconds = zip(*map(WORKS[work], given.seeds), strict=True)
        figures = {
            "values": ", ".join(x if isinstance(x, str) else f"{x:.5g}" for x in values),
            "seconds": ", ".join(f"{each:.0f}" for each in seconds),
        }
        table, command = "logs" if given.store else None, f"python bench/logs.py {work}"
        record(table, {"work": titles[0]}, figures, command=command, seeds=", ".join(given.seeds))
