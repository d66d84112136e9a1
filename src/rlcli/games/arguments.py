"""Game arguments: changing one key of a table, and storing values that TOML does not have."""

import ast
import json
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from numbers import Real
from typing import Any

import tomli_w

from rlcli.errors import UserError, unknown
from rlcli.settings.layers import LARGEST_TOML

LITERAL = "$python"  # the one key of a table that stands for a Python literal, such as a tuple


def changed(
    args: Mapping[str, Any], changes: Mapping[str, Any], defaults: Mapping[str, Any]
) -> dict[str, Any]:
    """Return `args` with the `changes`, where a table or a dotted name changes only its own keys.

    A dotted name in a table that `args` lacks starts from the game's `defaults`.
    """
    args = restored(args)
    for name, value in restored(changes).items():
        first, *inner = [name] if name in args else name.split(".")
        for key in reversed(inner):
            value = {key: value}
        old = args.get(first, defaults.get(first) if inner else None)
        if inner and not isinstance(old, Mapping | None):
            raise UserError(f"The game argument {first} is {old!r}, so it has no key {inner[0]}.")
        args[first] = _merged(old, value)
    return args


def check_like_defaults(game: str, args: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    """Raise `UserError` for an argument that a game lacks, or for text where it has a number."""
    for name, value in args.items():
        if name not in defaults:
            raise unknown("game argument", name, defaults, "" if defaults else f"{game} has none.")
        if isinstance(default := defaults[name], Real) and not isinstance(value, Real):
            raise UserError(f"The game argument {name} must be like {default}, not {value!r}.")


def storable(args: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments as TOML and JSON can hold them. `restored` gives them back."""
    stored = {name: _storable(name, value) for name, value in args.items()}
    if len(tomli_w.dumps(stored)) > LARGEST_TOML / 2:
        raise UserError(
            "The game arguments are too large to be stored with the run.\n"
            "Keep the data in a file, and give the game that file's name."
        )
    return stored


def restored(args: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy, so that a game which alters its arguments alters no other game's."""
    return {name: _restored(name, value) for name, value in args.items()}


def _merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return new
    return {**old, **{key: _merged(old.get(key), value) for key, value in new.items()}}


def _storable(name: str, value: Any) -> Any:
    with suppress(TypeError, ValueError):
        tomli_w.dumps({name: value})
        if json.loads(json.dumps(value, allow_nan=False)) == value:
            return value
    with suppress(SyntaxError, ValueError):
        if ast.literal_eval(repr(value)) == value:
            return {LITERAL: repr(value)}
    raise UserError(
        f"The game argument {name}={value!r} cannot be stored with the run.\n"
        "Use Python literals, such as finite numbers, text and lists, or register an id that "
        "holds it."
    )


def _restored(name: str, value: Any) -> Any:
    if not (isinstance(value, dict) and value.keys() == {LITERAL}):
        return deepcopy(value) if isinstance(value, dict | list | tuple | set) else value
    try:
        return ast.literal_eval(value[LITERAL])
    except (SyntaxError, TypeError, ValueError, MemoryError, RecursionError) as error:
        raise UserError(f"The game argument {name} is not a Python literal.") from error
