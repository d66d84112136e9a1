"""Train, test and watch reinforcement-learning agents. What this file exports is the public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlcli.errors import UserError

if TYPE_CHECKING:
    from rlcli.training import Policy, load, train

__all__ = ["Policy", "UserError", "load", "train"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # Importing JAX takes seconds, and `rlcli --help` passes through this file.
    if name in __all__:
        return getattr(import_module("rlcli.training"), name)
    raise AttributeError(f"module 'rlcli' has no attribute {name!r}")
