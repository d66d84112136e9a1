"""What a method changed in an environment's attributes.

`resume` restores that, and does not call the method again: it may also have written a file.
"""

import inspect
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from gymnasium import Space

from rlcli.errors import UserError
from rlcli.games.infos import is_plain, pack, unpack

MOST_PLACES, DEEPEST = 20_000, 16
Path = tuple[Any, ...]
Changes = list[tuple[Path, bytes]] | None  # None if one of them cannot be stored


def attributes(env: Any) -> dict[Path, Any]:
    """Return the plain data in an environment and in its objects, packed, and those objects."""
    return dict(islice(_walk(env, (), set()), MOST_PLACES))


def changes(before: dict[Path, Any], after: dict[Path, Any]) -> Changes:
    found = []
    for path, new in after.items():
        old = before.get(path)
        if isinstance(new, bytes):
            found += [(path, new)] * (not isinstance(old, bytes) or old != new)
        elif new is not old and not any(str(key).startswith("_") for key in path):
            return None
    return found


def apply(env: Any, changed: Sequence[tuple[Path, bytes]]) -> None:
    for (*steps, last), packed in changed:
        owner = env
        try:
            for key in steps:
                owner = _contents(owner)[key]
            _contents(owner)[last] = unpack(packed)
        except LookupError as error:
            raise UserError(f"The game no longer has {error}.") from error


def _walk(value: Any, path: Path, seen: set[int]) -> Iterator[tuple[Path, Any]]:
    if not hasattr(value, "__dict__") and is_plain(value):
        yield path, pack(value)
        return
    yield path, value
    if id(value) not in seen and len(path) < DEEPEST:
        seen.add(id(value))
        inside = _contents(value)
        for key in range(len(inside)) if isinstance(inside, list) else list(inside):
            if isinstance(key, str | int):
                yield from _walk(inside[key], (*path, key), seen)


def _contents(value: Any) -> Any:
    if isinstance(value, list | dict):
        return value
    is_code = inspect.ismodule(value) or inspect.isclass(value) or inspect.isroutine(value)
    return {} if is_code or isinstance(value, Space) else getattr(value, "__dict__", {})
