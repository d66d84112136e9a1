"""Mistakes that the user can put right."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import SupportsInt


class UserError(ValueError):
    """A mistake of the user's. The message names the cause and the remedy."""


def unknown(kind: str, name: str, known: Iterable[str], remedy: str = "") -> UserError:
    """Return the error for a name that is not among the known ones."""
    by_lower_case = {option.lower(): option for option in known}
    near = [by_lower_case[match] for match in get_close_matches(name.lower(), by_lower_case, n=1)]
    guess = f" Did you mean {near[0]}?" if near else ""
    remedy = remedy or f"The choices are: {', '.join(by_lower_case.values())}."
    return UserError(f"Unknown {kind} {name!r}.{guess}\n{remedy}")


def diverged(subject: str, step: SupportsInt) -> UserError:
    return UserError(
        f"Training diverged by step {int(step):,}: {subject} is no longer finite.\n"
        "Lower --learning-rate, or set --max-gradient-norm or --reward scale. Huge observations "
        "do it too: `rlcli check` shows their range."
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
