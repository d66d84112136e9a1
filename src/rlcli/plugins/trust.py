"""The rule for a stored run, which may be a stranger's: nothing that came with it is executed.

What a run names is imported only if it is installed, or if this user has named it to rlcli before.
"""

import hashlib
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.abc import MetaPathFinder
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import platformdirs

from rlcli.errors import UserError
from rlcli.system.paths import home

own_folders: set[Path] = set()  # those that rlcli has put on `sys.path`, for a user's files


class UntrustedError(UserError):
    """A run names code that the user has not vouched for."""


def remember(name: str | Path) -> None:
    """Note that the user has named a file or a callback. Each has an entry of its own, so that
    processes need no lock. With a read-only home, they are asked again later.
    """
    with suppress(OSError):
        if not (entry := _entry(name)).exists():
            entry.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            entry.write_bytes(os.fsencode(name) + b"\n")


class UntrustedRun(MetaPathFinder):
    """The folders of a stored run, and whether the user has said that they `trust` it."""

    def __init__(self, *folders: Path, trust: bool = False) -> None:
        self.folders = [folder.resolve() for folder in folders]
        self.trust = trust or os.environ.get("RLCLI_TRUST") == "1"
        self.named_module = ""

    def trusts(self, name: str | Path) -> bool:
        return self.trust or os.path.exists(_entry(name))  # noqa: PTH110, which never raises

    def check(self, path: Path) -> None:
        """Raise `UntrustedError` if a file lies inside the run, or is reached by a link there."""
        places = (path.resolve(), *(parent.resolve() for parent in path.absolute().parents))
        is_inside = any(place.is_relative_to(each) for place in places for each in self.folders)
        # The running interpreter's own packages are trusted already, wherever they lie.
        is_installed = path.is_relative_to(sys.prefix) and ".." not in path.parts
        if is_inside and not is_installed and not self.trusts(path.absolute()):
            raise UntrustedError(
                f"{path} lies inside the run's own folder, and rlcli runs nothing from there."
            )

    def check_named(self, path: Path) -> None:
        """Raise `UntrustedError` unless the user has named this file."""
        self.check(path)
        if not self.trusts(path.resolve()):
            raise UntrustedError(f"It would run {path}, which you have never named to rlcli.")

    @contextmanager
    def importing(self, module: str) -> Iterator[None]:
        """Check every module that is imported meanwhile, packages and dependencies included."""
        self.named_module = module
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> None:
        """The run chose the named module. What that imports in turn is its author's choice."""
        if (spec := PathFinder.find_spec(name, path)) and spec.origin:
            file = Path(spec.origin)
            self.check(file)
            if f"{self.named_module}.".startswith(f"{name}.") and not is_installed(name, file):
                self.check_named(file)


def is_installed(module: str, file: Path) -> bool:
    """Return whether Python would find a module's file from any folder, and for any script."""
    root = file.parents[module.count(".") + (file.name.partition(".")[0] == "__init__")]
    script = getattr(sys.modules["__main__"], "__file__", None)
    at_hand = {
        home(),
        Path.cwd(),
        *own_folders,
        *([Path(script).resolve().parent] if script else []),
    }
    return root.resolve() not in at_hand


def _entry(name: str | Path) -> Path:
    digest = hashlib.sha256(os.fsencode(name)).hexdigest()
    return platformdirs.user_state_path("rlcli") / "named" / digest
