"""Kill training at random moments, and compare its end with that of a run left alone.

    python tests/kills.py [KILLS] [SEED]

Every other kill waits for a save to be under way. Each run is killed several times.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

from helpers import COMMAND, ENVIRONMENT, read_csv

ALU = Path(__file__).parent / "circuits/alu.v"
ATARI = "--envs 2 --game-arg frame_size=32 --convolutions 4x8x8/8 --validation-max-steps 50"
CASES = [
    f"dddqn --game ALE/Breakout-v5 --steps 14000 --warmup-steps 500 --replay-size 3000 {ATARI}",
    "ppo --game Catch --steps 60000 --seeds 2",
    "a3c --game CartPole-v1 --no-compiled --network lstm --steps 40000",
    "a2c --game Synthesis --steps 800 --game-arg length=20",
    "dqn --game Traffic --steps 30000 --replay-size 10000 --validation-max-steps 50",
    "pg --game CartPole-v1 --no-compiled --steps 20000 --seeds 2",
    "ppo --game Pendulum-v1 --workers 2 --steps 32000 --rollout-steps 50",
    f"a2c --game Pong --steps 12000 {ATARI}",
    "dqn --game LunarLander-v3 --steps 30000 --validation-max-steps 100",
    "dddqn --game Synthesis --steps 800 --game-arg length=20",
]
KILLS_A_RUN = 5
CLOCKED = ("steps_per_second", "seconds", "validation_seconds")


def ending(root):
    """All that must not depend on how a run was stopped."""
    found = {}
    for record in sorted(root.rglob("run.json")):
        run, rows = record.parent, read_csv(record.parent / "progress.csv")
        policies = {name: run / f"checkpoints/{name}/policy.json" for name in ("best", "last")}
        found[run.relative_to(root)] = {
            "record": [json.loads(record.read_text())[key] for key in ("state", "step", "exact")],
            "episodes": (run / "episodes.csv").read_text(),
            "progress": [{k: v for k, v in row.items() if k not in CLOCKED} for row in rows],
            "circuit": [json.loads(p.read_text())["best"] for p in run.glob("best/result.json")],
            **{name: json.loads(path.read_text())["sha256"] for name, path in policies.items()},
        }
    assert found
    return found


def trial(case, kills, seed, folder):
    """Counts of the kills, of those in a save, and of the runs that came out the same or not."""
    words, chance = case.split(), random.Random(seed)
    words += ["--game-arg", f"design={ALU}"] * ("Synthesis" in words)
    steps = int(words[words.index("--steps") + 1])
    train = [
        "train",
        *words,
        "--seed",
        seed,
        "--epoch-steps",
        steps // 4,
        "--validation-episodes",
        1,
    ]

    def start(*arguments):
        environment = ENVIRONMENT | {"TMPDIR": str(folder)}
        command = [*COMMAND, *map(str, arguments)]
        return subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)

    alone, killed, counts = folder / "alone", folder / "killed", Counter()
    assert start(*train, "--out", alone).wait() == 0
    process = start(*train, "--out", killed, "--save-seconds", 0.5)

    def wait_for(condition):
        while process.poll() is None and not condition():
            time.sleep(0.02)

    def found(name):
        return {*killed.glob(f"checkpoints/{name}"), *killed.glob(f"seed-*/checkpoints/{name}")}

    def is_saving():
        return any(found(".state.new") | found(".draft"))

    def saved():
        return found("state-*")

    def saves_anew():
        old = saved()
        return lambda: saved() - old

    for number in range(kills):
        # The first kill may come before training has begun; each later one after a new state.
        wait_for(saves_anew() if number else (killed / "config.toml").exists)
        time.sleep(chance.uniform(0, 1))
        if number % 2:
            wait_for(is_saving)
        process.kill()
        if process.wait() == 0:
            break
        assert process.returncode == -9
        counts.update(kills=1, in_saves=is_saving())
        process = start("resume", killed)
    assert process.wait() == 0
    return counts + Counter(["identical" if ending(killed) == ending(alone) else "different"])


def main(wanted=100, first_seed=0):
    total, numbers = Counter(), count()

    def work(_):
        while total["kills"] < wanted:
            number = next(numbers)
            case = CASES[number % len(CASES)]
            with tempfile.TemporaryDirectory() as folder:
                counts = trial(case, KILLS_A_RUN, first_seed + number, Path(folder))
            total.update(counts)
            print(dict(counts), case, flush=True)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(work, range(2)))
    print(dict(total))
    return total["different"]


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
