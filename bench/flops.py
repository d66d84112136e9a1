"""The share of this machine's matrix-product rate that learning reaches: python bench/flops.py

Only the matrix products of an update count as its work, as JAX traces them.
"""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp

from rlcli import rl
from rlcli.system import process
from rlcli.training.engines.host import Learner
from rlcli.training.run import NewRun, groups_of

SIDE, REPEATS = 2_048, 40


def products(jaxpr: Any) -> int:
    """Count the operations of one pass through it, and so of one update."""
    total = sum(map(products, jax.extend.core.subjaxprs(jaxpr)))
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            length = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
            total += 2 * length * equation.outvars[0].aval.size
    return total


def seconds_of(*functions: Callable[[], Any]) -> list[float]:
    """Return median times. The functions take turns, so that a busy neighbour slows all alike."""

    def timed(function: Callable[[], Any]) -> float:
        start = time.perf_counter()
        jax.block_until_ready(function())
        return time.perf_counter() - start

    rounds = [[timed(function) for function in functions] for _ in range(REPEATS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def learn_next(learner: Learner, rollout: rl.Rollout, steps: Iterator[int]) -> None:
    learner._learn_from(rollout, next(steps))


process.tune()
square = jnp.ones((SIDE, SIDE))
print("| network | GFLOP an update | ms | GFLOP/s | of a large product's |\n" + "|---" * 5 + "|")
for agent, preset in [("dqn", "zoo"), ("dddqn", "default")]:
    flags = {"game": "Pong", "preset": preset, "warmup_steps": 128, "centre_steps": 128}
    plan = NewRun.of(agent, flags)
    with closing(groups_of(plan.config, plan.agent, Path(), None)[0].engine()) as engine:
        learner = engine.learner
        rollout = engine._collect().rollout
        steps = count(0, plan.config.settings.rollout_size)
        learn = partial(learn_next, learner, rollout, steps)
        while not learner.metrics.means().get("loss"):  # until the warm-up is over
            learn()
        traced = jax.make_jaxpr(plan.agent.update)(
            plan.agent.hyperparameters, learner.state, rollout, 0
        )
        work = products(traced.jaxpr) / 1e9
        per_rollout, per_square = seconds_of(learn, lambda: square @ square)
    update = per_rollout * plan.config.settings.update_steps / plan.config.settings.rollout_size
    rate, most = work / update, 2 * SIDE**3 / 1e9 / per_square
    cells = f"{work:.2f} | {update * 1e3:.1f} | {rate:.0f} | {rate / most:.0%} of {most:.0f}"
    print(f"| `{agent} --preset {preset}` | {cells} |")
