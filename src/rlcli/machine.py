"""What this machine offers a run."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import platformdirs
import psutil
from jaxlib import xla_client

from rlcli.errors import UserError
from rlcli.settings.common import Settings
from rlcli.spaces.spec import EnvSpec

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
CACHE_BYTES = 500_000_000
PROGRAM_BYTES = 500e6  # the compiler and the emulators, which are yet to start


def pick_device(kind: str) -> Any:
    try:
        return jax.devices(None if kind == "auto" else kind)[0]
    except RuntimeError as error:
        raise UserError(
            f"JAX finds no {kind} device.\n"
            "Use --device cpu or, for an NVIDIA GPU, install rlcli with its extra `cuda`."
        ) from error


@cache
def cpu_devices(count: int, user: str) -> list[Any]:
    """Return `count` CPU devices with one thread each, which only this `user` of them shares.

    JAX's own CPU device hands the parts of every operation to a thread on each core, which costs a
    small program more than it gains. Threads belong to a client, so these are another client's.
    """
    with mock.patch.dict(os.environ, PJRT_NPROC="1"):
        client: Any = xla_client.make_cpu_client(num_devices=count)
    return client.local_devices()


def keep_compiled_programs() -> None:
    """Cache compiled programs on disk, unless JAX has been given a cache already."""
    folder = platformdirs.user_cache_path("rlcli")
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        with suppress(OSError):  # with a read-only home, each run compiles
            folder.mkdir(parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def room_for(settings: Settings, spec: EnvSpec, state: Any, device: Any, together: int) -> int:
    """Return how many such runs fit in free memory. Raise `UserError` if none does.

    `state` has the shapes of an agent's state, and that many seeds train `together`.
    """
    held = together * sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state))
    # As floats, an observation and its activations take about 16 bytes a pixel.
    pixels = spec.stack * sum(math.prod(part.shape) for part in jax.tree.leaves(spec.parts))
    working = (
        16 * together * (settings.rollout_size + settings.update_size) * pixels + PROGRAM_BYTES
    )
    if held + working > (free := _free_bytes(device)):
        names = ["replay_size", "hidden"] if held > working else ["batch_size", "rollout_steps"]
        names += ["episode_steps", "update_episodes"] * bool(settings.update_size) + ["envs"]
        names = [name for name in names if hasattr(settings, name)] + ["seeds"] * (together > 1)
        levers = " or ".join(f"--{name.replace('_', '-')}" for name in names)
        raise UserError(
            f"This run needs {(held + working) / 1e9:,.1f} GB of memory, {held / 1e9:,.1f} GB "
            f"of it for stored steps and the networks, and {free / 1e9:,.1f} GB is free.\n"
            f"Make {levers} smaller."
        )
    return int(free / (held + working))


def _free_bytes(device: Any) -> int:
    if stats := device.memory_stats():
        return stats["bytes_limit"] - stats["bytes_in_use"]
    free = psutil.virtual_memory().available
    limit = CONTAINER_LIMIT.read_text().strip() if CONTAINER_LIMIT.exists() else "max"
    return free if limit == "max" else min(free, int(limit))
