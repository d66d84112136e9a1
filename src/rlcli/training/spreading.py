"""Spreading the seeds of a compiled run over devices, and over the cores of a CPU."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import jax

from rlcli import rl
from rlcli.machine import one_thread_devices
from rlcli.training.plan import Plan

SEEDS = jax.P("seed")
# Parameters times rows. Below this, a gradient step is faster on one thread than on several.
SMALL_UPDATE = 3_000_000
# Its first argument has an axis of seeds, as has all that it returns. They share the second.
OverSeeds = Callable[[Any, Any], Any]


def mesh_for(plan: Plan) -> jax.sharding.Mesh:
    """Return as many devices as can have equal shares of the seeds. On a CPU, each is a core."""
    seeds, on_cpu = len(plan.seeds), plan.device.platform == "cpu"
    devices = one_thread_devices() if on_cpu else jax.local_devices(backend=plan.device.platform)
    count = max(count for count in range(1, len(devices) + 1) if seeds % count == 0)
    if on_cpu and 2 * count <= len(devices) and seeds * _update_size(plan) > count * SMALL_UPDATE:
        devices, count = [plan.device], 1  # most cores would idle, and its threads can use them
    return jax.sharding.Mesh(devices[:count], "seed")


def shared_out(function: OverSeeds, mesh: jax.sharding.Mesh) -> OverSeeds:
    """Have each device run a function on its share of the seeds, waiting for no other."""
    return jax.shard_map(
        function, mesh=mesh, in_specs=(SEEDS, jax.P()), out_specs=SEEDS, check_vma=False
    )


def for_each_seed(function: Callable[[Any, Any], Any]) -> OverSeeds:
    """Map a function of one seed. A lone one is spared `vmap`, which runs both sides of a branch.

    The step is among what the seeds share, so the loops that it bounds stay as they are.
    """

    @wraps(function)
    def mapped(own: Any, shared: Any) -> Any:
        if len(jax.tree.leaves(own)[0]) > 1:
            return jax.vmap(function, in_axes=(0, None))(own, shared)
        return jax.tree.map(lambda x: x[None], function(rl.take(own, 0), shared))

    return mapped


def _update_size(plan: Plan) -> int:
    weights = jax.tree.leaves(plan.agent.state_shapes.weights)
    rows = plan.settings.update_size or plan.settings.rollout_size
    return rows * sum(leaf.size for leaf in weights)
