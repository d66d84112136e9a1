"""A log's episodes as an agent's arrays."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import jax
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from jaxtyping import Bool, Float, Int, Shaped

from rlcli import rl
from rlcli.errors import UserError
from rlcli.rl.offline import Log
from rlcli.spaces.actions import ActionSpec, BoxActions, Listed, ListedActions
from rlcli.spaces.masks import Masked
from rlcli.system.cgroups import free_memory

FEW_VALUES = 20  # of a whole-numbered action that is discrete
ROUNDING = 1e-4  # of an action's range: a file may have kept few digits
HELD_OUT = 10  # one in so many episodes
COPIES = 3  # of the arrays, that reading and training need at most
LEFT_OUT = "text", "timestamps", "empty", "row numbers", "no name"  # roles of unusable columns
UNUSED = "not named"  # the role of one that the user's lists of columns leave out
Place = Callable[[int, int], str]  # from a step and a part of its action to where the log has it


@dataclass(eq=False)
class Dataset:
    """Each array has a slot for each step, and one after each episode for its last observation.

    A step is `played` if it terminated or if its next observation is known, as that of a CSV
    episode's last row is not. `roles` says how each column of a CSV file was taken.
    """

    name: str
    spec: rl.EnvSpec
    observation: Any  # like `spec.parts`, of each step's newest frame
    action: Shaped[np.ndarray, "slot *action"]
    reward: Float[np.ndarray, "slot"] | None
    terminated: Bool[np.ndarray, "slot"]
    played: Bool[np.ndarray, "slot"]
    lengths: Int[np.ndarray, "episode"]
    truncated: Bool[np.ndarray, "episode"]
    roles: Mapping[str, str] = field(default_factory=dict)
    doubts: Sequence[str] = ()

    @cached_property
    def ends(self) -> Int[np.ndarray, "episode"]:
        """The slot after each episode's last step."""
        return np.cumsum(self.lengths + 1) - 1

    @cached_property
    def returns(self) -> Float[np.ndarray, "episode"] | None:
        if self.reward is None:
            return None
        return np.add.reduceat(self.reward, self.ends - self.lengths, dtype=float)

    @cached_property
    def digest(self) -> int:
        """A checksum of what is learned, which does not depend on how the file was saved."""
        total = zlib.crc32(repr(self.spec.action_space).encode())
        for array in jax.tree.leaves((self.observation, self.action, self.reward, self.terminated)):
            total = zlib.crc32(np.ascontiguousarray(array).data, total)
        return zlib.crc32(self.lengths.astype(np.int64).data, total)

    def columns(self, role: str) -> list[str]:
        return [name for name, its in self.roles.items() if its == role]

    def notices(self) -> list[str]:
        unused = [f"{name} ({role})" for name, role in self.roles.items() if role in LEFT_OUT]
        return [f"Left out of {self.name}: {', '.join(unused)}."] * bool(unused) + [*self.doubts]

    def summary(self) -> dict[str, Any]:
        mean = None if self.returns is None else float(self.returns.mean())
        counts = {"episodes": len(self.lengths), "steps": int(self.lengths.sum())}
        return {"name": self.name, **counts, "mean_return": mean}

    def log(self, spec: rl.EnvSpec, *, transitions: bool, maximises: bool = False) -> Log:
        """Return all of it, for an agent that needs whole `transitions` or only the actions.

        A log has a game's masks only if they are observed. Without them, an agent that
        `maximises` over the next actions gets the one that is known to be legal: the logged one.
        """
        if transitions and self.reward is None:
            raise UserError(f"{self.name} has no column reward.\nOnly `bc` learns without one.")
        usable = self.played.copy()
        usable[self.ends - 1] |= not transitions
        if not usable.any():
            raise UserError(
                f"No step of {self.name} is known to terminate or has a next one.\n"
                "Add a column terminated, or give each episode's steps in a row."
            )
        frames = jax.tree.map(lambda x: x[None], self.observation)
        if spec.masked:
            allowed: Any = np.ones((len(usable), spec.actions.size), bool)
            if spec.observes_mask:
                allowed = spec.observed_mask(self.observation) != 0
            elif maximises:
                taken = np.asarray(jax.vmap(cast(Any, spec.actions).positions)(self.action))
                allowed = ~allowed
                np.put_along_axis(allowed, taken.reshape(len(taken), -1), True, axis=1)
            allowed |= ~allowed.any(axis=1, keepdims=True)
            frames = Masked(frames, ~allowed[None])
        reward = np.zeros(len(usable), np.float32) if self.reward is None else self.reward
        arrays: Any = (x[None] for x in (self.action, reward, self.terminated, self.played))
        steps = rl.Replay(frames, *arrays, newest=None, priorities=None)  # type: ignore[arg-type, misc]
        return Log(steps, np.flatnonzero(usable).astype(np.int32))  # type: ignore[arg-type]

    def is_held_out(self, rows: Int[np.ndarray, "rows"]) -> Bool[np.ndarray, "rows"]:
        """Return the rows of a tenth of the episodes or, of fewer than ten, the last tenth."""
        if len(self.lengths) < HELD_OUT:
            return np.arange(len(rows)) >= len(rows) - len(rows) // HELD_OUT
        is_held = np.random.default_rng(0).permutation(len(self.lengths)) % HELD_OUT == 0
        return np.repeat(is_held, self.lengths + 1)[rows]


def check_room(name: str, size: float) -> None:
    """Refuse a log whose arrays would have so many bytes, unless they fit."""
    if (needed := COPIES * size) > (free := free_memory()):
        raise UserError(
            f"{name} needs about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is "
            "free.\nKeep fewer of its episodes, or of its columns."
        )


def action_space_of(values: Float[np.ndarray, "step part"]) -> Space[Any]:
    """Return the space that logged actions span. Whole numbers with few values are discrete."""
    low, high = values.min(axis=0), values.max(axis=0)
    if (values == values.round()).all() and abs(values).max() < 2**24:
        if len(low) > 1 and (high - low < FEW_VALUES).all():
            return MultiDiscrete((high - low + 1).astype(int), start=low.astype(int))
        if len(low) == 1 and len(known := np.unique(values).astype(int)) <= FEW_VALUES:
            has_gaps = len(known) <= known[-1] - known[0]
            return Listed(known.tolist()) if has_gaps else Discrete(len(known), start=known[0])
    return Box(low, high)


def agent_actions(values: Float[np.ndarray, "step part"], actions: ActionSpec, place: Place) -> Any:
    """Return logged actions in an agent's form. Raise `UserError` for one outside the space."""
    if isinstance(actions, BoxActions):
        taken = actions.from_env(values.reshape(-1, *actions.space.shape))
        is_outside, taken = ~(abs(taken) <= 1 + 2 * ROUNDING), np.clip(taken, -1, 1)
    elif isinstance(actions, ListedActions):
        taken, is_outside = (
            np.searchsorted(actions.values, values),
            ~np.isin(values, actions.values),
        )
    else:
        taken = values - np.asarray(actions.start, values.dtype)
        is_outside = (taken != taken.round()) | (taken < 0) | (taken >= np.array(actions.choices))
    for step, part in np.argwhere(is_outside)[:1].tolist():
        raise UserError(
            f"In {place(step, part)}: {values[step, part]:g} is outside the game's actions, "
            f"{actions.space}.\nGive the actions as the game takes them."
        )
    like = jax.eval_shape(actions.zeros)
    return taken.astype(like.dtype, copy=False).reshape(-1, *like.shape)


def with_end_slots(steps: np.ndarray, lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return an array of steps with a slot of zeros after each episode."""
    return np.insert(steps, np.cumsum(lengths), 0, axis=0)
