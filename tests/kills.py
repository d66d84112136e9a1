"""Stop training at random moments, and compare its end with that of a run left alone.

    python tests/kills.py [KILLS] [SEED]

Each run is stopped several times, by SIGKILL or by a signal on which it saves, and every other
time as a save is under way. Every third run is trained by `rlcli run`, which then gets the signal.
"""

import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import psutil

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
    "sac --game Hopper-v5 --steps 24000 --warmup-steps 500 --noise-correlation 0.5",
    "td3 --game Pendulum-v1 --steps 24000",
    "ppo --game Taxi --action-masks --network lstm --steps 40000",
]
KILLS_A_RUN = 16
SIGNALS = [signal.SIGKILL, signal.SIGKILL, signal.SIGHUP, signal.SIGTERM]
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


def is_training(run):
    return any(
        str(run) in (each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"])
    )


def trial(case, kills, seed, folder, as_experiment=False):
    """Counts of the kills, of those in a save, and of the runs that came out the same or not."""
    words, chance = case.split(), random.Random(seed)
    if "Synthesis" in words:  # without what follows the clock
        words += [
            f"--game-arg={arg}" for arg in (f"design={ALU}", "polish_seconds=0", "pace=false")
        ]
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
        return subprocess.Popen(
            command,
            env=environment,
            stdout=subprocess.DEVNULL,
            stderr=(folder / "errors").open("a"),
            preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # even under nohup
        )

    alone, killed, counts = folder / "alone", folder / "killed", Counter()
    assert start(*train, "--out", alone).wait() == 0
    first, again = [*train, "--out", killed, "--save-seconds", 0.5], ["resume", killed]
    if as_experiment := as_experiment and "--seeds" not in words:
        config = (alone / "config.toml").read_text()
        (folder / "one.toml").write_text(
            config.replace("save_seconds = 180.0", "save_seconds = 0.5")
        )
        first = again = ["run", folder / "one.toml", "--out", killed]
        killed /= f"seed-{seed}"
    process = start(*first)

    def wait_for(condition):
        while process.poll() is None and not condition():
            time.sleep(0.02)

    def found(name):
        return {*killed.glob(f"checkpoints/{name}"), *killed.glob(f"seed-*/checkpoints/{name}")}

    def is_saving():
        return any(found(".*.new"))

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
        in_save = is_saving()
        process.send_signal(sent := chance.choice(SIGNALS))
        if process.wait() == 0:
            break
        assert process.returncode in (-sent, 128 + sent), (folder / "errors").read_text()
        if as_experiment:  # its trainer saves by itself, and is then gone
            while is_training(killed):
                time.sleep(0.05)
        counts.update({"kills": 1, "in_saves": in_save, sent.name: 1, "of_run": as_experiment})
        process = start(*again)
    assert process.wait() == 0, (folder / "errors").read_text()
    return counts + Counter(["identical" if ending(killed) == ending(alone) else "different"])


def main(wanted=200, first_seed=0):
    total, numbers = Counter(), count()

    def work(_):
        while total["kills"] < wanted:
            number = next(numbers)
            case = CASES[number % len(CASES)]
            with tempfile.TemporaryDirectory() as folder:
                counts = trial(
                    case, KILLS_A_RUN, first_seed + number, Path(folder), number % 3 == 2
                )
            total.update(counts)
            print(dict(counts), case, flush=True)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(work, range(2)))
    print(dict(total))
    return total["different"]


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
