"""Games and commands in the test's own process, which is far quicker than starting another."""

import io
import sys
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import pytest

from rlcli.cli.app import app
from rlcli.games.lookup import find_game, find_wrappers

# The shortest run that saves a checkpoint, for a2c.
SHORT = {"steps": 16, "envs": 2, "rollout_steps": 4, "hidden": 4, "validation_episodes": 0}
SHORT_FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in SHORT.items()]


def make_game(game, args=None, wrappers=()):
    return find_game(game).make(args or {}, (), find_wrappers(wrappers))


def cli(*arguments):
    """Run a command, which must succeed or raise `UserError`, and return its standard output."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()):
        assert not app(list(map(str, arguments)), standalone_mode=False)
    return out.getvalue()


@contextmanager
def working_in(folder):
    """Work in a folder as a new process would, and then forget the test's own modules."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name, module in list(sys.modules.items()):  # those that other tests have left
            if "/pytest-of-" in str(getattr(module, "__dict__", {}).get("__file__")):
                patch.delitem(sys.modules, name)
        before = set(sys.modules)
        patch.setattr(sys, "path", [each for each in sys.path if each not in ("", ".")])
        patch.setattr(sys, "dont_write_bytecode", True)
        try:
            yield folder
        finally:
            for name in set(sys.modules) - before:
                if str(getattr(sys.modules[name], "__file__", "")).startswith(str(folder)):
                    del sys.modules[name]
