"""The folder in which a command was given. A user's code may change the working directory."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_homes: list[Path] = []


@contextmanager
def at_home() -> Iterator[None]:
    """Take the working directory for `home` while a command or a call lasts, and go back to it."""
    _homes.append(Path.cwd())
    try:
        yield
    finally:
        os.chdir(_homes.pop())


def home() -> Path:
    """Return the folder to which the user's paths are relative."""
    return _homes[-1] if _homes else Path.cwd()


def shown(path: Path) -> Path:
    """Return a path as the user would type it there."""
    return path.relative_to(home()) if path.is_relative_to(home()) else path


def with_paths_shown(text: str) -> str:
    """Return a message with each path in it as the user would type it."""
    return re.sub(rf"(?<![\w./\\]){re.escape(f'{home()}{os.sep}')}(?=\S)", "", text)
