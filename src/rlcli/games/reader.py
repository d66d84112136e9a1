"""Checks what a game's environments give, and turns it into an agent's arrays.

Each check is made once for the whole batch. Only a fault is traced back to its row.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any

import jax
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from rlcli.errors import UserError
from rlcli.games.batch import Rows, Steps
from rlcli.settings.columns import column_of
from rlcli.spaces.masks import checked_masks
from rlcli.spaces.observations import LEAVES, as_array, inner_spaces, misfit, part_name, stored_type
from rlcli.spaces.players import PLAYER
from rlcli.spaces.spec import EnvSpec, Observation

MASK_KEY, MASK_METHOD = "action_mask", "action_masks"
MASK_SOURCES = (
    f'info["{MASK_KEY}"], a method {MASK_METHOD}(), or a part "{MASK_KEY}" of the observation'
)
SHAPED_RETURN = "shaped_return"
STEP_RESULT = "(observation, reward, terminated, truncated, info)"
LARGEST = float(np.finfo(np.float32).max)
ABSENT: Any = object()


class Reader:
    """Reads `count` environments of the game called `name`.

    `constants` are the parts of an observation that no network takes, by their paths of keys: they
    are left out, and so must never change. `metric_keys` are the keys of `info` to log.
    """

    def __init__(
        self,
        name: str,
        spec: EnvSpec,
        count: int,
        metric_keys: Sequence[str],
        constants: Mapping[tuple[Any, ...], Any],
    ) -> None:
        self.name, self.spec, self.constants = name, spec, constants
        spaces = inner_spaces(spec.observation_space)
        self.leaves = {path: space for path, space in spaces if isinstance(space, LEAVES)}
        self.structure: Any = jax.tree.structure(spec.parts)
        self.wants_mask = spec.masked and not spec.observes_mask
        self.lengths = np.zeros(count, int)
        self.metrics = {key: np.full(count, np.nan) for key in metric_keys}
        self.shaped_return = np.zeros(count)
        self.at_turn: dict[int | None, str] = {}  # each row's player, of several

    def blank(self) -> list[np.ndarray]:
        """Return the `parts` of a row that has yet to be reset."""
        leaves: Any = self.leaves.values()
        return [np.full(x.shape, getattr(x, "start", 0), stored_type(x)) for x in leaves]

    def begin(self, which: Rows | int) -> None:
        """Note that new episodes begin."""
        self.lengths[which] = self.shaped_return[which] = 0
        for values in self.metrics.values():
            values[which] = np.nan

    def parts(self, observation: Any, row: int | None = None) -> list[np.ndarray]:
        """Copy the arrays of one `row`'s observation, or of a batch: a game may write over them."""
        try:
            if () in self.leaves:
                return [np.array(observation)]
            if self.spec.players:
                self.at_turn[row] = f", for {self.spec.players.names[observation[PLAYER]]}"
            for path, first in self.constants.items():
                given = reduce(getitem, path, observation)
                for value in given if row is None else [given]:
                    if not data_equivalence(value, first, exact=True):
                        raise self.fault(row, _changed(part_name(path), first, value))
            return [np.array(reduce(getitem, path, observation)) for path in self.leaves]
        except UserError:
            raise
        except (LookupError, TypeError, ValueError) as error:
            raise self.fault(row, misfit(self.spec.observation_space, error)) from error

    def observation(self, columns: Sequence[Any], masks: Any, ended: Rows) -> Observation:
        """Return a batch. Each of the `columns` is one part of it, with an array for each row."""
        leaves = list(map(self._column, self.leaves.values(), columns))
        batch = self.structure.unflatten(
            leaves if self.spec.frames else [each[:, None] for each in leaves]
        )
        if not self.spec.masked:
            return batch
        try:
            masks = self.spec.observed_mask(batch) if self.spec.observes_mask else masks
            return self.spec.with_mask(
                batch, checked_masks(masks, self.spec.actions.choices, ended)
            )
        except UserError as error:
            raise UserError(
                f"{self.name} went wrong: {error}\n--no-action-masks leaves its mask unread."
            ) from error

    def note_metrics(self, info: Mapping[str, Any], row: int) -> None:
        """Take up the metrics that one row's `info` holds."""
        for key, values in self.metrics.items():
            if (given := look_up(info, key)) is not ABSENT:
                try:
                    values[row] = np.asarray(given, float).item()
                except (TypeError, ValueError) as error:
                    keys = [f"{key}.{x}" for x in given] if isinstance(given, Mapping) else []
                    remedy = f"\nName one of {', '.join(keys)}." if keys else ""
                    what = f"the metric {key} is {given!r}, not a number.{remedy}"
                    raise self.fault(row, what) from error

    def steps(
        self,
        observation: Observation,
        reward: Any,
        terminated: Rows,
        truncated: Rows,
        *,
        paid: Any,
        valid: Rows | None,
    ) -> Steps:
        """Return a step of the batch. `paid` is None unless wrappers may have shaped `reward`."""
        for each in (reward,) if paid is None else (reward, paid):
            if not np.vdot(each, each) < LARGEST**2:
                row = int(abs(each).argmax())
                raise self.fault(row, f"its reward is {each[row]}, which is not finite in 32 bits.")
        metrics = {column_of(key): values.copy() for key, values in self.metrics.items()}
        if paid is not None:
            self.shaped_return += reward
            metrics[SHAPED_RETURN] = self.shaped_return.copy()
        discount = (~terminated).astype(np.float32)
        return Steps(observation, reward, terminated, truncated, discount, metrics, valid, paid)

    def fault(self, row: int | None, what: object) -> UserError:
        """Return the error for a `row`, or for the whole batch."""
        if row is None:
            return UserError(f"{self.name} went wrong: {what}")
        when = f"step {self.lengths[row]}" if self.lengths[row] else "the start"
        return UserError(
            f"{self.name} went wrong at {when} of an episode{self.at_turn.get(row, '')}: {what}"
        )

    def _column(self, leaf: Any, column: Any) -> np.ndarray:
        try:
            return as_array(leaf, column, batched=True)
        except UserError as error:
            for row, value in enumerate(column):
                try:
                    as_array(leaf, value)
                except UserError as cause:
                    raise self.fault(row, cause) from cause
            raise self.fault(None, error) from error


def checked_picture(given: Any, game: str) -> np.ndarray:
    """Return what `render` gave as bytes. Raise `UserError` for a mistake, which it names."""
    if given is None:
        raise UserError(
            f"{game}'s render() gave None.\nIt must return a picture when render_mode is "
            '"rgb_array": see that __init__ keeps its argument as self.render_mode.'
        )
    try:
        picture = np.asarray(given)
    except ValueError:
        picture = np.array(None)
    if picture.dtype.kind not in "uifb":
        fault = f"a {type(given).__name__}, which is no array of numbers"
    elif picture.shape[2:] != (3,) or not picture.size:
        fault = f"an array of shape {picture.shape}"
    elif not (picture.min() >= 0 and picture.max() < 256):
        fault = f"values from {picture.min():g} to {picture.max():g}"
    elif picture.dtype.kind in "fb" and 0 < picture.max() <= 1:
        fault = "values from 0 to 1, which would be black"
    else:
        return picture.astype(np.uint8)
    raise UserError(
        f"{game}'s render() gave {fault}.\n"
        "It must be an array of [height, width, 3], with values from 0 to 255."
    )


def _changed(part: str, first: Any, value: Any) -> str:
    return (
        f"{part} changed from {first!r:.60} to {value!r:.60}, and no network can take it.\n"
        "Give it as numbers, in the game or in a --wrapper. If it does not matter, drop it with "
        "gymnasium.wrappers:FilterObservation."
    )


def look_up(info: Any, key: str) -> Any:
    """Return the value of a key, where `rewards.collision` also reaches into a table."""
    if not isinstance(info, Mapping):
        return ABSENT
    first, dot, rest = key.partition(".")
    return look_up(info.get(first), rest) if dot and key not in info else info.get(key, ABSENT)
