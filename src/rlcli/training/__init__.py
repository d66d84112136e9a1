"""The training loop, the collector and evaluation."""

from collections import deque
from os import PathLike
from pathlib import Path
from typing import Any

from rlcli.training.events import Finished
from rlcli.training.loop import Events
from rlcli.training.plan import make_plan
from rlcli.evaluation.policy import Policy, load
from rlcli.training.resuming import resumption
from rlcli.training.run import run

__all__ = ["Policy", "load", "resume", "train"]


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
    input. Ctrl-C saves the run, then raises `KeyboardInterrupt`.
    """
    plan = make_plan(
        agent,
        {"game": game, **settings},
        out=None if out is None else Path(out),
        config=None if config is None else Path(config),
        seeds=seeds,
    )
    last = _to_the_end(run(plan))
    return last.folder if seeds is None else last.folder.parent


def resume(
    run: str | PathLike[str], *, steps: int | None = None, max_seconds: float | None = None
) -> Path:
    """Go on with a run as `rlcli resume` does, without printing, and return its folder."""
    with resumption(Path(run), steps=steps, max_seconds=max_seconds) as resumed:
        if resumed.groups:
            _to_the_end(resumed.events())
        return resumed.root


def _to_the_end(events: Events) -> Finished:
    *_, last = deque(events, maxlen=1).pop().values()
    assert isinstance(last, Finished)
    last.signal_again()
    return last
