"""From what `--data` names to a log that fits the game."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

from rlcli.data.dataset import Dataset
from rlcli.errors import UserError, file_access, require_extra
from rlcli.games.game import Game
from rlcli.games.no_game import NoGame
from rlcli.system.paths import home

_in_use: WeakValueDictionary[Any, Dataset] = WeakValueDictionary()  # a search asks at every trial


def stored_name(name: str) -> str:
    """Return a file's or a folder's full path, which holds wherever the run is resumed."""
    with file_access(f"open {name}"):
        return str(path) if (path := home() / name).exists() else name


def load(game: Game, name: str, observed: Sequence[str] = (), acted: Sequence[str] = ()) -> Dataset:
    """Read a log for a game. `NoGame` takes on its spaces."""
    if game.players:
        raise UserError(f"A log is of one player, and {game.name} has several.")
    path, spec = home() / name, None if isinstance(game, NoGame) else game.spec
    with file_access(f"read {name}"):
        if is_csv := path.is_file() or path.suffix.lower() == ".csv":
            files = [path]
        elif observed or acted:
            raise UserError("--observation-columns and --action-columns are for a CSV file.")
        else:
            require_extra("minari", f"{name} is no file, and a Minari data set", "minari", "h5py")
            from rlcli.data import minari_log

            files = sorted((path := minari_log.folder_of(name, path)).rglob("*"))
        versions = [(each, each.stat().st_size, each.stat().st_mtime_ns) for each in files]
    key = *versions, tuple(observed), tuple(acted), spec and (str(spec), spec.frames)
    if (data := _in_use.get(key)) is None:
        if is_csv:
            from rlcli.data.csv_log import read_csv  # Arrow is slow to import

            data = _in_use[key] = read_csv(path, observed, acted, spec)
        else:
            data = _in_use[key] = minari_log.read_minari(name, path, spec)
    if isinstance(game, NoGame):
        game.take_on(data.name, data.spec)
    return data
