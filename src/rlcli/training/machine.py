"""What this machine offers a run."""

import math
from pathlib import Path
from typing import Any

import jax
import psutil

from rlcli.agents.interface import State
from rlcli.agents.task import Task
from rlcli.errors import UserError
from rlcli.settings.common import Settings

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
PROGRAM_BYTES = 500e6  # the compiler and the emulators, which are yet to start


def pick_device(kind: str) -> Any:
    try:
        return jax.devices(None if kind == "auto" else kind)[0]
    except RuntimeError as error:
        raise UserError(
            f"JAX finds no {kind} device.\n"
            "Use --device cpu or, for an NVIDIA GPU, install rlcli with its extra `cuda`."
        ) from error


def cores() -> int:
    """How many this process may use. macOS cannot confine a process to some."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()


def check_memory(settings: Settings, task: Task, state: State, device: Any) -> None:
    """Refuse a run that cannot fit. `state` need only have the shapes of the agent's state."""
    held = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state))
    # As floats, an observation and its activations take about 16 bytes a pixel.
    episodes = getattr(state, "episodes", ())
    batch = episodes.whole.reward.size if episodes else getattr(settings, "batch_size", 0)
    pixels = task.stack * sum(math.prod(part.shape) for part in jax.tree.leaves(task.parts))
    working = 16 * (settings.rollout_size + batch) * pixels + PROGRAM_BYTES
    if held + working > (free := _free_bytes(device)):
        names = ["replay_size", "hidden"] if held > working else ["batch_size", "rollout_steps"]
        names = [name for name in names if hasattr(settings, name)]
        names += ["episode_steps", "update_episodes"] if episodes else ["envs"]
        levers = " or ".join(f"--{name.replace('_', '-')}" for name in names)
        raise UserError(
            f"This run needs {(held + working) / 1e9:,.1f} GB of memory, {held / 1e9:,.1f} GB "
            f"of it for stored steps and the networks, and {free / 1e9:,.1f} GB is free.\n"
            f"Make {levers} smaller."
        )


def _free_bytes(device: Any) -> int:
    if stats := device.memory_stats():
        return stats["bytes_limit"] - stats["bytes_in_use"]
    free = psutil.virtual_memory().available
    limit = CONTAINER_LIMIT.read_text().strip() if CONTAINER_LIMIT.exists() else "max"
    return free if limit == "max" else min(free, int(limit))
