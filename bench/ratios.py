"""rlcli beside its peers, in turn, on the same cores: python bench/ratios.py [--quick] [WORK...]

A ratio is the median of three pairs of runs. It prints Markdown, and writes it to runs/bench.md.
`make bench` installs the peers first.
"""

import argparse
import platform
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median

import programs
from programs import Measured, Work
from rlcli.cli.views.console import duration, number
from rlcli.process import cores

SB3, ZOO = "Stable-Baselines3", "--preset=zoo"
OUT = Path("runs/bench.md")
PAIRS = 3
Row = list[str]
Program = Callable[[Path], Measured]  # given its cache
starts: list[Row] = []


def once(program: Program) -> Measured:
    with tempfile.TemporaryDirectory() as cache:
        return program(Path(cache))


def in_turn(programs: dict[str, Program], *, cold: bool = False) -> dict[str, list[Measured]]:
    """Run each program `PAIRS` times, taking turns. With `cold`, a first run fills its cache."""
    runs: dict[str, list[Measured]] = {name: [] for name in programs}
    with tempfile.TemporaryDirectory() as caches:
        for turn in range(-cold, PAIRS):
            for name, program in programs.items():
                if turn >= 0 or name != SB3:  # PyTorch compiles nothing
                    runs[name].append(program(Path(caches, name)))
    return runs


def row(
    title: str, peer: str, ours: Sequence[Measured], theirs: Sequence[Measured], whole: bool = False
) -> Row:
    def cell(runs: Sequence[Measured]) -> str:
        middle = Measured(*map(median, zip(*runs, strict=True)))
        speed = f"{middle.seconds:.1f} s" if whole else f"{middle.rate:,.0f} steps/s"
        return f"{speed}, score {number(middle.score, 1)}"

    pairs = zip(ours, theirs, strict=True)
    ratios = [b.seconds / a.seconds if whole else a.rate / b.rate for a, b in pairs]
    ratio = f"{median(ratios):.1f}x ({min(ratios):.1f} to {max(ratios):.1f})"
    return [title, peer, cell(ours), cell(theirs), ratio]


def cartpole(agent: str, steps: int, quick: bool) -> Iterator[Row]:
    title = f"{agent.upper()} on CartPole, {steps:,} steps"
    work = Work(agent, "CartPole-v1", {"steps": steps}, episodes=20)
    peers = {name: partial(programs.peer, name, work) for name in (SB3, "SBX")}
    runs = in_turn({"rlcli": lambda cache: programs.rlcli(work, cache, ZOO), **peers}, cold=True)
    for name, each in runs.items():
        cached = median(run.seconds for run in each[-PAIRS:])
        cold = cached if name == SB3 else each[0].seconds
        seconds = median(run.start_up for run in each[-PAIRS:]), cold - cached, cold, cached
        starts.append([title, name, *(f"{x:.1f}" for x in seconds)])
    for name in peers:
        ours, theirs = runs["rlcli"][-PAIRS:], runs[name][-PAIRS:]
        yield row(f"{title}, whole process", name, ours, theirs, whole=True)


def rate(title: str, name: str, work: Work) -> Row:
    flags = ZOO, "--validation-episodes=0", f"--epoch-steps={work.settled}"
    ours, theirs = in_turn(
        {
            "rlcli": lambda cache: programs.rlcli(work, cache, *flags),
            name: partial(programs.peer, name, work),
        }
    ).values()
    return row(title, name, ours, theirs)


def compiled(quick: bool) -> Iterator[Row]:
    for seeds, words in {1: "1 seed", 16: "16 seeds"}.items():
        work = Work("ppo", "CartPole-v1", {"steps": 100_000, "seeds": seeds}, 5, settled=10_240)
        yield rate(f"PPO on compiled CartPole, {words}", "Rejax", work)


def lander(quick: bool) -> Iterator[Row]:
    steps = 2**14 * (6 if quick else 62)
    work = Work(
        "ppo", "LunarLander-v3", {"steps": steps}, 20, settled=steps // 2 if quick else 2**16
    )
    yield rate(f"PPO on LunarLander, {steps:,} steps", SB3, work)


def nature(quick: bool) -> Iterator[Row]:
    settings = {"steps": 4_500 if quick else 9_000, "warmup_steps": 1_000}
    work = Work("dqn", "Pong", settings, episodes=2, settled=1_500)
    yield rate("DQN on Pong, the Nature network, while learning", SB3, work)


def race(quick: bool) -> Iterator[Row]:
    if quick:
        return
    ours = once(lambda cache: programs.rlcli(Work("dddqn", "Pong", {"stop_at": 18}, 10), cache))
    work = Work("dqn", "Pong", {"steps": 10_000_000, "max_seconds": 3 * ours.seconds}, 10)
    theirs = once(partial(programs.peer, SB3, work))
    cells = (
        f"{duration(each.seconds)}, {each.steps:,} steps, score {number(each.score, 1)}"
        for each in (ours, theirs)
    )
    verdict = "first" if ours.reached and theirs.score < 18 else "undecided"
    yield ["Pong to 18, each with its own defaults", SB3, *cells, verdict]


WORKS: dict[str, Callable[[bool], Iterator[Row]]] = {
    "ppo": partial(cartpole, "ppo", 100_000),
    "dqn": partial(cartpole, "dqn", 50_000),
    "compiled": compiled,
    "nature": nature,
    "lander": lander,
    "race": race,
}


def report(names: list[str], quick: bool) -> Iterator[str]:
    def line(*cells: str) -> str:
        return f"| {' | '.join(cells)} |"

    facts = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    model = re.search(r"model name\s*: (.*)", facts)
    yield f"{cores()} cores of {model[1] if model else platform.processor()}."
    ours = programs.versions(sys.executable, "rlcli", "jax")
    yield f"Python {platform.python_version()}, {ours}."
    peers = ("stable-baselines3", "torch", "sbx-rl", "rejax", "gymnax", "jax")
    yield f"The peers: {programs.versions(programs.PEERS, *peers)}.\n"
    yield line("work", "peer", "rlcli", "the peer", "ratio") + "\n" + line(*["---"] * 5)
    for name in names:
        yield from (line(*cells) for cells in WORKS[name](quick))
    if starts:
        yield "\n" + line("seconds of", "program", "start-up", "compiling", "cold", "cached")
        yield from (line(*cells) for cells in [["---"] * 6, *starts])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="shorter runs, and no race")
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"of {', '.join(WORKS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.works) - WORKS.keys():
        parser.error(f"there is no work {min(unknown)}")
    OUT.parent.mkdir(exist_ok=True)
    with OUT.open("w", encoding="utf-8") as file:
        for text in report(arguments.works or list(WORKS), arguments.quick):
            print(text, flush=True)
            print(text, file=file, flush=True)
