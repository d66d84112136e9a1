"""A `gymnasium.vector.VectorEnv` as a game, in any of the three autoreset modes."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Tuple
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import batch_space, iterate
from jaxtyping import Shaped

from rlcli.games import attributes
from rlcli.games.action_log import ActionLog
from rlcli.games.adapters.gym import GymGame
from rlcli.games.attributes import Changes
from rlcli.games.batch import Rows, Steps
from rlcli.games.copies import Copy, one_each
from rlcli.games.reader import (
    ABSENT,
    MASK_KEY,
    MASK_METHOD,
    MASK_SOURCES,
    STEP_RESULT,
    Reader,
    checked_picture,
    look_up,
)
from rlcli.spaces.masks import mask_row
from rlcli.spaces.spec import Observation

DECLARE_MODE = 'Set metadata["autoreset_mode"] to the AutoresetMode that it follows.'


class VectorGame(GymGame):
    """A game that is a batch already. Evaluation plays a batch of the size that training has, or
    one row if it is only Gymnasium's batch of single environments.
    """

    resets_itself = True

    def make_env(self, render_mode: str | None = None, count: int = 1) -> Any:
        return self._make(render_mode, count)

    def make_envs(self, count: int, workers: int, busy_cores: int = 0) -> ActionLog:
        return ActionLog(self.make_test_envs(count, np.random.randint(2**31)), count, period=None)

    def make_test_envs(self, count: int, seed: int, render_mode: str | None = None) -> "VectorEnvs":
        copy = self.copy(partial(self.make_env, render_mode, count), seed)
        return VectorEnvs(copy, self.reader(count))

    def test_rows(self, training_envs: int) -> int:
        return 1 if self.is_of_copies else training_envs

    def describe(self) -> None:
        """Try a batch of two, in which a missing axis shows."""
        with closing(self.copy(partial(self.make_env, count=2), seed=0)) as copy:
            self.observation_space = copy.env.single_observation_space
            self.action_space = copy.env.single_action_space
            envs = VectorEnvs(copy, self.reader(2))
            envs.reset(np.ones(2, bool), [0, 0])
            self.is_of_copies = envs.passes_on
            self.has_fillers = envs.mode == AutoresetMode.NEXT_STEP
            offers_mask = envs.given_masks(envs.info) is not None
            self._describe(copy, envs.given(0)[0], offers_mask=offers_mask)


class VectorEnvs:
    """Keeps the two observations of an ending apart: `step` gives the last, and `reset` the next.

    A seed starts the whole batch afresh. In next-step mode `reset` changes nothing, and the step
    after it is a filler, which is not valid.
    """

    def __init__(self, copy: Copy, reader: Reader) -> None:
        self.copy, self.reader, self.count = copy, reader, len(reader.lengths)
        self.copies = {0: copy}
        self.space = batch_space(reader.spec.observation_space, self.count)
        inner = copy.env.unwrapped
        declared = copy.env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        try:
            self.mode = AutoresetMode(getattr(inner, "autoreset_mode", declared))
        except ValueError as error:
            raise reader.fault(None, f"{error}.\n{DECLARE_MODE}") from error
        # Gymnasium's own pass `call` and `set_attr` on to their environments.
        self.passes_on = isinstance(inner, SyncVectorEnv | AsyncVectorEnv)
        self.finals: dict[int, Any] = {}  # the last observations of the episodes that just ended

    def reset(self, which: Rows, seeds: Sequence[int] | None = None) -> Observation:
        self.finals = {}
        if seeds is not None:
            self.ended = np.zeros(self.count, bool)
            self._begin(~self.ended, *self.copy.reset(seeds[0]))
        elif self.mode == AutoresetMode.DISABLED:
            before = self.parts
            self._begin(which, *self.copy.reset(None, {"reset_mask": which.copy()}))
            if any((old != new)[~which].any() for old, new in zip(before, self.parts, strict=True)):
                what = 'reset() changed rows outside options["reset_mask"].'
                raise self.reader.fault(None, what)
        elif self.mode == AutoresetMode.SAME_STEP:
            self.reader.begin(which)
            self.ended = self.ended & ~which
        return self.reader.observation(self.parts, self.masks, self.ended)

    def step(self, actions: Shaped[np.ndarray, "env *action"], which: Rows | None = None) -> Steps:
        reader, copy, filler = self.reader, self.copy, self.ended
        result = copy.run("in step()", copy.env.step, reader.spec.actions.to_env(actions))
        try:
            observation, *outcome, info = result
            types = {"reward": float, "terminated": bool, "truncated": bool}
            reward, terminated, truncated = map(self._column, outcome, types, types.values())
            info, self.ended = dict(info), terminated | truncated
        except (TypeError, ValueError) as error:
            raise reader.fault(None, f"step() must return {STEP_RESULT}: {error}.") from error
        paid = copy.meter.read() + np.zeros(self.count) if copy.meter else None
        if self.mode == AutoresetMode.NEXT_STEP:
            self._check_fillers(filler, reward if paid is None else paid, info)
            reader.begin(filler)
            reward[filler] = 0
        reader.lengths += ~filler
        self._read(np.ones(self.count, bool), observation, info, "step")
        parts, masks = self.parts, self.masks
        if self.mode == AutoresetMode.SAME_STEP and self.ended.any():
            parts, masks = self._final_parts(info), self._final_masks(info)
        self._note_metrics(info, ~self.ended if "final_info" in info else None)
        self._note_metrics(info.get("final_info"), self.ended)
        seen = reader.observation(parts, masks, self.ended)
        valid = ~filler if self.mode == AutoresetMode.NEXT_STEP else None
        return reader.steps(seen, reward, terminated, truncated, paid=paid, valid=valid)

    def given(self, row: int) -> tuple[Any, dict[str, Any]]:
        return deepcopy(self.finals[row] if row in self.finals else self.row_of(self.last, row)), {}

    def render(self, row: int) -> np.ndarray:
        pictures = self.copy.call("render")
        has_rows = isinstance(pictures, tuple | list) or np.ndim(pictures) == 4
        return checked_picture(pictures[row] if has_rows else pictures, self.copy.name)

    def call(self, name: str, *args: Any, **kwargs: Any) -> list[tuple[Any, Changes]]:
        """Return what each row's call returns. The first has what it changed in the batch."""
        is_passed_on = self.passes_on and not self.copy.has(name)
        call = partial(self.copy.call, *["call"] * is_passed_on, name, *args, **kwargs)
        answer, changes = self.copy.watching(call)
        if is_passed_on and isinstance(self.copy.env.unwrapped, AsyncVectorEnv):
            changes = None  # they are in other processes
        answers = answer if is_passed_on else [answer] * self.count
        return [(each, [] if row else changes) for row, each in enumerate(answers)]

    def patch(self, changes: Sequence[Any]) -> None:
        attributes.apply(self.copy.env, changes[0])

    def set_attr(self, name: str, values: Any) -> None:
        if self.passes_on and not self.copy.has(name):
            self.copy.call("get_attr", name)  # Gymnasium would make a mistyped one
            self.copy.call("set_attr", name, one_each(values, self.count))
        else:
            self.copy.set_attr(name, values)

    def close(self) -> None:
        self.copy.close()

    def row_of(self, batch: Any, row: int) -> Any:
        return list(iterate(self.space, batch))[row]

    def given_masks(self, info: Mapping[str, Any]) -> Any:
        """Return the masks that the batch gives now, or None if it gives none."""
        inner = self.copy.env.unwrapped
        if MASK_KEY in info:
            return info[MASK_KEY]
        if self.copy.has(MASK_METHOD):
            return self.copy.call(MASK_METHOD)
        if isinstance(inner, SyncVectorEnv) and inner.envs[0].has_wrapper_attr(MASK_METHOD):
            return self.copy.call("call", MASK_METHOD)
        return None

    def _begin(self, which: Rows, observation: Any, info: dict[str, Any]) -> None:
        self.reader.begin(which)
        self.ended = self.ended & ~which
        self._read(which, observation, info, "reset")
        self._note_metrics(info, which)

    def _read(self, which: Rows, observation: Any, info: dict[str, Any], method: str) -> None:
        self.last, self.info, self.parts = observation, info, self.reader.parts(observation)
        for part in self.parts:
            if part.shape[:1] != (self.count,):
                what = f"{method}() gave observations of shape {part.shape} for {self.count} rows."
                raise self.reader.fault(None, what)
        if not self.reader.wants_mask:
            self.masks: Any = None
        elif (given := self.given_masks(info)) is not None and len(given) == self.count:
            masks = enumerate(given)
            self.masks = [mask_row(x) if which[row] else self.masks[row] for row, x in masks]
        elif not self.ended.all():
            what = f"{method}() gave no action mask for each row.\nIt needs {MASK_SOURCES}."
            raise self.reader.fault(None, what)

    def _column(self, given: Any, name: str, dtype: type) -> np.ndarray:
        column: np.ndarray = np.array(given, dtype)
        if column.shape not in ((self.count,), (self.count, 1)):
            raise ValueError(f"{name} has the shape {column.shape}, and not ({self.count},)")
        return column.ravel()

    def _check_fillers(self, filler: Rows, reward: np.ndarray, info: Mapping[str, Any]) -> None:
        """A batch that names no mode is in this one. If it is not, real steps would be lost."""
        if "final_obs" in info or (filler & (self.ended | (reward != 0))).any():
            what = "it is in next-step autoreset mode, but step() does not follow that"
            raise self.reader.fault(None, f"{what}.\n{DECLARE_MODE}")

    def _final_parts(self, info: Mapping[str, Any]) -> list[Any]:
        """Return the observations with each ended episode's last, given by row or as a batch."""
        if (final := info.get("final_obs")) is None:
            what = 'step() ended an episode, and gave no info["final_obs"] in same-step mode.'
            raise self.reader.fault(None, what)
        is_batch = isinstance(final, Mapping) or (
            isinstance(self.space, Tuple) and isinstance(final, tuple)
        )
        rows = list(iterate(self.space, final)) if is_batch else final
        if len(rows) != self.count:
            raise self.reader.fault(
                None, 'step() must give info["final_obs"] a place for each row.'
            )
        columns = list(map(list, self.parts))
        for row in np.flatnonzero(self.ended).tolist():
            self.finals[row] = rows[row]
            for column, part in zip(columns, self.reader.parts(rows[row], row), strict=True):
                column[row] = part
        return columns

    def _final_masks(self, info: Mapping[str, Any]) -> Any:
        if self.masks is None:
            return None
        final = look_up(info, f"final_info.{MASK_KEY}")
        return [
            mask if not ended else np.ones_like(mask) if final is ABSENT else mask_row(final[row])
            for row, (mask, ended) in enumerate(zip(self.masks, self.ended, strict=True))
        ]

    def _note_metrics(self, info: Any, which: Rows | None) -> None:
        """Take up the metrics of these rows. Gymnasium's `_key` says which rows have a `key`."""
        for key, values in self.reader.metrics.items():
            if (given := look_up(info, key)) is ABSENT:
                continue
            table, dot, last = key.rpartition(".")
            has = look_up(info, f"{table}{dot}_{last}")
            has = (True if has is ABSENT else has) & (True if which is None else which)
            try:
                np.copyto(values, self._column(given, key, float), where=has)
            except (TypeError, ValueError) as error:
                what = f"the metric {key} is not a number for each row: {error}."
                raise self.reader.fault(None, what) from error
