"""A batch that is made of copies of one Gymnasium environment."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, Self

import numpy as np
from jaxtyping import Shaped

from rlcli.errors import UserError, unknown
from rlcli.games.batch import LOST_LIFE, Env, Rows, Steps
from rlcli.games.global_random import OwnGenerators
from rlcli.games.infos import UNKNOWN, pack
from rlcli.games.reader import (
    MASK_KEY,
    MASK_METHOD,
    MASK_SOURCES,
    STEP_RESULT,
    Reader,
    checked_picture,
)
from rlcli.games.wrappers import layers, meter_in
from rlcli.plugins.tracebacks import FAULTS, user_code, user_traceback
from rlcli.spaces.masks import mask_row
from rlcli.spaces.observations import stored_type
from rlcli.spaces.spec import Observation

StepEach = Callable[[Sequence[Env], Sequence[Any]], Iterable[tuple[Any, ...]]]


class Copy:
    """One environment, with its own state of the global generators if it may draw from them."""

    def __init__(self, make_env: Callable[[], Any], own: OwnGenerators | None, name: str) -> None:
        self.own, self.name = own, name
        self.env = self.run("as it was made", make_env)
        self.step = partial(own.call, self.env.step) if own else self.env.step
        self.meter = meter_in(self.env)

    def run(self, doing: str, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with user_code(self.name, doing):
            return (partial(self.own.call, function) if self.own else function)(*args, **kwargs)

    def reset(self, seed: int | None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if self.own and seed is not None:
            self.own.seed(seed)
        match self.run("in reset()", self.env.reset, seed=seed, options=options):
            case (observation, dict(info)):
                if self.meter:
                    self.meter.read()  # a wrapper may take steps as it resets
                return observation, info
        raise UserError(f"{self.name} went wrong: reset() must return (observation, info).")

    def call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        """Call a method of the environment or of a wrapper, or return such an attribute."""
        found = getattr(self._owner(name), name)
        return self.run(f"in {name}()", found, *args, **kwargs) if callable(found) else found

    def set_attr(self, name: str, value: Any) -> None:
        self.run(f"as its {name} was set", setattr, self._owner(name), name, value)

    def has(self, name: str) -> bool:
        return any(hasattr(layer, name) for layer in layers(self.env))

    def close(self) -> None:
        self.run("in close()", self.env.close)

    def _owner(self, name: str) -> Any:
        if not self.has(name):
            raise unknown("attribute", name, dir(self.env.unwrapped), f"{self.name} has none such.")
        return next(layer for layer in layers(self.env) if hasattr(layer, name))


class Copies:
    """Steps one copy after another or, given `step_each`, lets the game overlap them.

    A copy is made as its row is first reset, so evaluation makes no more than it needs.
    """

    def __init__(
        self,
        make_copy: Callable[[int], Copy],
        reader: Reader,
        step_each: StepEach | None = None,
    ) -> None:
        self.make_copy, self.reader, self.step_each = make_copy, reader, step_each
        self.copies, self.count = dict[int, Copy](), len(reader.lengths)
        self.last: list[Any] = [None] * self.count  # each row's last observation and info
        leaves: Any = reader.leaves.values()
        blank = [np.full(x.shape, getattr(x, "start", 0), stored_type(x)) for x in leaves]
        self.parts, self.allow_all = [blank] * self.count, np.ones(reader.spec.actions.size)
        self.masks, self.ended = [self.allow_all] * self.count, np.ones(self.count, bool)
        self.infos: Any = [UNKNOWN] * self.count if reader.spec.keeps_infos else None

    def made(self) -> Self:
        """Make every copy now."""
        self.copies = {row: self.make_copy(row) for row in range(self.count)}
        return self

    def reset(self, which: Rows, seeds: Sequence[int] | None = None) -> Observation:
        self.reader.begin(which)
        self.ended = self.ended & ~which
        for position, row in enumerate(np.flatnonzero(which).tolist()):
            if row not in self.copies:
                self.copies[row] = self.make_copy(row)
            self._read(row, *self.copies[row].reset(None if seeds is None else seeds[position]))
        return self._observation()

    def step(self, actions: Shaped[np.ndarray, "env *action"], which: Rows | None = None) -> Steps:
        reader, sent = self.reader, self.reader.spec.actions.to_each_env(actions)
        rows = range(self.count) if which is None else np.flatnonzero(which).tolist()
        reader.lengths += 1 if which is None else which
        results = self._results(rows, sent)
        rewards, endings, lost = [0.0] * self.count, [(False, False)] * self.count, list[int]()
        for row in rows:
            try:
                result = next(results)
            except UserError:
                raise
            except FAULTS as error:
                doing = f"at step {reader.lengths[row]} of an episode"
                raise user_traceback(error, reader.name, doing) from error
            try:
                observation, reward, terminated, truncated, info = result
                rewards[row], info = float(np.asarray(reward).item()), dict(info)
                endings[row] = bool(terminated), bool(truncated)
            except (TypeError, ValueError) as error:
                raise reader.fault(row, f"step() must return {STEP_RESULT}: {error}.") from error
            self._read(row, observation, info, ended=True in endings[row])
            if LOST_LIFE in info:
                lost.append(row)
        terminated, truncated = np.array(endings).T
        self.ended = self.ended | terminated | truncated
        steps = reader.steps(
            self._observation(), np.array(rewards), terminated, truncated, self._paid(rows)
        )
        if lost:
            steps.discount[lost] = 0
        return steps._replace(valid=which, infos=self.infos and np.array(self.infos, object))

    def given(self, row: int) -> tuple[Any, dict[str, Any]]:
        return deepcopy(self.last[row][0]), self.last[row][1]

    def render(self, row: int) -> np.ndarray:
        return checked_picture(self.copies[row].call("render"), self.reader.name)

    def call(self, name: str, *args: Any, **kwargs: Any) -> list[Any]:
        return [copy.call(name, *args, **kwargs) for copy in self.copies.values()]

    def set_attr(self, name: str, values: Any) -> None:
        for copy, value in zip(self.copies.values(), one_each(values, self.count), strict=True):
            copy.set_attr(name, deepcopy(value))

    def close(self) -> None:
        while self.copies:
            self.copies.popitem()[1].close()

    def _results(self, rows: Sequence[int], sent: Sequence[Any]) -> Iterator[Any]:
        if self.step_each:
            yield from self.step_each([self.copies[x].env for x in rows], [sent[x] for x in rows])
        else:
            for row in rows:
                yield self.copies[row].step(sent[row])

    def _read(self, row: int, observation: Any, info: dict[str, Any], ended: bool = False) -> None:
        reader = self.reader
        self.last[row], self.parts[row] = (observation, info), reader.parts(observation, row)
        if reader.metrics:
            reader.note_metrics(info, row)
        if reader.wants_mask:
            self.masks[row] = self._mask(row, info, ended)
        if self.infos:
            self.infos[row] = pack(info)

    def _mask(self, row: int, info: dict[str, Any], ended: bool) -> np.ndarray:
        if MASK_KEY in info:
            return mask_row(info[MASK_KEY])
        if self.copies[row].has(MASK_METHOD):
            return mask_row(self.copies[row].call(MASK_METHOD))
        if ended:
            return self.allow_all
        raise self.reader.fault(row, f"it gave no action mask.\nIt needs {MASK_SOURCES}.")

    def _observation(self) -> Observation:
        return self.reader.observation(list(zip(*self.parts, strict=True)), self.masks, self.ended)

    def _paid(self, rows: Sequence[int]) -> np.ndarray | None:
        if not self.copies[0].meter:
            return None
        paid = np.zeros(self.count)
        paid[rows] = [meter.read().item() for row in rows if (meter := self.copies[row].meter)]
        return paid


def one_each(values: Any, count: int) -> Sequence[Any]:
    """Read `set_attr`'s values as Gymnasium does: a list or a tuple has one for each row."""
    if not isinstance(values, list | tuple):
        return [values] * count
    if len(values) != count:
        raise UserError(
            f"set_attr got a list of {len(values)} values for {count} environments.\n"
            f"To give each the same list, write [values] * {count}."
        )
    return values
