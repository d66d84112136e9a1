"""Train, test and watch reinforcement-learning agents. What this file exports is the public API."""

import sys
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlcli.errors import UserError

if TYPE_CHECKING:
    from rlcli.api import load, resume, test, train
    from rlcli.evaluation.policy import Policy
    from rlcli.games.game import Game
    from rlcli.games.jax_game import JaxGame
    from rlcli.training.callbacks import EpochEnd

__all__ = ["EpochEnd", "Game", "JaxGame", "Policy", "UserError", "load", "resume", "test", "train"]
__version__ = "0.3.0"

_HOMES = {
    "EpochEnd": "rlcli.training.callbacks",
    "Game": "rlcli.games.game",
    "JaxGame": "rlcli.games.jax_game",
    "Policy": "rlcli.evaluation.policy",
}

# Importing Gymnasium would slow `rlcli --help`: a command registers the games once it needs one.
if Path(sys.argv[0]).stem != "rlcli" and ("-m", "rlcli") not in pairwise(sys.orig_argv):
    import_module("rlcli.games.registration")


def __getattr__(name: str) -> Any:
    # Importing JAX takes seconds, and `rlcli --help` passes through this file.
    if name in __all__:
        return getattr(import_module(_HOMES.get(name, "rlcli.api")), name)
    raise AttributeError(f"module 'rlcli' has no attribute {name!r}")
