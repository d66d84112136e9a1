"""What it costs to collect a step from Python, beside the game's own step.

    python bench/collecting.py [--store]

Collecting is timed through the start of a run, with learning in turns between the rollouts. Each
figure is the median of three pairs.
"""

import sys
from contextlib import closing
from pathlib import Path
from statistics import median
from time import perf_counter

from record import record
from rlcli.system import process
from rlcli.training.run import NewRun, groups_of

WORKS = [("ppo", "CartPole-v1", 100_000), ("sac", "HalfCheetah-v5", 15_000)]
BARE_STEPS = 10_000


def collecting(run: NewRun, steps: int) -> float:
    seconds = []
    with closing(groups_of(run.config, run.agent, Path(), None)[0].engine()) as engine:
        collect = engine.loop.collect

        def clocked(*arguments: object) -> object:
            engine.learner.wait()
            start, collected = perf_counter(), collect(*arguments)
            seconds.append(perf_counter() - start)
            return collected

        engine.loop.collect = clocked
        while engine.step < steps:
            engine.advance(steps)
    return sum(seconds[1:]) / (len(seconds) - 1) / run.config.settings.rollout_size  # one compiles


def bare(run: NewRun) -> float:
    env = run.config.game.make_env()
    env.reset(seed=0)
    actions, start = [env.action_space.sample() for _ in range(BARE_STEPS)], perf_counter()
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()
    return (perf_counter() - start) / BARE_STEPS


process.tune()
print("| work | microseconds a step | the game alone |\n|---|---|---|")
for agent, game, steps in WORKS:
    run = NewRun.of(agent, {"game": game, "compiled": False})
    pairs = [(collecting(run, steps), bare(run)) for _ in range(3)]
    ours, alone = (1e6 * median(side) for side in zip(*pairs, strict=True))
    figures = {"microseconds a step": f"{ours:.0f}", "the game alone": f"{alone:.0f}"}
    table, command = "collecting" if "--store" in sys.argv else None, "python bench/collecting.py"
    record(table, {"work": f"{agent} on {game}"}, figures, command=command, seeds="0")
