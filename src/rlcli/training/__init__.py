"""The training loop, the collector and evaluation."""

from collections import deque
from os import PathLike
from pathlib import Path
from typing import Any

from rlcli.training.events import Finished
from rlcli.training.plan import make_plan
from rlcli.training.policy import Policy, load
from rlcli.training.run import run

__all__ = ["Policy", "load", "train"]


def train(
    agent: str,
    game: str | None = None,
    *,
    out: str | PathLike[str] | None = None,
    config: str | PathLike[str] | None = None,
    seeds: int | None = None,
    **settings: Any,
) -> Path:
    """Train an agent without printing, and return the run's folder, or that of its `seeds`.

    A setting is named like its flag, with underscores: `learning_rate=1e-4`, `preset="original"`,
    `game_args={"stack": 2}`. `game` may be left to the `config` file. Raises `UserError` on bad
    input. Ctrl-C saves the policy, then raises `KeyboardInterrupt`.
    """
    plan = make_plan(
        agent,
        {"game": game, **settings},
        out=None if out is None else Path(out),
        config=None if config is None else Path(config),
        seeds=seeds,
    )
    *_, last = deque(run(plan), maxlen=1).pop().values()
    assert isinstance(last, Finished)
    last.signal_again()
    return last.folder if seeds is None else last.folder.parent
