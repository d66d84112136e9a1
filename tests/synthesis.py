"""What the tests of Synthesis share."""

import json
from contextlib import closing
from pathlib import Path

import psutil

from rlcli.synthesis import Synthesis

CIRCUITS = Path(__file__).parent / "circuits"
ALU, TOGGLE, LIBRARY = CIRCUITS / "alu.v", CIRCUITS / "toggle.blif", CIRCUITS / "small.lib"
CELLS = {"target": "cells", "library": LIBRARY}


def game(design=ALU, **args):
    return Synthesis({"design": design, **args})


def abcs():
    return [child for child in psutil.Process().children(True) if "abc" in child.name()]


def result_of(run):
    return json.loads((run / "best/result.json").read_text())


def finish(synthesis, run, actions=()):
    """Play the actions under the game's callback, as a run would, and return its result."""
    (callback,) = synthesis.callbacks()
    with closing(callback), closing(synthesis.make_env()) as env:
        callback.on_start(run)
        env.reset(seed=0)
        for action in actions:
            env.step(action)
        callback.on_end()
    return result_of(run)
