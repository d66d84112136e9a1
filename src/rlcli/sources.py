"""Digests of the user's source files, to tell whether they were edited while a run was stopped."""

import inspect
import sys
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

VERSIONED = ("rlcli", "gymnasium", "flax", "jax", *sys.stdlib_module_names)


def source_digests(classes: Iterable[type]) -> dict[str, int]:
    """Return a checksum by name for the classes' files, and for the user's own that those use."""
    digests: dict[str, int] = {}
    waiting = [module for cls in classes for base in cls.__mro__ if (module := _module_of(base))]
    seen = set(waiting)
    while waiting:
        module = waiting.pop()
        path = Path(str(module.__file__))
        with suppress(OSError):
            name = path.parent.name if path.stem == "__init__" else path.name
            digests[name] = digests.get(name, 0) ^ zlib.crc32(path.read_bytes())
        for used in () if _is_installed(module) else map(_module_of, list(vars(module).values())):
            if used and used not in seen and not _is_installed(used):
                seen.add(used)
                waiting.append(used)
    return digests


def _module_of(value: Any) -> ModuleType | None:
    """Return the module that a class or a function is from, unless a version stands for it."""
    if inspect.isclass(value) or inspect.isfunction(value):
        value = sys.modules.get(value.__module__)
    if not (inspect.ismodule(value) and vars(value).get("__file__")):
        return None
    return None if value.__name__.partition(".")[0] in VERSIONED else value


def _is_installed(module: ModuleType) -> bool:
    return bool({"site-packages", "dist-packages"} & {*Path(str(module.__file__)).parts})
