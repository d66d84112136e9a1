"""Settings as they may leave the machine: with secrets withheld, and paths shortened.

A tracker, an ONNX file and a data set get these. The run's own folder keeps the real values.
"""

import ast
import re
from collections.abc import Mapping
from typing import Any

from rlcli import plugins
from rlcli.games import arguments
from rlcli.games.game import Game

WITHHELD = "<withheld>"
# It is matched against a name in snake case, and leaves `max_tokens` and `key_colour` alone.
SECRET_NAME = re.compile(
    r"pass(word|wd|phrase)|secret|credential|authori[sz]ation|cookie|webhook"
    r"|(api|access|auth|private|licen[cs]e|ssh)_?(key|token)"
    r"|token_?\d*$|(^|_)(key|auth|creds|pass|pwd?|pin|pat|dsn|signature)_?\d*$"
)
SECRET_TEXT = re.compile(
    r"\b(Bearer|Basic) \S|PRIVATE KEY|\b(sk-|xox\w-|glpat-)[\w-]{16}|\bAKIA[0-9A-Z]{16}"
    r"|(?=[a-zA-Z]*\d)(?=\d*[a-zA-Z])[a-zA-Z\d]{24}"  # as random as a key
    r"|\S:\S+@\S"  # user:password@host
)
NAMED_VALUE = re.compile(r"""(?<![\w-])(?:--([\w-]+)\s|([\w-]+)["']?\s*[=:])""")
URL = re.compile(r"(?s)(?<=\w://).+")
FOLDERS = re.compile(r"(?s)(?<![\w.>)\]])((~\w*|\.\.?)?/|[A-Za-z]:[/\\]|\\\\)(?=\S)(.*[/\\](?=.))?")


def shareable(value: Any, name: str = "") -> Any:
    """Return a value, which may be nested, without its secrets and the folders of its paths."""
    if _is_secret_name(name) and not isinstance(value, bool | None):
        return WITHHELD
    match value:
        case {arguments.LITERAL: str()}:
            return {arguments.LITERAL: repr(shareable(arguments.restored({name: value})[name]))}
        case Mapping():
            return {shareable(key): shareable(each, str(key)) for key, each in value.items()}
        case list() | tuple() | set():
            return type(value)(map(shareable, value))
        case bytes():
            return WITHHELD
        case str():
            return _shareable_plugin(value) or _shareable_text(value)
    return value


def shareable_protocol(game: Game) -> str:
    """Return the game's protocol, which quotes its name, its arguments and its wrappers."""
    text = game.protocol
    for args in (arguments.restored(game.args), game.args):
        for name, value in args.items():
            text = text.replace(f"{name}={value}", f"{name}={shareable(value, name)}")
    for name in (game.name, *(each.name for each in getattr(game, "wrappers", ()))):
        text = text.replace(name, shareable(name)).replace(plugins.short(name), shareable(name))
    return ", ".join(x if WITHHELD in x else _shareable_text(x) for x in text.split(", "))


def _is_secret_name(name: str) -> bool:
    return bool(SECRET_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name).lower()))


def _shareable_text(text: str) -> str:
    """All that follows a URL's scheme is withheld: its user, path and query can each be a key."""
    text = FOLDERS.sub("", text) if "://" not in text else URL.sub(WITHHELD, text)
    names = map("".join, NAMED_VALUE.findall(text))
    return WITHHELD if SECRET_TEXT.search(text) or any(map(_is_secret_name, names)) else text


def _shareable_plugin(text: str) -> str | None:
    """Return a name such as `mine.py:Env(size=4)` with each argument judged, or None for others."""
    if not (match := re.fullmatch(r"(?s)(.+?\.py|[\w.]+):([\w.]+)(\(.*\))?", text)):
        return None
    where, name, given = match.groups()
    if not (where.endswith(".py") or given):
        return None
    try:
        call: Any = ast.parse(f"f{given or '()'}", mode="eval").body
        words = [repr(shareable(ast.literal_eval(each))) for each in call.args]
        words += [f"{x.arg}={shareable(ast.literal_eval(x.value), x.arg)!r}" for x in call.keywords]
    except (AttributeError, SyntaxError, TypeError, ValueError):
        return None
    return plugins.short(f"{where}:{name}") + (f"({', '.join(words)})" if given else "")
