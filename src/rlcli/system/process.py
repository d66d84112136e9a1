"""This process: its cores and signals, and the settings of its interpreter, allocator and SDL."""

import atexit
import ctypes
import gc
import math
import os
import platform
import re
import signal
import sys
import threading
from functools import cache
from pathlib import Path

from rlcli.system import cgroups

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h
CPU_INFO = Path("/proc/cpuinfo")

ALWAYS_STOP = signal.SIGINT, signal.SIGTERM
# A closed terminal sends the first, and batch schedulers warn with the others. Windows has none.
_UNIX = [
    getattr(signal, name) for name in ("SIGHUP", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)
]
STOP_SIGNALS = (*ALWAYS_STOP, *_UNIX)
HANG_UP = _UNIX[0] if _UNIX else signal.SIGTERM

SHARE_GPUS = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # else JAX takes most of one as it starts
trains_one_run = threading.Event()  # set where that is all that this process does
stepped = threading.Event()  # set at each step of a game, which tells a slow one from a hung one


def own_cores() -> list[int]:
    """Those that it may use; none where a process cannot be confined to some, as on macOS."""
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def cores() -> int:
    """How many it can keep busy: a container's quota may be less than those that it may use."""
    return math.ceil(min(usable_cores(), _cpu_quota()))


def usable_cores() -> int:
    return len(own_cores()) or os.cpu_count() or 1


_cpu_quota = cache(cgroups.cpu_quota)


def processor() -> str:
    """Return the processor's name, with its family and model where Linux tells them."""
    if not CPU_INFO.exists():
        return platform.processor()
    first = CPU_INFO.read_text().partition("\n\n")[0]
    return ", ".join(re.findall(r"(?m)^(?:cpu family|model|model name)\s*: (.*)", first)[::-1])


def lacks_screen() -> bool:
    return sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def tune() -> None:
    """Set up a process that runs nothing but rlcli.

    XLA's CPU flags and JAX's dispatch keep their defaults: on two cores, others gain nothing.
    """
    os.environ.update(SHARE_GPUS | dict(os.environ))
    os.environ.pop("JAX_ENABLE_X64", None)  # rlcli computes in 32 bits
    # Importing JAX and tracing make millions of objects that stay. Searching them for garbage,
    # as they are made and again at exit, takes a tenth of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # glibc hands a large block back to the system as it is freed, so each update of a large network
    # would fault all its pages in again. That takes a third of the Nature network's time.
    if platform.libc_ver()[0] == "glibc":
        for option, value in {M_TRIM_THRESHOLD: 2**29, M_MMAP_MAX: 0, M_ARENA_MAX: 1}.items():
            ctypes.CDLL(None).mallopt(option, value)
    # With no screen, SDL would print Wayland's complaints as a window opens or a game draws.
    if lacks_screen():
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
