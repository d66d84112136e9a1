"""The limits that Linux's control groups, of version 1 or 2, set on a container or a batch job."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

ROOT, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
MEMORY_FILES = (  # the limit and what is used, in each version
    ("memory.max", "memory.current"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes"),
)
# What counts as used, and is given up when a program needs it. Version 1 begins with `total_`.
RECLAIMABLE = ("active_file", "inactive_file", "slab_reclaimable")


def free_bytes() -> float:
    """Return the memory that the tightest group around this process has left."""
    free = math.inf
    for group in _groups("memory"):
        for limit, used in MEMORY_FILES:
            with suppress(OSError, ValueError):  # it is of the other version, or says "max"
                left = int((group / limit).read_text()) - int((group / used).read_text())
                stats = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
                caches = (stats.get(f"total_{key}", stats.get(key, 0)) for key in RECLAIMABLE)
                free = min(free, left + sum(map(int, caches)))
    return free


def cpu_quota() -> float:
    """Return how many cores' worth of time the tightest group allows."""
    cores = math.inf
    for group in _groups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                words = " ".join((group / name).read_text() for name in names).split()
                quota, period = map(int, words)
                cores = min(cores, quota / period) if quota > 0 else cores
    return cores


def _groups(controller: str) -> Iterator[Path]:
    """Yield the folder of this process's group, and those of all the groups around it."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (ROOT / controllers / each for each in (group, *group.parents))


def free_memory() -> float:
    """Return the bytes that both the machine and its container have left."""
    import psutil  # `--help` comes here too

    return min(psutil.virtual_memory().available, free_bytes())
