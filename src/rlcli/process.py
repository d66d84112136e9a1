"""This process: its cores, and the settings of its interpreter, allocator and SDL."""

import atexit
import ctypes
import gc
import os
import platform
import sys

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h


def own_cores() -> list[int]:
    """Those that it may use; none where a process cannot be confined to some, as on macOS."""
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def cores() -> int:
    return len(own_cores()) or os.cpu_count() or 1


def lacks_screen() -> bool:
    return sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def tune() -> None:
    """For a process that is all rlcli's."""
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
