"""An exception in a user's code, told with their traceback and not ours."""

import os
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import dropwhile
from pathlib import Path

from rlcli.errors import UserError

FAULTS = Exception, SystemExit  # a game's sys.exit(0) must not pass for a run that succeeded


def user_traceback(error: BaseException, culprit: str, doing: str) -> UserError:
    """Return "<culprit> failed <doing>", with the traceback from the user's first frame on."""
    # Gymnasium repeats a constructor's error as its own, without the user's frames.
    if isinstance(error.__cause__, TypeError) and "environment creator" in str(error):
        error = error.__cause__
    told, plumbing = traceback.TracebackException.from_exception(error), _plumbing()
    frames = dropwhile(lambda frame: frame.filename.startswith(plumbing), told.stack)
    told.stack = traceback.StackSummary.from_list(list(frames))
    if type(error.__cause__).__name__.startswith(("Simplified", "Unfiltered")):  # JAX's own frames
        told.__cause__ = None
    return UserError(f"{culprit} failed {doing}.\n{''.join(told.format()).rstrip()}")


@contextmanager
def user_code(culprit: str, doing: str) -> Iterator[None]:
    """Raise whatever goes wrong inside, unless it is a `UserError` already, as `user_traceback`."""
    try:
        yield
    except UserError:
        raise
    except FAULTS as error:
        raise user_traceback(error, culprit, doing) from error


def _plumbing() -> tuple[str, ...]:
    """Return the files that lie between rlcli and a user's code."""

    def home(package: str) -> Path:
        spec = find_spec(package)
        assert spec and spec.origin
        return Path(spec.origin).parent

    gymnasium, stdlib = home("gymnasium"), Path(sysconfig.get_path("stdlib"))
    return (
        *(f"{home(package)}{os.sep}" for package in ("rlcli", "jax", "flax")),
        *(
            str(gymnasium / name)
            for name in ("core.py", "wrappers", "utils", "envs/registration.py")
        ),
        *(str(stdlib / name) for name in ("importlib", "contextlib.py")),
        "<frozen importlib",
    )
