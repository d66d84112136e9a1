"""A user's own parts, named as `module:Name` or `path/file.py:Name`, or given as objects."""

import ast
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from pathlib import Path
from typing import Any, NamedTuple

from rlcli.errors import UserError, unknown
from rlcli.plugins.importing import canonical, import_user_module, remember_named
from rlcli.plugins.trust import UntrustedError, UntrustedRun
from rlcli.system.paths import home

NAME = re.compile(r"(?s)(?P<where>.+?):(?P<name>[\w.]+)(?P<arguments>\(.*\))?")


class Plugin(NamedTuple):
    """A class or a function, the arguments it was named with, and the `name` that a run stores.

    What no name can bring back, such as a function, is stored as a description in angle brackets.
    `given` is the name under which the user gave it, if they gave no object.
    """

    name: str
    target: Any
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = {}
    given: str | None = None

    def __call__(self, *first: Any, **more: Any) -> Any:
        return self.target(*first, *self.args, **{**self.kwargs, **more})

    @property
    def portable(self) -> Any:
        """Its name, if another process can import that, and else itself."""
        return name if is_portable(name := self.given or self.name) else self

    def is_class_of(self, kind: Any) -> bool:
        return isinstance(self.target, type) and issubclass(self.target, kind)


def is_name(text: str) -> bool:
    """Return whether text names a user's part, and not a built-in one."""
    return ":" in text or text.startswith("<")


def is_portable(name: str) -> bool:
    """Return whether a name holds in another process, as a notebook's class's does not."""
    return not name.startswith(("<", "__main__:"))


def short(name: str) -> str:
    """Return a stored name without its file's folders, for headings."""
    file, colon, rest = name.partition(".py:")
    return f"{Path(file).name}{colon}{rest}" if colon else name


def stored_form(text: str) -> str:
    """Return a name as a run stores it, without importing anything."""
    file, colon, rest = text.partition(".py:")
    return f"{canonical(f'{file}.py')}:{rest}" if colon else text


def is_same_part(stored: str, name: str) -> bool:
    """Return whether a name may stand for a stored one: the same class and arguments, anywhere.

    Of a part that was stored as a description, no more is known than that it was the user's own.
    """

    def call(text: str) -> str:
        return re.sub(r"\s|\(\)$", "", text.strip("<>").split(":", 1)[-1])

    if not (is_name(stored) and is_name(name)):
        return stored == name
    if name.startswith("<"):  # an object, whose arguments cannot be told
        return stored.startswith("<") or call(name) == call(stored).partition("(")[0]
    return stored.startswith("<") or call(name) == call(stored)


def are_same_parts(stored: Sequence[str], names: Sequence[str]) -> bool:
    return len(stored) == len(names) and all(map(is_same_part, stored, names))


def load(
    given: Any, role: str, received: UntrustedRun | None = None, *, any_kind: bool = False
) -> Plugin:
    """Return what a name or an object stands for. A name from a run that was `received` must be a
    class, unless `any_kind` may do; the caller checks its kind before calling it.
    """
    if not isinstance(given, str):
        return given if isinstance(given, Plugin) else _of_object(given, role)
    if given.startswith("<"):
        raise UserError(f"The {role} {given} cannot be brought back from a name.")
    if not (match := NAME.fullmatch(given.strip())):
        raise UserError(
            f"Cannot read the {role} {given!r}.\nWrite module:Name or path/file.py:Name, "
            "with any arguments in brackets, as in mine:Name(size=4)."
        )
    args, kwargs = _arguments(match["arguments"] or "()", given)
    module = import_user_module(match["where"], received)
    try:
        target = reduce(getattr, match["name"].split("."), module)
    except AttributeError:
        names = [name for name in dir(module) if not name.startswith("_")]
        raise unknown(role, match["name"], names, f"{match['where']} does not define it.") from None
    if isinstance(target, type):
        return Plugin(stored_form(match[0]), target, args, kwargs, stored_form(match[0]))
    if received and not any_kind:
        raise UserError(
            f"The {role} {given} is not a class, and rlcli calls nothing else that a run names."
        )
    return Plugin(f"<{short(match[0])}>", target, args, kwargs, stored_form(match[0]))


@contextmanager
def named_by_run(role: str, flag: str, keyword: str) -> Iterator[None]:
    """Add to a refusal of a stored name how the user can name that part themselves."""
    try:
        yield
    except UserError as error:
        remedy = f"name it yourself: {flag}, or {keyword} in Python."
        if isinstance(error, UntrustedError):
            remedy = f"add --trust (trust=True in Python, or RLCLI_TRUST=1). Or {remedy}"
        raise UserError(
            f"Cannot open the run's {role}. {error}\nIf you trust it, {remedy}"
        ) from error


def remember_stored(name: str) -> None:
    """Note the file of a part that this user trains with, as if they had named it."""
    file, colon, _ = name.partition(".py:")
    if not name.startswith("<"):
        remember_named(f"{file}.py" if colon else name.partition(":")[0])


def _arguments(text: str, given: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
    try:
        call = ast.parse(f"f{text}", mode="eval").body
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
            raise ValueError(text)
        kwargs = {keyword.arg or "": ast.literal_eval(keyword.value) for keyword in call.keywords}
        return tuple(map(ast.literal_eval, call.args)), kwargs
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError) as error:
        raise UserError(
            f"The arguments in {given} must be Python literals, such as 4, 0.5, 'text' or [1, 2]."
        ) from error


def _of_object(given: Any, role: str) -> Plugin:
    target, args, kwargs = (
        (given.func, given.args, given.keywords) if isinstance(given, partial) else (given, (), {})
    )
    label = getattr(target, "__name__", type(target).__name__).strip("<>")
    if not (isinstance(target, type) and (where := _home_of(target))):
        return Plugin(f"<{label}>", target, args, kwargs)
    words = [*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())]
    arguments = f"({', '.join(words)})" if words else ""
    try:
        _arguments(arguments or "()", role)
    except UserError:
        return Plugin(f"<{label}>", target, args, kwargs)
    remember_named(where)
    return Plugin(f"{where}:{target.__qualname__}{arguments}", target, args, kwargs)


def _home_of(cls: type) -> str | None:
    """Return the module or the file in which another process would find a class, if any."""
    module = sys.modules.get(cls.__module__)
    found: Any = module
    for name in cls.__qualname__.split("."):
        found = getattr(found, name, None)
    if found is not cls:
        return None
    if not (file := getattr(module, "__file__", None)):  # a notebook
        return cls.__module__
    path = Path(file).resolve()
    in_package = bool(getattr(module, "__package__", None)) and cls.__module__ != "__main__"
    found_by_name = path.stem == cls.__module__ and (
        path.parent == home() or path.is_relative_to(Path(sys.prefix).resolve())
    )
    return cls.__module__ if in_package or found_by_name else str(path)
