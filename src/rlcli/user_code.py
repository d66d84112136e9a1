"""An exception in a user's code, told with their traceback and not ours."""

import traceback
from itertools import dropwhile
from pathlib import Path

import gymnasium
import jax

from rlcli.errors import UserError

_GYMNASIUM = Path(gymnasium.__file__).parent
# What lies between rlcli and a game: its own frames, Gymnasium's wrappers, and importing.
PLUMBING = (
    str(Path(__file__).parent),
    *(str(_GYMNASIUM / name) for name in ("core.py", "wrappers", "utils", "envs/registration.py")),
    str(Path(traceback.__file__).parent / "importlib"),
    "<frozen importlib",
    str(Path(jax.__file__).parent),
)


def user_traceback(error: Exception, game: str, doing: str) -> UserError:
    # Gymnasium repeats a constructor's error as its own, without the user's frames.
    if isinstance(error.__cause__, TypeError) and "environment creator" in str(error):
        error = error.__cause__
    told = traceback.TracebackException.from_exception(error)
    frames = dropwhile(lambda frame: frame.filename.startswith(PLUMBING), told.stack)
    told.stack = traceback.StackSummary.from_list(list(frames))
    return UserError(f"{game} failed {doing}.\n{''.join(told.format()).rstrip()}")
