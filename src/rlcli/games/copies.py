"""A batch that is made of copies of one Gymnasium environment."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, Self

import numpy as np
from jaxtyping import Shaped

from rlcli.errors import UserError, unknown
from rlcli.games import attributes
from rlcli.games.attributes import Changes
from rlcli.games.batch import FILLER, LOST_LIFE, MOVE, Env, Rows, Steps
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
from rlcli.plugins.tracebacks import FAULTS, user_traceback
from rlcli.spaces.masks import mask_row
from rlcli.spaces.players import Move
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
        try:
            return (partial(self.own.call, function) if self.own else function)(*args, **kwargs)
        except UserError:
            raise
        except FAULTS as error:
            raise user_traceback(error, self.name, doing) from error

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

    def watching(self, call: Callable[[], Any]) -> tuple[Any, Changes]:
        before, answer = attributes.attributes(self.env), call()
        return answer, attributes.changes(before, attributes.attributes(self.env))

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
        self.seen: list[Any] = [None] * self.count  # each row's last observation, as it was given
        self.infos: list[Any] = [{}] * self.count
        self.parts, self.allow_all = (
            [reader.blank()] * self.count,
            np.ones(reader.spec.actions.size),
        )
        self.masks, self.ended = [self.allow_all] * self.count, np.ones(self.count, bool)
        self.packed = np.full(self.count, UNKNOWN, object) if reader.spec.keeps_infos else None
        self.reads_info = bool(reader.metrics or reader.spec.masked or reader.spec.keeps_infos)

    def made(self) -> Self:
        """Make every copy now."""
        self.copies = {row: self.make_copy(row) for row in range(self.count)}
        return self

    def reset(self, which: Rows, seeds: Sequence[int] | None = None) -> Observation:
        for position, row in enumerate(which.nonzero()[0].tolist()):
            if row not in self.copies:
                self.copies[row] = self.make_copy(row)
            self.reader.begin(row)
            self.ended[row], seed = False, None if seeds is None else seeds[position]
            self.seen[row], self.infos[row] = self.copies[row].reset(seed)
            self.parts[row] = self.reader.parts(self.seen[row], row)
            self._read_info(row)
        return self._observation()

    def step(self, actions: Shaped[np.ndarray, "env *action"], which: Rows | None = None) -> Steps:
        reader, sent = self.reader, self.reader.spec.actions.to_each_env(actions)
        rows = range(self.count) if which is None else which.nonzero()[0].tolist()
        reader.lengths += 1 if which is None else which
        copies, seen, parts, infos = self.copies, self.seen, self.parts, self.infos
        outcomes: list[Any] = [(0.0, False, False, False)] * self.count
        ready = self.step_each and iter(
            self.step_each([copies[row].env for row in rows], [sent[row] for row in rows])
        )
        for row in rows:
            try:
                result = next(ready) if ready else copies[row].step(sent[row])
            except UserError:
                raise
            except FAULTS as error:
                doing = f"at step {reader.lengths[row]} of an episode"
                raise user_traceback(error, reader.name, doing) from error
            try:
                seen[row], reward, terminated, truncated, infos[row] = result
                reward = reward if isinstance(reward, float) else float(np.asarray(reward).item())
                outcomes[row] = reward, bool(terminated), bool(truncated), LOST_LIFE in infos[row]
            except (TypeError, ValueError) as error:
                raise reader.fault(row, f"step() must return {STEP_RESULT}: {error}.") from error
            parts[row] = reader.parts(seen[row], row)
            if self.reads_info:
                self.ended[row] = True in outcomes[row][1:3]
                self._read_info(row)
        rewards, terminated, truncated, lost_life = zip(*outcomes, strict=True)
        flags, paid = np.array([terminated, truncated]), self._paid(rows)
        steps = reader.steps(self._observation(), np.array(rewards), *flags, paid=paid, valid=which)
        if True in lost_life:
            steps.discount[np.array(lost_life)] = 0
        if reader.spec.players:
            return self._with_moves(steps, len(reader.spec.players))
        return steps if self.packed is None else steps._replace(infos=self.packed.copy())

    def given(self, row: int) -> tuple[Any, dict[str, Any]]:
        return deepcopy(self.seen[row]), self.infos[row]

    def render(self, row: int) -> np.ndarray:
        return checked_picture(self.copies[row].call("render"), self.reader.name)

    def call(self, name: str, *args: Any, **kwargs: Any) -> list[tuple[Any, Changes]]:
        """Return what each call returns, with what it changed."""
        return [x.watching(partial(x.call, name, *args, **kwargs)) for x in self.copies.values()]

    def patch(self, changes: Sequence[Any]) -> None:
        for copy, each in zip(self.copies.values(), changes, strict=True):
            attributes.apply(copy.env, each)

    def set_attr(self, name: str, values: Any) -> None:
        for copy, value in zip(self.copies.values(), one_each(values, self.count), strict=True):
            copy.set_attr(name, deepcopy(value))

    def close(self) -> None:
        while self.copies:
            self.copies.popitem()[1].close()

    def _with_moves(self, steps: Steps, players: int) -> Steps:
        nothing = np.zeros(players), np.zeros(players, bool)
        reward, terminated = zip(*(info.get(MOVE, nothing) for info in self.infos), strict=True)
        over = steps.terminated | steps.truncated
        moves = Move(np.array(reward, np.float32), np.array(terminated), over)  # type: ignore[arg-type]
        valid = ~np.array([info.get(FILLER, False) for info in self.infos])
        return steps._replace(
            moves=moves, valid=valid if steps.valid is None else valid & steps.valid
        )

    def _read_info(self, row: int) -> None:
        info = self.infos[row]
        self.reader.note_metrics(info, row)
        if self.reader.wants_mask:
            self.masks[row] = self._mask(row, info, self.ended[row])
        if self.packed is not None:
            self.packed[row] = pack(dict(info))

    def _mask(self, row: int, info: dict[str, Any], ended: bool) -> np.ndarray:
        if MASK_KEY in info:
            return mask_row(info[MASK_KEY])
        if self.copies[row].has(MASK_METHOD):
            return mask_row(self.copies[row].call(MASK_METHOD))
        if ended or not self.reader.lengths[row]:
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
