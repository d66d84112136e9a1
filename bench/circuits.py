"""Measure the tables on logic synthesis: python bench/circuits.py COMMAND

train DESIGN [FLAG]...     a2c with no flags but these, beside the baselines
deepsyn DESIGN SECONDS     ABC's &deepsyn on one core, and the best mapping that meets the limit
learning DESIGN POLICY     short searches with random actions, a new policy, and a trained one
speed DESIGN               steps a second, beside restart-and-replay
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from rlcli.synthesis import Synthesis
from rlcli.synthesis.polish import through_blif
from rlcli.synthesis.settings import CLASSIC

ENVS = 8
MAPPINGS = (
    "if -K 6 -D {limit}; mfs2",
    "dch; if -K 6 -D {limit}; mfs2",
    "&get -n; &dch; &if -K 6 -D {limit}; &put; mfs2; lutpack",
)
command, design, *rest = sys.argv[1:]


def search(*flags: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as run:
        game = ["--game", "Synthesis", "--out", run, f"--game-arg=design={design}"]
        subprocess.check_output([sys.executable, "-m", "rlcli", "train", "a2c", *game, *flags])
        return json.loads(Path(run, "best/result.json").read_text())


def train() -> None:
    start = time.perf_counter()
    result = search(*rest)
    seconds = time.perf_counter() - start
    circuits = [*result["baselines"].values(), result["best"]]
    cells = [f"{circuit['area']:,}/{circuit['delay']:,}" for circuit in circuits]
    cells += [f"{result['abc_steps']:,}", f"{seconds:.0f}", result["proof"]]
    print(f"| {Path(design).stem} | {' | '.join(cells)} |", flush=True)


def deepsyn() -> None:
    """&deepsyn takes no limit on depth. If no mapping meets ours, give the one that is closest."""
    pool, forever = Synthesis({"design": design}).search.pool, 1e6
    with closing(pool):
        script = f"&get -n; &deepsyn -T {rest[0]}; &put; write_aiger deep.aig"
        pool.run(f"read_aiger design.aig; {script}", forever)
        found = []
        for mapping in MAPPINGS:
            mapped = through_blif(mapping.format(limit=pool.limit), "deep.blif")
            output = pool.run(f"read_aiger deep.aig; {mapped}; {pool.report}", forever)
            luts, levels = pool.figures(output)
            found.append((max(levels - pool.limit, 0), luts, levels))
    _, luts, levels = min(found)
    print(f"{Path(design).stem}: {luts:,}/{levels:,} (limit {pool.limit:,})", flush=True)


def learning() -> None:
    """A new policy is uniform, and stays so with a learning rate of nearly 0."""
    short = "--max-seconds=30", "--game-arg=polish_seconds=5"
    variants = ["--learning-rate=1e-12"], [], ["--init-from", rest[0]]
    cells = []
    for flags in variants:
        results = [search(*short, *flags, f"--seed={seed}") for seed in (101, 102, 103)]
        cells.append(", ".join(f"{result['best']['area']:,}" for result in results))
    print(f"| {Path(design).stem} | {' | '.join(cells)} |", flush=True)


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
            script = f"read design.aig; strash; {sequence}; {pool.mapping}; {pool.report}"
            subprocess.check_output([pool.program, "-s", "-c", script], cwd=pool.folder)
    theirs = actions.size / (time.perf_counter() - start)
    print(f"ours {ours:.1f}, restart-and-replay {theirs:.2f} steps a second: {ours / theirs:.1f}x")
    print(f"ABC ran {pool.steps} of our {actions.size} steps")


{"train": train, "deepsyn": deepsyn, "learning": learning, "speed": speed}[command]()
