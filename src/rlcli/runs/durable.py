"""Replacing a file or a folder whole, so that a kill or a power cut leaves the old or the new."""

import errno
import os
import shutil
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from rlcli.errors import UserError, file_access, writing


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft to write. It takes the place of `path` once all of it is on the disk.

    No system swaps two folders everywhere, so the old one is `retired` between two renames.
    """
    draft, old = path.with_name(f".{path.name}.new"), retired(path)
    remove(draft)  # a link of that name would lead the writing elsewhere
    try:
        yield draft
        for each in (*draft.rglob("*"), draft):
            sync(each)
        if draft.is_dir() and path.exists():
            remove(old)
            path.rename(old)
        draft.replace(path)
        sync(path.parent)
        remove(old)
    finally:
        remove(draft)


@contextmanager
def saving(path: Path) -> Iterator[Path]:
    """Like `replacing`, for a file or a new folder that the user named. It raises `UserError`.

    The draft has the same name, from which libraries tell the format. A link is followed, a file
    keeps its permissions, and a folder with anything in it is never replaced.
    """
    with writing(path):
        target = path.resolve()
        if target.is_fifo() or target.is_char_device():  # there is no content to lose
            yield path
            return
        with TemporaryDirectory(".draft", ".rlcli-", target.parent) as drafts:
            yield (draft := Path(drafts, path.name))
            for each in (*draft.rglob("*"), draft):
                sync(each)
            if target.is_file():
                shutil.copymode(target, draft)
            draft.replace(target)
        sync(target.parent)


def check_writable(path: Path, suffixes: Collection[str] = ()) -> None:
    """Raise `UserError` unless a file can be written there, with one of the `suffixes` if any."""
    if suffixes and path.suffix.lower() not in suffixes:
        raise UserError(
            f"Cannot tell the format of {path}.\nEnd its name with {' or '.join(suffixes)}."
        )
    with file_access(f"write {path}"):
        if path.is_dir():
            raise UserError(f"{path} is a folder.\nName a file.")
        nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
        if (nearest != path and not nearest.is_dir()) or not os.access(nearest, os.W_OK):
            raise UserError(f"Cannot write {path}: {nearest} is read-only, or is not a folder.")


@contextmanager
def appending(path: Path) -> Iterator[None]:
    """Take back what was added to a file, if adding it fails."""
    existed, size = path.exists(), path.stat().st_size if path.is_file() else None
    try:
        yield
    except BaseException:
        if size is not None and path.stat().st_size > size:
            os.truncate(path, size)
        elif not existed and path.is_file():
            path.unlink()
        raise


def write_whole(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, "utf-8", newline="")


def retired(path: Path) -> Path:
    return path.parent / f".{path.name}.old"


def tidy(folder: Path) -> None:
    """Undo each replacement in a folder that was cut short."""
    for path in folder.glob(".*"):
        if path.suffix == ".old" and not (named := path.with_name(path.stem[1:])).exists():
            path.rename(named)
        elif path.suffix in (".old", ".new") or path.name == ".draft":  # the last is format 1's
            remove(path)


def sync(path: Path) -> None:
    """Wait until a file, or the names in a folder, are on the disk."""
    is_windows = os.name == "nt"  # which opens no folder, and syncs only what it may write
    if is_windows and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if is_windows else os.O_RDONLY)
    try:
        os.fsync(descriptor)
        _flush_drive(descriptor)
    finally:
        os.close(descriptor)


def _flush_drive(descriptor: int) -> None:
    """On macOS, `fsync` leaves the data in the drive's cache."""
    if sys.platform == "darwin":
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:  # a network's file system has no such call
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
                raise


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
