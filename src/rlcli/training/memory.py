"""Whether a run fits in memory."""

import math
from collections.abc import Mapping

import jax
import psutil

from rlcli.agents.adapter import AgentAdapter
from rlcli.errors import UserError
from rlcli.system import cgroups
from rlcli.system.devices import pick_device
from rlcli.training.config import RunConfig

PROGRAM_BYTES = 500e6  # the compiler and the emulators, which are yet to start
WORKER_BYTES = 150e6  # a Python that has imported JAX and Gymnasium
# For each row of a batch, with the gradients:
PIXEL_BYTES, UNIT_BYTES = 16, 6


def check_memory(config: RunConfig, agent: AgentAdapter, seeds: int = 1) -> int:
    """Return how many such runs fit in free memory. Raise `UserError` if none does."""
    settings, spec, state = agent.settings, agent.spec, agent.state_shapes
    device, together = pick_device(settings.device), seeds if config.is_compiled else 1
    workers = 0 if config.game.thread_safe else min(settings.workers, settings.envs)
    held = together * sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state))
    pixels = spec.stack * sum(math.prod(part.shape) for part in jax.tree.leaves(spec.parts))
    units = sum(max(x.shape) for x in jax.tree.leaves(state.weights.params) if x.ndim > 1)
    rows = together * (settings.rollout_size + settings.update_size)
    stored, batches = "stored steps and the networks", "batches"
    needs = {stored: held, batches: rows * (PIXEL_BYTES * pixels + UNIT_BYTES * units)}
    levers = {
        stored: ["replay_size", "hidden", "episode_steps", "update_episodes", "envs"],
        batches: [
            "batch_size",
            "hidden",
            "rollout_steps",
            "episode_steps",
            "update_episodes",
            "envs",
        ],
        "workers": ["workers"],
    }

    def room(needs: Mapping[str, float], free: float, kind: str, fixed: float = 0) -> int:
        if (total := sum(needs.values()) + fixed) <= free:
            return int(free / total)
        largest = max(needs, key=needs.__getitem__)
        names = [x for x in levers[largest] if hasattr(settings, x)] + ["seeds"] * (together > 1)
        raise UserError(
            f"This run needs {total / 1e9:,.1f} GB of {kind}, {needs[largest] / 1e9:,.1f} GB "
            f"of it for {largest}, and {max(free, 0) / 1e9:,.1f} GB is free.\n"
            f"Make {' or '.join('--' + name.replace('_', '-') for name in names)} smaller."
        )

    rooms = []
    if stats := device.memory_stats():
        rooms.append(room(needs, stats["bytes_limit"] - stats["bytes_in_use"], "GPU memory"))
        del needs[batches]  # the host holds only the copy that a save makes
    room(needs, _free_addresses(), "memory (ulimit -v)", PROGRAM_BYTES)
    free = cgroups.free_memory()
    return min(
        [*rooms, room(needs | {"workers": workers * WORKER_BYTES}, free, "memory", PROGRAM_BYTES)]
    )


def _free_addresses() -> float:
    """Return what `ulimit -v` leaves to this process. Each other process has its own."""
    if not hasattr(psutil, "RLIMIT_AS"):
        return 1e30
    process = psutil.Process()
    limit, _ = process.rlimit(psutil.RLIMIT_AS)
    return 1e30 if limit == psutil.RLIM_INFINITY else limit - process.memory_info().vms
