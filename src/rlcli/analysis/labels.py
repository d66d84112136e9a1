"""Short names for a user's parts in labels, such as `Net` for `/home/me/nets.py:Net`."""

from collections.abc import Iterable
from typing import Any

from rlcli import plugins
from rlcli.settings.fields import as_flag_value
from rlcli.settings.layers import as_list

PARTS = ("agent", "game", "wrappers", "torso", "callbacks")  # the keys that may name one
DIGITS = 3  # at least. A discount such as 0.9995 gets more, since it is not 1


def bare(name: str) -> str:
    """Return a part's name and arguments, without its module or file."""
    if match := plugins.NAME.fullmatch(name := name.strip("<>")):
        return match["name"] + (match["arguments"] or "").removesuffix("()")
    return name.rpartition(":")[2]


def part_label(value: Any, others: Iterable[Any] = ()) -> str:
    """Return the shortest text for a part, or a list of them, that none of the `others` shares."""
    names = _names(value)
    rivals = [each for each in map(_names, others) if each != names]
    for shorten in (bare, plugins.short):
        if all([*map(shorten, each)] != [*map(shorten, names)] for each in rivals):
            return "+".join(map(shorten, names)) or "none"
    return "+".join(names)


def setting_label(key: str, value: Any, others: Iterable[Any] = ()) -> str:
    """Return `key=value`, for a value that is to be told from the `others` of that key."""
    text = part_label(value, others) if key in PARTS else value_label(value, others)
    return f"{key.removeprefix('game_args.')}={text}"


def value_label(value: Any, others: Iterable[Any] = ()) -> str:
    """Return a value as one would type it, but a number rounded as far as the `others` allow."""
    if not isinstance(value, float):
        return as_flag_value(value) or "none"
    rivals = [other for other in others if isinstance(other, float) and other != value]
    for digits in range(DIGITS, 18):
        rounded = float(f"{value:.{digits}g}")
        if all(float(f"{other:.{digits}g}") != rounded for other in rivals) and (
            rounded != 1 or value == 1
        ):
            break
    return str(rounded)


def _names(value: Any) -> list[str]:
    return [str(name) for name in as_list(value or [])]
