"""The user's source files: whether they were edited, and what they import."""

import ast
import inspect
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

VERSIONED = ("rlcli", "gymnasium", "flax", "jax", *sys.stdlib_module_names)
# None of these draws from the global generators by itself.
KNOWN = {*VERSIONED, "numpy", "jaxlib", "pygame", "mujoco", "pettingzoo"}
GLOBAL_DRAW = re.compile(r"(?<!_random)(?<!jax)\.random\b(?!\.(default_rng|Generator|_generator))")


class _Source(NamedTuple):
    module: str
    path: Path

    @property
    def is_installed(self) -> bool:
        return bool({"site-packages", "dist-packages"} & {*self.path.parts})


def source_digests(code: Iterable[Any]) -> dict[str, int]:
    """Return a checksum for the file of each class or function, and for the user's that it uses."""
    digests: dict[str, int] = {}
    for path in (source.path for source in _sources(_modules(code))):
        with suppress(OSError):
            name = path.parent.name if path.stem == "__init__" else path.name
            digests[name] = digests.get(name, 0) ^ zlib.crc32(path.read_bytes())
    return digests


def may_use_random(code: Iterable[Any]) -> bool:
    """Return False if the user's files plainly leave the global generators alone."""
    modules = _modules(code)
    own = [source for source in _sources(modules) if not source.is_installed]
    used = set(chain(modules, *map(_used_by, own)))
    packages = {name.partition(".")[0] for name in used} - {x.module.partition(".")[0] for x in own}
    texts = chain(used, (each.path.read_text("utf-8", "replace") for each in own))
    return "random" in packages or bool(packages - KNOWN) or any(map(GLOBAL_DRAW.search, texts))


def _modules(code: Iterable[Any]) -> set[str]:
    return {_module_of(part) for each in code for part in getattr(each, "__mro__", [each])}


def _sources(modules: Iterable[str]) -> set[_Source]:
    seen = {source for module in modules for source in _find(module)}
    waiting = list(seen)
    while waiting:
        source = waiting.pop()
        for module in () if source.is_installed else _used_by(source):
            found = {each for each in _find(module) if not each.is_installed} - seen
            seen |= found
            waiting += found
    return seen


def _used_by(source: _Source) -> Iterator[str]:
    """Yield the modules of what a module holds, and those that it imports, or may import later."""
    yield from map(
        _module_of, list(getattr(sys.modules.get(source.module), "__dict__", {}).values())
    )
    package = source.module if source.path.stem == "__init__" else source.module.rpartition(".")[0]
    with suppress(OSError, SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source.path.read_bytes())):
            match node:
                case ast.Import():
                    yield from (alias.name for alias in node.names)
                case ast.ImportFrom() if package or not node.level:
                    with suppress(ImportError):
                        base = resolve_name("." * node.level + (node.module or ""), package)
                        yield from (f"{base}.{alias.name}" for alias in node.names)
                case ast.Call(
                    ast.Name("import_module" | "__import__") | ast.Attribute(_, "import_module"),
                    [ast.Constant(str(name)), *_],
                ):
                    yield name


def _module_of(value: Any) -> str:
    if inspect.ismodule(value):
        return value.__name__
    return str(
        (value if inspect.isclass(value) or inspect.isroutine(value) else type(value)).__module__
    )


def _find(module: str) -> Iterator[_Source]:
    """Yield the files of a module and of its packages, unless a version stands for them.

    Nothing is imported.
    """
    parts, folders = module.split("."), None
    for end in range(1, len(parts) + 1 if all(parts) and parts[0] not in VERSIONED else 0):
        name = ".".join(parts[:end])
        if loaded := sys.modules.get(name):
            file, folders = vars(loaded).get("__file__"), vars(loaded).get("__path__", [])
        elif spec := PathFinder.find_spec(parts[end - 1], folders):
            file, folders = spec.origin, spec.submodule_search_locations or []
        else:
            return
        if file:
            yield _Source(name, Path(file))
