"""The rule for a stored run, which may be a stranger's: nothing that came with it is executed."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.abc import MetaPathFinder
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from rlcli.errors import UserError


class Received(MetaPathFinder):
    """The folders of a stored run. Nothing is imported or run from inside them."""

    def __init__(self, *folders: Path) -> None:
        self.folders = [folder.resolve() for folder in folders]

    def check(self, path: Path) -> None:
        """Raise `UserError` if a file lies inside the run, or is reached by a link there."""
        places = (path.resolve(), *(parent.resolve() for parent in path.absolute().parents))
        is_inside = any(place.is_relative_to(each) for place in places for each in self.folders)
        # The running interpreter's own packages are trusted already, wherever they lie.
        is_installed = path.is_relative_to(sys.prefix) and ".." not in path.parts
        if is_inside and not is_installed:
            raise UserError(
                f"{path} lies inside the run's own folder, and rlcli runs nothing from there."
            )

    @contextmanager
    def guarding_imports(self) -> Iterator[None]:
        """Check every module that is imported meanwhile, packages and dependencies included."""
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> None:
        if (spec := PathFinder.find_spec(name, path)) and spec.origin:
            self.check(Path(spec.origin))
