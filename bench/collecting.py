"""What it costs to collect a step from Python, beside the game's own step.

    python bench/collecting.py

Each figure is the median of three pairs. The policy is the one that a run begins with.
"""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from statistics import median
from time import perf_counter

from rlcli.system import process
from rlcli.training.run import NewRun, groups_of

WORKS = [("ppo", "CartPole-v1"), ("sac", "HalfCheetah-v5")]
STEPS = 20_480


def microseconds(play: Callable[[], object], calls: int) -> float:
    start = perf_counter()
    for _ in range(calls):
        play()
    return (perf_counter() - start) / STEPS * 1e6


def measure(agent: str, game: str) -> tuple[float, float]:
    run = NewRun.of(agent, {"game": game, "compiled": False})
    env = run.config.game.make_env()
    env.reset(seed=0)
    actions = iter([env.action_space.sample() for _ in range(3 * STEPS)])

    def bare_step() -> None:
        if any(env.step(next(actions))[2:4]):
            env.reset()

    with closing(groups_of(run.config, run.agent, Path(), None)[0].engine()) as engine:
        engine._collect()  # which compiles
        engine.step = rollout = run.config.settings.rollout_size
        pairs = [
            (microseconds(engine._collect, STEPS // rollout), microseconds(bare_step, STEPS))
            for _ in range(3)
        ]
    return median(ours for ours, _ in pairs), median(bare for _, bare in pairs)


process.tune()
print("| work | microseconds a step | of which the game |\n|---|---|---|")
for work in WORKS:
    print("| `{}` on {} | {:.0f} | {:.0f} |".format(*work, *measure(*work)))
