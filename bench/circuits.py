"""Measure the tables of docs/synthesis.md: python bench/circuits.py COMMAND

train DESIGN [KEY=VALUE]...      a2c with no flags but these game arguments, beside the baselines
greedy|random|detours DESIGN N   another search, of N ABC steps
speed DESIGN                     steps a second, beside restart-and-replay
"""

import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from rlcli.synthesis import Synthesis
from rlcli.synthesis.circuit import Circuit, Flow
from rlcli.synthesis.settings import CLASSIC

ENVS = 8
command, design, *rest = sys.argv[1:]


def fresh(**args: object) -> Synthesis:
    """Make the game. Like a run, another search starts from resyn2's circuit as its best."""
    game = Synthesis({"design": design, **args})
    game.search.try_resyn2()
    return game


def train() -> None:
    pairs = [f"design={design}", *rest]
    with tempfile.TemporaryDirectory() as run:
        flags = ["--game", "Synthesis", "--out", run, *(f"--game-arg={pair}" for pair in pairs)]
        start = time.perf_counter()
        subprocess.check_output([sys.executable, "-m", "rlcli", "train", "a2c", *flags])
        seconds = time.perf_counter() - start
        result = json.loads(Path(run, "best/result.json").read_text())
    circuits = [*result["baselines"].values(), result["best"]]
    cells = [f"{circuit['area']:,}/{circuit['delay']:,}" for circuit in circuits]
    cells += [f"{result['abc_steps']:,}", f"{seconds:.0f}", result["proof"]]
    print(f"| {Path(design).stem} | {' | '.join(cells)} |", flush=True)


def random_search(steps: int, **args: object) -> Circuit:
    game, random = fresh(**args), np.random.default_rng(0)
    with closing(game.make_envs(ENVS, 0)) as envs:
        envs.reset(np.ones(ENVS, bool), range(ENVS))
        while game.search.pool.steps < steps:
            envs.reset(envs.step(random.integers(game.action_space.n, size=ENVS)).terminated)
    return game.search.best.end


def greedy_search(steps: int) -> Circuit:
    """Try every action, and go on from the best circuit that it has not yet gone on from."""
    game = fresh()
    search, pool = game.search, game.search.pool
    waiting, visited = [Flow((pool.initial,))], set()
    with closing(pool), ThreadPoolExecutor(4) as threads:
        while waiting and pool.steps < steps:
            if (flow := waiting.pop()).end not in visited:
                visited.add(flow.end)
                flows = threads.map(partial(search.extend, flow), game.options.commands)
                waiting += sorted(flows, key=lambda r: r.rank(pool.limit), reverse=True)
    return search.best.end


def speed() -> None:
    """Random episodes of the seven classic transformations, with nothing known beforehand."""
    game = Synthesis({"design": design, "transformations": CLASSIC, "detours": 0})
    pool = game.search.pool
    actions = np.random.default_rng(0).integers(len(CLASSIC), size=(game.max_steps, ENVS))
    start = time.perf_counter()
    with closing(game.make_envs(ENVS, 0)) as envs:
        envs.reset(np.ones(ENVS, bool))
        for row in actions:
            envs.step(row)
    ours, start = actions.size / (time.perf_counter() - start), time.perf_counter()
    for episode in actions.T:
        for length in range(1, len(episode) + 1):
            sequence = "; ".join(CLASSIC[action] for action in episode[:length])
            script = f"read design.aig; strash; {sequence}; {pool.mapping}"
            subprocess.check_output([pool.program, "-s", "-c", script], cwd=pool.folder)
    theirs = actions.size / (time.perf_counter() - start)
    print(f"ours {ours:.1f}, restart-and-replay {theirs:.2f} steps a second: {ours / theirs:.1f}x")
    print(f"ABC ran {pool.steps} of our {actions.size} steps")


searches = {
    "greedy": greedy_search,
    "random": partial(random_search, detours=0),
    "detours": random_search,
}
if command in searches:
    print(command, Path(design).stem, searches[command](int(rest[0])).area)
else:
    {"train": train, "speed": speed}[command]()
