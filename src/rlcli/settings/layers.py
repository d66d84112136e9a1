"""Settings come in layers: defaults, the preset, a config file, flags. The later one wins."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlcli.errors import UserError, file_access, unknown
from rlcli.settings.common import Settings
from rlcli.settings.spellings import british, our_name

Values = Mapping[str, Any]
# Each preset has a `summary`, and a table of settings for each scope that it suits.
Presets = Mapping[str, Mapping[str, Any]]
LISTS = {"wrapper": "wrappers", "callback": "callbacks"}  # by their flags, which repeat
DEEPEST, LARGEST_TOML = 32, 10_000_000
# TOML's parser takes a time that grows with the square of the parts in a dotted key.
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
ENDLESS_KEY = re.compile(rf"(?:\.{_KEY_PART}){{{4 * DEEPEST}}}")


def merge(*layers: Values) -> dict[str, Any]:
    """Lay each layer over those before it. Game arguments are layered one by one too."""
    merged: dict[str, Any] = {}
    for layer in layers:
        game_args = layer.get("game_args", {})
        if not isinstance(game_args, Mapping):
            raise UserError(f"game_args must be a table of names and values, not {game_args!r}.")
        merged |= {**layer, "game_args": merged.get("game_args", {}) | underscored(game_args)}
    return merged


def preset(presets: Presets, name: str, scopes: Sequence[str]) -> dict[str, Any]:
    """Return a preset's values for a game, whose `scopes` run from its family to its own name."""
    scopes = ["any", *scopes]
    if name not in presets:
        raise unknown("preset", name, presets)
    if name != "default" and presets[name].keys().isdisjoint(scopes):
        games = ", ".join(scope for scope in presets[name] if scope != "summary")
        raise UserError(
            f"The preset {name} is only for {games}.\nLeave out --preset for this game."
        )
    return merge(*(presets[name].get(scope, {}) for scope in scopes))


def read_toml(path: Path) -> dict[str, Any]:
    too_deep = UserError(f"{path} nests its lists or tables too deeply.")
    try:
        with file_access(f"read {path}"), path.open(encoding="utf-8-sig") as file:
            text = file.read(LARGEST_TOML + 1)
        if len(text) > LARGEST_TOML:
            raise UserError(f"{path} is over {LARGEST_TOML // 10**6} MB: too large for settings.")
        if ENDLESS_KEY.search(text):
            raise too_deep
        content = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is not TOML in UTF-8: {error}.") from error
    except RecursionError:
        raise too_deep from None
    if _is_too_deep(content):
        raise too_deep
    return underscored(content)


def _is_too_deep(content: Values) -> bool:
    """Dotted keys nest without Python's limit, which all that then reads them would meet."""
    level: list[Any] = [content]
    for _ in range(DEEPEST):
        nested = (x.values() if isinstance(x, dict) else x for x in level)
        level = [x for each in nested for x in each if isinstance(x, dict | list)]
    return bool(level)


def checked(model: type[Settings], values: Values, remedy: str) -> dict[str, Any]:
    """Return a user's values under rlcli's names. Refuse an unknown key, with this `remedy`."""
    layer: dict[str, Any] = {}
    for key, value in values.items():
        name = key if key in model.model_fields else LISTS.get(key, british(key))
        if name not in (*model.model_fields, "callbacks"):
            if ours := our_name(key, model.model_fields):
                raise UserError(f"Unknown setting {key!r}. Did you mean {ours}?\n{remedy}")
            hint = "A network of your own is a --torso. " if name == "network" else ""
            raise unknown("setting", key, [*model.model_fields, "callbacks"], hint + remedy)
        if name in layer and value is not None:
            raise UserError(f"The setting {name} is given twice, under two names.\nKeep one.")
        if name == "reward" and isinstance(value, str):
            value = british(value)
        if value is not None:
            layer[name] = as_list(value) if name in LISTS.values() else value
    return layer


def as_list(value: Any) -> list[Any]:
    """Return wrappers or callbacks as a list, even if one was given alone."""
    return list(value) if isinstance(value, list | tuple) else [value]


def underscored(values: Values) -> dict[str, Any]:
    """Return the values with underscores in their keys: a key may be spelled like its flag."""
    return {_underscored(key): value for key, value in values.items()}


def _underscored(key: str) -> str:
    """Leave alone the keys inside a game argument's table, which are the game's own."""
    first, dot, rest = key.partition(".")
    first = first.replace("-", "_")
    return first + dot + (_underscored(rest) if first == "game_args" else rest)
