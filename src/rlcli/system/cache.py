"""What rlcli keeps in the user's cache folder: compiled programs, and scores."""

import os
import zlib
from contextlib import suppress
from pathlib import Path

import platformdirs

CHECK_BYTES = 4


class DiskCache:
    """Bytes by key. It never fails, and heals itself: a damaged entry is missed and written anew.

    As a process first writes to it, the least recently used entries go, down to `most_bytes`.
    """

    def __init__(self, name: str, most_bytes: int) -> None:
        self._path = platformdirs.user_cache_path(name)  # JAX asks its cache for this name
        self.most_bytes, self.is_pruned = most_bytes, False

    @property
    def folder(self) -> Path:
        return self._path

    def get(self, key: str) -> bytes | None:
        with suppress(OSError):
            stored = (self.folder / key).read_bytes()
            if stored[:CHECK_BYTES] == _check(value := stored[CHECK_BYTES:]) and value:
                with suppress(OSError):
                    os.utime(self.folder / key)
                return value
        return None

    def put(self, key: str, value: bytes) -> None:
        with suppress(OSError):  # with a read-only home or a full disk, the work is done again
            self.folder.mkdir(parents=True, exist_ok=True)
            if not self.is_pruned:
                self.is_pruned = True
                self._prune()
        with suppress(OSError):
            (self.folder / key).write_bytes(_check(value) + value)

    def _prune(self) -> None:
        entries = [(entry.stat(), Path(entry)) for entry in os.scandir(self.folder)]
        total = 0
        for stat, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            if (total := total + stat.st_size) > self.most_bytes:
                path.unlink(missing_ok=True)


def _check(value: bytes) -> bytes:
    return zlib.crc32(value).to_bytes(CHECK_BYTES)
