"""Importing a user's module, by its name or by its file."""

import importlib
import importlib.util
import os
import sys
import zlib
from contextlib import nullcontext
from importlib.machinery import PathFinder
from itertools import accumulate
from pathlib import Path
from types import ModuleType

from rlcli.errors import UserError
from rlcli.plugins.tracebacks import FAULTS, user_traceback
from rlcli.plugins.trust import UntrustedRun, is_installed, own_folders, remember
from rlcli.system.paths import home

PACKAGES = {"cv2": "opencv-python", "sklearn": "scikit-learn", "yaml": "pyyaml", "Box2D": "box2d"}
_under_way: list[str] = []
_folders: dict[ModuleType, Path] = {}  # to which each changed as it was imported, and relies on


def is_file(where: str) -> bool:
    return where.endswith(".py")


def canonical(where: str) -> str:
    """Return a module's name as it is, and a file's path so that it is found from any folder."""
    return str((home() / Path(where).expanduser()).resolve()) if is_file(where) else where


def import_user_module(where: str, received: UntrustedRun | None = None) -> ModuleType:
    """Import `package.module`, which may be in the working directory, or `path/file.py`."""
    _under_way.append(where)
    before = Path.cwd()
    try:
        importlib.invalidate_caches()
        with received.importing(where) if received else nullcontext():
            module = (_import_file if is_file(where) else _import_name)(where, received)
    except UserError:
        raise
    except ModuleNotFoundError as error:
        if not f"{where}.".startswith(f"{error.name}."):
            raise missing_module(where, error) from error
        raise UserError(
            f"There is no module {where} in the working directory, and none is installed.\n"
            f"Run rlcli from the module's folder, or name its file: path/{where.split('.')[-1]}.py"
        ) from error
    except FAULTS as error:
        raise user_traceback(error, where, "as it was imported") from error
    finally:
        _under_way.pop()
    if Path.cwd() != before:
        _folders[module] = Path.cwd()
    os.chdir(_folders.get(module, Path.cwd()))
    if not received:
        remember_named(where)
    return module


def remember_named(where: str) -> None:
    """Note the files of a module that the user has named, so that a run may name them too."""
    if is_file(where):
        remember(canonical(where))
        return
    for name in accumulate(where.split("."), "{}.{}".format):
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and not is_installed(name, Path(file)):
            remember(Path(file).resolve())


def refuse_while_importing() -> None:
    """A script that defines a game and trains on it must not train again as it is imported."""
    if _under_way:
        raise UserError(
            f"{_under_way[-1]} starts training as it is imported.\n"
            'Put its call of rlcli under `if __name__ == "__main__":`.'
        )


def missing_module(user: str, error: ModuleNotFoundError) -> UserError:
    """Only a known package is named: another name may be that of someone's local file."""
    remedy = "If it is a file of your own, put it beside the one that imports it. Else install it."
    if package := PACKAGES.get(str(error.name).partition(".")[0]):
        remedy = f"Install it: pip install {package}"
    return UserError(f"{user} needs the module {error.name}, which is missing.\n{remedy}")


def _import_name(name: str, received: UntrustedRun | None) -> ModuleType:
    parts, here = name.split("."), str(home())
    if not all(part.replace("-", "_").isidentifier() for part in parts):
        raise UserError(f"{name!r} is not a module's name.\nWrite maze:Name or path/maze.py:Name.")
    if received and "__main__" in parts[1:]:
        raise UserError(f"{name} is a program, and rlcli runs none that a run names.")
    if here in sys.path or not PathFinder.find_spec(parts[0], [here]):
        module = importlib.import_module(name)
    else:
        sys.path.insert(0, here)
        own_folders.add(Path(here))
        try:
            module = importlib.import_module(name)
        finally:
            sys.path.remove(here)
        sys.path.append(here)  # last, so that no other file there stands in for a library
    if received and name != "__main__" and not getattr(module, "__file__", None):
        raise UserError(f"{name} is not a module with a file of its own.")
    return module


def _import_file(where: str, received: UntrustedRun | None) -> ModuleType:
    path, main = Path(canonical(where)), sys.modules["__main__"]
    if getattr(main, "__file__", None) and Path(str(main.__file__)).resolve() == path:
        return main
    if received:
        received.check(home() / where)
        if str(path) != where:  # a relative one could point at a file that came beside the run
            raise UserError(f"{where} is not the full path that rlcli stores.")
    if not path.is_file():
        raise UserError(f"There is no file {where}.")
    if received:
        received.check_named(path)
    name = f"{path.stem.replace('.', '_')}_{zlib.crc32(bytes(path)):08x}"
    if name not in sys.modules:
        import cloudpickle

        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        if str(path.parent) not in sys.path:  # it may import its neighbours, as a script does
            sys.path.append(str(path.parent))
            own_folders.add(path.parent)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
        cloudpickle.register_pickle_by_value(module)  # another process could not import that name
    return sys.modules[name]
