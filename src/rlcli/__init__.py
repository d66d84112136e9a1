"""Train, test and watch reinforcement-learning agents. What this file exports is the public API."""

import sys
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlcli.errors import UserError

if TYPE_CHECKING:
    from rlcli.games.compiled.interface import JaxGame
    from rlcli.training import Policy, load, resume, train

__all__ = ["JaxGame", "Policy", "UserError", "load", "resume", "train"]
__version__ = "0.1.0"

# Importing Gymnasium would slow `rlcli --help`: a command registers the games once it needs one.
if Path(sys.argv[0]).stem != "rlcli" and ("-m", "rlcli") not in pairwise(sys.orig_argv):
    import_module("rlcli.registration")


def __getattr__(name: str) -> Any:
    # Importing JAX takes seconds, and `rlcli --help` passes through this file.
    if name in __all__:
        home = "rlcli.games.compiled.interface" if name == "JaxGame" else "rlcli.training"
        return getattr(import_module(home), name)
    raise AttributeError(f"module 'rlcli' has no attribute {name!r}")
