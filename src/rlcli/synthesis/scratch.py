"""A temporary folder that goes when its process does or, after a kill, when the next one starts."""

import shutil
import tempfile
import time
import weakref
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

PREFIX, LOCK = "rlcli-circuits-", ".lock"
YOUNG_SECONDS = 10  # a younger one's owner may be about to take its lock


def scratch_folder(owner: object) -> Path:
    """Make a folder that is removed with `owner`, and remove those of processes that died."""
    for lock in Path(tempfile.gettempdir()).glob(f"{PREFIX}*/{LOCK}"):
        with suppress(OSError):  # it is in use, or another user's
            if time.time() - lock.stat().st_mtime > YOUNG_SECONDS:
                with FileLock(lock, blocking=False):
                    shutil.rmtree(lock.parent)
    folder = Path(tempfile.mkdtemp(prefix=PREFIX))
    held = FileLock(folder / LOCK, thread_local=False)
    held.acquire()
    weakref.finalize(owner, _remove, folder, held)
    return folder


def _remove(folder: Path, held: FileLock) -> None:
    held.release()
    shutil.rmtree(folder, ignore_errors=True)
