"""The user's code, and the game's, that is called as a run goes on."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from rlcli import plugins
from rlcli.errors import UserError
from rlcli.games.action_log import ActionLog
from rlcli.plugins import Plugin
from rlcli.plugins.tracebacks import user_code
from rlcli.plugins.trust import UntrustedError, UntrustedRun, remember


class TrainingEnvs:
    """The environments of training, as in Gymnasium's vector API. `resume` restores any change."""

    def __init__(self, envs: Any) -> None:
        self._envs = envs

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute in each: to one value, or to those of a list with one for each."""
        self._log().set_attr(name, values)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return tuple(answer for answer, _ in self._log().envs.call(name))

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of each, and return what they do."""
        return self._log().call(name, *args, **kwargs)

    def _log(self) -> ActionLog:
        if self._envs is None:
            raise UserError("epoch.envs cannot reach a compiled game.\nTrain with --no-compiled.")
        if not (isinstance(self._envs, ActionLog) and hasattr(self._envs.envs, "set_attr")):
            raise UserError("epoch.envs reaches only the environments of Gymnasium's games.")
        return self._envs


class EpochEnd(NamedTuple):
    """What a callback is called with. This is public, as `rlcli.EpochEnd`.

    `metrics` is the epoch's row of `progress.csv` by column, with None for an empty cell. `run` is
    the folder of this `seed`, where that row and the epoch's checkpoints already are.
    """

    step: int
    metrics: Mapping[str, float | None]
    run: Path
    seed: int
    envs: TrainingEnvs


def load_callbacks(given: Iterable[Any]) -> list[Plugin]:
    """Return the callbacks that names or objects stand for. Refuse one that cannot be called."""
    callbacks = [plugins.load(each, "callback") for each in given]
    for each in callbacks:
        is_class = isinstance(each.target, type)
        if not callable(each.target) or (is_class and "__call__" not in dir(each.target)):
            raise UserError(
                f"The callback {each.name} cannot be called.\n"
                "Give a function of one argument, the epoch, or a class with such a __call__."
            )
        try:
            inspect.signature(each.target).bind(*[None] * (not is_class), *each.args, **each.kwargs)
        except TypeError as error:
            rule = "made with these arguments" if is_class else "called with an epoch"
            raise UserError(f"The callback {each.name} cannot be {rule}: {error}.") from error
        except ValueError:  # a function that is built into Python may not tell its signature
            pass
    return callbacks


def reaches_envs(code: Any, depth: int = 3) -> bool:
    """Return whether a callback names `envs`, as a curriculum does, or a function that it uses."""
    if not inspect.isfunction(code):
        cls = code if isinstance(code, type) else type(getattr(code, "__self__", code))
        return any(map(reaches_envs, filter(inspect.isfunction, vars(cls).values())))
    names = code.__code__.co_names
    used = [code.__globals__.get(name) for name in names]
    used += [vars(each).get(name) for each in used if inspect.ismodule(each) for name in names]
    helpers = (
        x for x in used if depth and inspect.isfunction(x) and not x.__module__.startswith("rlcli")
    )
    return "envs" in names or any(reaches_envs(each, depth - 1) for each in helpers)


def callbacks_record(callbacks: Sequence[Plugin]) -> dict[str, list[str]]:
    """Return what `run.json` holds of them, and note that this user has chosen them."""
    names = [each.given or each.name for each in callbacks]
    for name in names:
        remember(name)
        plugins.remember_stored(name)
    return {"callbacks": [each.name for each in callbacks], "callback_names": names}


def restore_callbacks(record: Mapping[str, Any], received: UntrustedRun) -> list[Plugin]:
    """Return a run's callbacks. Any code may be one, so each must be one that this user has chosen
    before, with the same arguments.
    """
    restored = []
    for name in map(str, record.get("callback_names", record.get("callbacks", ()))):
        try:
            if not (name.startswith("<") or received.trusts(name)):
                raise UntrustedError("You have never named it to rlcli.")
            restored.append(plugins.load(name, "callback", received, any_kind=True))
        except UserError as error:
            trust = "add --trust if you trust it, " * isinstance(error, UntrustedError)
            raise UserError(
                f"The run has the callback {name}. {error}\nName it again with --callback, {trust}"
                "or go on without it: --no-callbacks (callbacks=[] in Python)."
            ) from error
    return load_callbacks(restored)


class Callbacks:
    """Those of one seed: the game's and the trackers, then the user's. Each seed makes its classes.

    Beside being called after each epoch, a callback may have any of the other methods below.
    """

    def __init__(
        self, built_in: Sequence[Any], of_user: Sequence[Plugin], run: Path, seed: int
    ) -> None:
        self.run, self.seed = run, seed
        self.callbacks = [(type(each).__name__, each) for each in built_in]
        for each in of_user:
            name = plugins.short(each.name).strip("<>")
            if isinstance(each.target, type):
                with user_code(f"The callback {name}", "as it was made"):
                    self.callbacks.append((name, each()))
            else:
                self.callbacks.append((name, each if each.args or each.kwargs else each.target))

    def on_start(self) -> None:
        """Call `on_start(run)`, once the environments are made or restored."""
        self._call("on_start", self.run)

    def on_rollout(self) -> None:
        """Call `on_rollout()`. On a compiled game, several rollouts may lie between two calls."""
        self._call("on_rollout")

    def on_epoch(self, step: int, metrics: Mapping[str, float | None], envs: TrainingEnvs) -> bool:
        """Call each with the epoch. Return whether one returned True, to end the run."""
        answers = self._call("__call__", EpochEnd(step, dict(metrics), self.run, self.seed, envs))
        return any(_is_true(answer) for answer in answers)

    def on_end(self) -> str | None:
        """Call `on_end()`, once all is saved. It may return, as text, a problem with the result."""
        return " ".join(each for each in self._call("on_end") if isinstance(each, str)) or None

    def status(self) -> str:
        """Return the few words that each `status()` adds to the lines of progress."""
        return "".join(f"  {words}" for words in self._call("status"))

    def curve_point(self) -> float | None:
        """Return what `curve_point()` gives the live curve to show, in place of the scores."""
        return next(iter(self._call("curve_point")), None)

    def summaries(self) -> list[Any]:
        """Return what each `summary()` gives the command to print last: text, or Rich's objects."""
        return self._call("summary")

    def close(self) -> None:
        """Call `close()`, however the run ends."""
        self._call("close")

    def _call(self, method: str, *arguments: Any) -> list[Any]:
        answers = []
        for name, callback in self.callbacks:
            if hasattr(callback, method):
                doing = "after an epoch" if method == "__call__" else f"in {method}()"
                with user_code(f"The callback {name}", doing):
                    answers.append(getattr(callback, method)(*arguments))
        return [answer for answer in answers if answer is not None]


def _is_true(answer: Any) -> bool:
    """Return whether it is Python's, NumPy's or JAX's True. A count of bytes written is not."""
    is_array = isinstance(answer, np.generic | np.ndarray | jax.Array) and answer.size == 1
    return (answer.item() if is_array else answer) is True
