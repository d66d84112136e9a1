"""The players of a game for several, and the one pair of spaces in which an agent sees them all.

Such a game is played a turn at a time. Each observation is that of the player at turn, and says
who that is. Players who move at once take their turns before the game moves on.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from jaxtyping import Array, Bool, Float

from rlcli.errors import UserError, unknown
from rlcli.spaces.actions import ActionSpec, action_spec
from rlcli.spaces.masks import mask_row

PLAYER, STATE = "player", "state"  # parts of an observation; only a central critic sees the second
MASK_PART = "action_mask"


class Move(NamedTuple):
    """What a turn did to each player. `over` says that the episode ends with it."""

    reward: Float[Array, "*batch player"]
    terminated: Bool[Array, "*batch player"]
    over: Bool[Array, "*batch"]


class Relations(NamedTuple):
    """Each player's side, counted from 0, and whether a good policy may have to be random."""

    sides: tuple[int, ...] = ()
    hides_information: bool = False


@dataclass(eq=False)
class Players:
    """Each player's name and spaces. `state_space` is that of the whole game's `state()`."""

    names: Sequence[str]
    observation_spaces: Sequence[Space[Any]]
    action_spaces: Sequence[Space[Any]]
    state_space: Space[Any] | None = None
    have_masks: bool = False
    move_at_once: bool = False
    keys: Sequence[Any] = ()  # as the game itself calls them, if that need not be text

    def __len__(self) -> int:
        return len(self.names)

    def index(self, player: Any) -> int:
        """Return the number of a player, who is given by name or by that number."""
        if player is None:
            raise UserError(
                "This policy plays a game for several, and must know for whom.\n"
                f"Name one of {', '.join(self.names)} as the player."
            )
        known = {str(n): n for n in range(len(self))} | {x: n for n, x in enumerate(self.names)}
        if str(player) not in known:
            raise unknown("player", str(player), self.names)
        return known[str(player)]

    @cached_property
    def policies(self) -> tuple[int, ...]:
        """Each player's policy, counted from 0. Those with the same spaces share one."""
        spaces = list(zip(self.observation_spaces, self.action_spaces, strict=True))
        firsts = list(map(spaces.index, spaces))
        return tuple(map(sorted(set(firsts)).index, firsts))

    @cached_property
    def return_names(self) -> tuple[str, ...]:
        """The metrics that hold each player's return."""
        return tuple(f"player_{number}_return" for number in range(len(self)))

    @cached_property
    def actions(self) -> list[ActionSpec]:
        return list(map(action_spec, self.action_spaces))

    @cached_property
    def observation_space(self) -> Dict:
        """It has a part for each policy's observations. Those of the others are blank."""
        parts = {self.part_of(n): space for n, space in enumerate(self.observation_spaces)}
        state = {} if self.state_space is None else {STATE: self.state_space}
        return Dict(parts | state | {PLAYER: Discrete(len(self))})

    @cached_property
    def action_space(self) -> Space[Any]:
        """The players' own or, if theirs differ, one that is as large as the largest."""
        if self._act_alike:
            return self.action_spaces[0]
        size = max(actions.size for actions in self.actions)
        if all(isinstance(space, Discrete) for space in self.action_spaces):
            return Discrete(size)
        if all(actions.continuous for actions in self.actions):
            return Box(-1, 1, (size,))
        each = (
            f"{name} {space}" for name, space in zip(self.names, self.action_spaces, strict=True)
        )
        raise UserError(
            f"The players' actions are of different kinds: {', '.join(each)}.\n"
            "Where they differ, all must be Discrete, or all a bounded Box."
        )

    @cached_property
    def joined_actions(self) -> ActionSpec:
        return action_spec(self.action_space)

    def part_of(self, player: int) -> str:
        """Return the part of a joined observation that holds this player's own."""
        return f"observation_{self.policies[player]}" if any(self.policies) else "observation"

    def joined(self, player: int, observation: Any, state: Any = None) -> dict[str, Any]:
        """Return a player's own observation as one of `observation_space`."""
        own = {self.part_of(player): observation, PLAYER: player}
        return self._blank | own | ({} if state is None else {STATE: state})

    def split(self, joined: Any) -> tuple[int, Any]:
        """Return the player of a joined observation, and that player's own."""
        return (player := int(joined[PLAYER])), joined[self.part_of(player)]

    def observes_mask(self, player: int) -> bool:
        space = self.observation_spaces[player]
        return isinstance(space, Dict) and MASK_PART in space.spaces

    def joined_mask(self, player: int, observation: Any, mask: Any = None) -> np.ndarray:
        """Return a player's mask for `action_space`: the given one, or else the observation's."""
        size = self.actions[player].size
        if mask is None:
            mask = observation[MASK_PART] if self.observes_mask(player) else np.ones(size)
        if len(row := mask_row(mask)) != size:
            raise UserError(
                f"The action mask of {self.names[player]} must be {size} flags, not {mask!r}."
            )
        return row if self._act_alike else np.pad(row, (0, self.joined_actions.size - size))

    def own_action(self, player: int, action: Any) -> Any:
        """Return what the game is sent for an action of `action_space`."""
        if self._act_alike:
            return action
        own, xp = self.actions[player], jnp if isinstance(action, jax.Array) else np
        return own.to_env(
            action[: own.size] if own.continuous else xp.minimum(action, own.size - 1)
        )

    @cached_property
    def _act_alike(self) -> bool:
        return all(space == self.action_spaces[0] for space in self.action_spaces)

    @cached_property
    def _blank(self) -> dict[str, Any]:
        return _blank(self.observation_space)


def player_of(observation: Any) -> Any:
    """Return who is at turn in each of a batch of observations, as an agent takes them."""
    return getattr(observation, "observation", observation)[PLAYER][..., -1]


def _blank(space: Space[Any]) -> Any:
    match space:
        case Dict():
            return {key: _blank(part) for key, part in space.items()}
        case Tuple():
            return tuple(map(_blank, space))
        case Discrete() | MultiDiscrete():
            return space.start
    return np.zeros(space.shape or (), space.dtype)
