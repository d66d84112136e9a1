"""Digests of the user's source files, to tell whether they were edited while a run was stopped."""

import ast
import inspect
import sys
import zlib
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

VERSIONED = ("rlcli", "gymnasium", "flax", "jax", *sys.stdlib_module_names)


def source_digests(code: Iterable[Any]) -> dict[str, int]:
    """Return a checksum for the file of each class or function, and for the user's that it uses."""
    digests: dict[str, int] = {}
    parts = (part for each in code for part in getattr(each, "__mro__", [each]))
    waiting = list(dict.fromkeys(filter(None, map(_module_of, parts))))
    seen = set(waiting)
    while waiting:
        module = waiting.pop()
        path = Path(str(module.__file__))
        with suppress(OSError):
            name = path.parent.name if path.stem == "__init__" else path.name
            digests[name] = digests.get(name, 0) ^ zlib.crc32(path.read_bytes())
        for used in () if _is_installed(module) else map(_module_of, _used_by(module)):
            if used and used not in seen and not _is_installed(used):
                seen.add(used)
                waiting.append(used)
    return digests


def _used_by(module: ModuleType) -> list[Any]:
    """Return what a module holds, and what it imports from: a constant does not tell its module."""
    used = list(vars(module).values())
    with suppress(OSError, SyntaxError, ImportError, ValueError):
        for node in ast.walk(ast.parse(Path(str(module.__file__)).read_bytes())):
            if isinstance(node, ast.ImportFrom):
                name = resolve_name("." * node.level + (node.module or ""), module.__package__)
                used.append(sys.modules.get(name))
    return used


def _module_of(value: Any) -> ModuleType | None:
    """Return the module that a class or a function is from, unless a version stands for it."""
    if inspect.isclass(value) or inspect.isfunction(value):
        value = sys.modules.get(value.__module__)
    if not (inspect.ismodule(value) and vars(value).get("__file__")):
        return None
    return None if value.__name__.partition(".")[0] in VERSIONED else value


def _is_installed(module: ModuleType) -> bool:
    return bool({"site-packages", "dist-packages"} & {*Path(str(module.__file__)).parts})
