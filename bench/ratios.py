"""rlcli beside its peers, in turn, on the same cores.

    python bench/ratios.py [--quick] [--gpu] [--store] [WORK...]

A ratio is the median of three pairs of runs. `--store` keeps the rows in bench/results/.
`make bench` installs the peers first.
"""

import argparse
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median

import programs
import stock
from logs import write_log
from programs import Measured, Work
from record import record
from rlcli.cli.views.console import duration
from rlcli.settings.fields import number
from rlcli.system.process import cores

SB3, ZOO, DEFAULT = "Stable-Baselines3", "--preset=zoo", "--preset=default"
PAIRS = 3
Row, Runs = list[str], Sequence[Measured]
Program = Callable[[Path], Measured]  # given its cache
starts: list[Row] = []
own_games = [f"{Path(__file__).with_name('stock.py')}:{name}" for name in ("Shop", "Shops")]


def once(program: Program) -> Measured:
    with tempfile.TemporaryDirectory() as cache:
        return program(Path(cache))


def in_turn(sides: dict[str, Program], caches: str, turns: int = PAIRS) -> dict[str, Runs]:
    """Run the programs one after another, that many times. Each keeps its cache in `caches`."""
    rounds = [[each(Path(caches, name)) for name, each in sides.items()] for _ in range(turns)]
    return dict(zip(sides, zip(*rounds, strict=True), strict=True))


def row(title: str, peer: str, ours: Runs, theirs: Runs, whole: bool = False) -> Row:
    """Show the pair whose ratio is the median."""

    def cell(run: Measured) -> str:
        speed = f"{run.seconds:.1f} s" if whole else f"{run.rate:,.0f} steps/s"
        return f"{speed}, score {number(run.score, 1)}"

    pairs = zip(ours, theirs, strict=True)
    each = sorted((b.seconds / a.seconds if whole else a.rate / b.rate, a, b) for a, b in pairs)
    ratio, *pair = each[len(each) // 2]
    return [title, peer, *map(cell, pair), f"{ratio:.1f}x ({each[0][0]:.1f} to {each[-1][0]:.1f})"]


def cartpole(agent: str, steps: int, quick: bool) -> Iterator[Row]:
    title = f"{agent.upper()} on CartPole, {steps:,} steps"
    work = Work(agent, "CartPole-v1", {"steps": steps}, episodes=20)
    compiling = {
        "rlcli": lambda cache: programs.rlcli(work, cache, ZOO),
        "SBX": partial(programs.peer, "SBX", work),
    }
    with tempfile.TemporaryDirectory() as caches:
        first = in_turn(compiling, caches, turns=1)
        runs = in_turn(compiling | {SB3: partial(programs.peer, SB3, work)}, caches)
    for name, each in runs.items():
        cached = median(run.seconds for run in each)
        cold = first[name][0].seconds if name in first else cached
        seconds = median(run.start_up for run in each), cold - cached, cold, cached
        starts.append([title, name, *(f"{x:.1f}" for x in seconds)])
    for name in (SB3, "SBX"):
        yield row(f"{title}, whole process", name, runs["rlcli"], runs[name], whole=True)


def own(quick: bool) -> Iterator[Row]:
    """A user's simulator, with our default hyperparameters on both sides."""
    with tempfile.TemporaryDirectory() as folder:
        source, _, name = own_games[0].rpartition(":")
        file = Path(shutil.copy(source, folder))
        work = Work("ppo", f"{file}:{name}", {"steps": 100_000}, episodes=20)

        def after_an_edit(cache: Path) -> Measured:
            file.write_text(f"{file.read_text('utf-8')}# edited\n", "utf-8")
            return programs.rlcli(work, cache)

        sides = {
            "first": lambda _: once(partial(programs.rlcli, work)),
            "cached": after_an_edit,
            SB3: partial(programs.peer, SB3, work),
        }
        programs.rlcli(work._replace(settings={"steps": 1}), Path(folder, "cached"))
        runs = in_turn(sides, folder)
    for side, words in {"first": "the first run", "cached": "cached, after an edit"}.items():
        title = f"PPO on {name}, 100,000 steps, whole process: {words}"
        yield row(title, SB3, runs[side], runs[SB3], whole=True)


def batch(quick: bool) -> Iterator[Row]:
    work = Work("ppo", own_games[1], {"steps": 1_000_000}, episodes=20, settled=200_000)
    flags = "--envs=256", "--rollout-steps=32", "--batch-size=1024", "--epoch-steps=200000"
    with tempfile.TemporaryDirectory() as cache:
        runs = [programs.rlcli(work, Path(cache), *flags) for _ in range(PAIRS)]
    middle = Measured(*map(median, zip(*runs, strict=True)))
    ours = f"{middle.rate:,.0f} steps/s, score {number(middle.score, 1)}"
    yield [f"PPO on {work.game.rpartition(':')[2]}, {' '.join(flags[:3])}", "", ours, "", ""]


def rates(title: str, peers: list[str], work: Work, *flags: str) -> Iterator[Row]:
    flags = ZOO, "--validation-episodes=0", f"--epoch-steps={work.settled}", *flags
    sides = {"rlcli": lambda cache: programs.rlcli(work, cache, *flags)}
    sides |= {name: partial(programs.peer, name, work) for name in peers}
    with tempfile.TemporaryDirectory() as caches:
        runs = in_turn(sides, caches)
    return (row(title, name, runs["rlcli"], runs[name]) for name in peers)


def compiled(quick: bool) -> Iterator[Row]:
    for seeds, words in {1: "1 seed", 16: "16 seeds"}.items():
        work = Work("ppo", "CartPole-v1", {"steps": 100_000, "seeds": seeds}, 5, settled=10_240)
        yield from rates(f"PPO on compiled CartPole, {words}", ["Rejax"], work)


def lander(quick: bool) -> Iterator[Row]:
    steps = 2**14 * (6 if quick else 62)
    work = Work(
        "ppo", "LunarLander-v3", {"steps": steps}, 20, settled=steps // 2 if quick else 2**16
    )
    yield from rates(f"PPO on LunarLander, {steps:,} steps", [SB3], work)


def nature(quick: bool) -> Iterator[Row]:
    settings = {"steps": 4_500 if quick else 9_000, "warmup_steps": 1_000}
    work = Work("dqn", "Pong", settings, episodes=2, settled=1_500)
    yield from rates("DQN on Pong, the Nature network, while learning", [SB3], work)


def cheetah(quick: bool) -> Iterator[Row]:
    settings = {"steps": 3_000 if quick else 9_000, "warmup_steps": 1_000}
    work = Work("sac", "HalfCheetah-v5", settings, episodes=2, settled=1_500)
    yield from rates("SAC on HalfCheetah, while learning", [SB3, "SBX"], work)


def pendulum(quick: bool) -> Iterator[Row]:
    work = Work("sac", "Pendulum-v1", {"steps": 10_000}, episodes=20, settled=1_000)
    theirs = "--hidden=64,64", "--batch-size=100", "--initial-temperature=0.5", "--replay-size=1e4"
    title = "SAC on Gymnasium's Pendulum, at rl-tools' settings"
    try:
        yield from rates(title, ["rl-tools"], work, "--no-compiled", *theirs)
    except programs.PeerError as failure:  # it compiles C++, which not every machine can
        print(failure, file=sys.stderr)
        yield [title, "rl-tools", "", "", "failed to run"]


def moves(quick: bool) -> Iterator[Row]:
    """Self-play in Python, with the same sizes. The peer cannot share its hidden layers."""
    work = Work("ppo", "pettingzoo:classic/connect_four-v3", {"steps": 40_960}, 100, settled=10_240)
    sizes = "--envs=32", "--rollout-steps=32", "--batch-size=256", "--update-epochs=4"
    network = "--hidden=128,128", "--convolutions=", "--no-shared"
    title = "PPO on PettingZoo's Connect Four, in moves"
    yield from rates(title, ["sb3-contrib"], work, DEFAULT, *sizes, *network)


def offline(quick: bool) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        log = write_log(Path(folder, "log.csv"), stock.Shop(), stock.top_up, random_share=0.5)
        shop = f"{stock.__file__}:Shop"
        work = Work("iql", shop, {"steps": 4_000, "data": str(log)}, episodes=20, settled=1_000)
        sizes = "--batch-size=256", "--hidden=128,128"
        yield from rates("IQL on the shop, in gradient steps", ["d3rlpy"], work, DEFAULT, *sizes)


def tune(quick: bool) -> Iterator[Row]:
    work = Work("ppo", "CartPole-v1", {"trials": 8 if quick else 32, "steps": 30_000}, episodes=0)
    with tempfile.TemporaryDirectory() as cache:
        pairs = [programs.searches(work, Path(cache)) for _ in range(1 if quick else PAIRS)]
    title = f"A search of {work.settings['trials']} trials of PPO on CartPole, whole process"
    yield row(title, f"Optuna with {SB3}", *zip(*pairs, strict=True), whole=True)


def highway(quick: bool) -> Iterator[Row]:
    """Compare scores, not speed: nearly all the time is the simulator's."""
    for seed in () if quick else (100, 101, 102):
        work = Work("dqn", "highway_env:highway-fast-v0", {"steps": 20_000, "seed": seed}, 100)
        ours, theirs = once(partial(programs.rlcli, work)), once(partial(programs.peer, SB3, work))
        yield row(f"DQN on highway-fast-v0, seed {seed}", SB3, [ours], [theirs], whole=True)


def race(game: str, score: int, agents: tuple[str, str], times: int, quick: bool) -> Iterator[Row]:
    """Train until a score is confirmed, and give Stable-Baselines3 that many `times` as long."""
    if quick:
        return
    ours = once(partial(programs.rlcli, Work(agents[0], game, {"stop_at": score}, 10)))
    work = Work(agents[1], game, {"steps": 10_000_000, "max_seconds": times * ours.seconds}, 10)
    theirs = once(partial(programs.peer, SB3, work))
    cells = (
        f"{duration(each.seconds)}, {each.steps:,} steps, score {number(each.score, 1)}"
        for each in (ours, theirs)
    )
    verdict = f"over {times}x" if ours.reached and theirs.score < score else "undecided"
    yield [f"{game} to {score:,}, each with its own defaults", SB3, *cells, verdict]


WORKS: dict[str, Callable[[bool], Iterator[Row]]] = {
    "ppo": partial(cartpole, "ppo", 100_000),
    "dqn": partial(cartpole, "dqn", 50_000),
    "own": own,
    "batch": batch,
    "compiled": compiled,
    "nature": nature,
    "lander": lander,
    "sac": cheetah,
    "pendulum": pendulum,
    "moves": moves,
    "offline": offline,
    "tune": tune,
    "highway": highway,
    "race": partial(race, "Pong", 18, ("dddqn", "dqn"), 3),
    "sac-race": partial(race, "HalfCheetah-v5", 6_000, ("sac", "sac"), 5),
}


def report(names: list[str], quick: bool, table: str | None) -> Iterator[str]:
    def line(*cells: str) -> str:
        return f"| {' | '.join(cells)} |"

    facts = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    model = re.search(r"model name\s*: (.*)", facts)
    yield f"{cores()} cores of {model[1] if model else platform.processor()}."
    if programs.device == "gpu":
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader", "--id=0"]
        yield f"One {subprocess.check_output(query, text=True).strip()}."
    ours = programs.versions(sys.executable, "rlcli", "jax")
    yield f"Python {platform.python_version()}, {ours}."
    peers = ("stable-baselines3", "torch", "sbx-rl", "rejax", "gymnax", "jax", "rltools")
    yield f"The peers: {programs.versions(programs.PEERS, *peers)}.\n"
    yield line("work", "peer", "rlcli", "the peer", "ratio") + "\n" + line(*["---"] * 5)
    for name in names:
        for work, peer, *cells in WORKS[name](quick):
            figures = dict(zip(("rlcli", "the peer", "ratio"), cells, strict=True))
            command = f"python bench/ratios.py {'--quick ' * quick}{name}"
            record(table, {"work": work, "peer": peer}, figures, command=command, seeds="0")
    if starts:
        yield "\n" + line("seconds of", "program", "start-up", "compiling", "cold", "cached")
        yield from (line(*cells) for cells in [["---"] * 6, *starts])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="shorter runs, and no races")
    parser.add_argument("--gpu", action="store_true", help="run both sides' networks on a GPU")
    parser.add_argument("--store", action="store_true")
    parser.add_argument("--games", nargs=2, metavar="FILE.py:NAME", help="for own and batch")
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"of {', '.join(WORKS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.works) - WORKS.keys():
        parser.error(f"there is no work {min(unknown)}")
    own_games = arguments.games or own_games
    programs.device = "gpu" if arguments.gpu else "cpu"
    # The first import reads PyTorch from the disk, which must not count against a peer.
    subprocess.check_call([programs.PEERS, "-c", "import stable_baselines3, torch._dynamo"])
    table = "speed" if arguments.store else None
    for text in report(arguments.works or list(WORKS), arguments.quick, table):
        print(text, flush=True)
