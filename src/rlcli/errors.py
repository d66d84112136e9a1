"""Mistakes that the user can put right."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path
from typing import SupportsInt


class UserError(ValueError):
    """A mistake of the user's. The message names the cause and the remedy."""


class DivergedError(UserError):
    """Training has made a number that is not finite."""


def unknown(kind: str, name: str, known: Iterable[str], remedy: str = "") -> UserError:
    """Return the error for a name that is not among the known ones."""
    by_lower_case = {option.lower(): option for option in known}
    near = [by_lower_case[match] for match in get_close_matches(name.lower(), by_lower_case, n=1)]
    guess = f" Did you mean {near[0]}?" if near else ""
    remedy = remedy or f"The choices are: {', '.join(by_lower_case.values())}."
    return UserError(f"Unknown {kind} {name!r}.{guess}\n{remedy}")


def diverged(subject: str, step: SupportsInt) -> DivergedError:
    return DivergedError(
        f"Training diverged by step {int(step):,}: {subject} is no longer finite.\n"
        "Lower --learning-rate, or set --max-gradient-norm or --reward scale. Huge observations "
        "do it too: `rlcli check` shows their range."
    )


def require_extra(extra: str, feature: str, *modules: str) -> None:
    """Raise `UserError` unless the modules that an extra brings are installed. None is imported."""
    if missing := [name for name in modules if find_spec(name) is None]:
        raise UserError(
            f"{feature} needs {' and '.join(missing)}.\n"
            f"Install rlcli with its extra `{extra}`. In its folder: pip install '.[{extra}]'"
        )


@contextmanager
def file_access(purpose: str) -> Iterator[None]:
    """Report the operating system's refusal as "Cannot <purpose>: <its reason>"."""
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot {purpose}: {error.strerror or error}.") from error


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Make a file's folder, and report a refusal to write it as "Cannot write <path>"."""
    with file_access(f"write {path}"):
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
