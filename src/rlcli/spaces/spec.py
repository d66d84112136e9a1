"""All that an agent knows of a game: the shapes of what it sees, and of what it does."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space

from rlcli.settings.network import Images
from rlcli.spaces.actions import action_spec
from rlcli.spaces.goals import Goals
from rlcli.spaces.masks import Masked
from rlcli.spaces.observations import ObservationPart, as_arrays, map_parts
from rlcli.spaces.players import MASK_PART, Players

Observation = Any  # a pytree like `EnvSpec.parts`, of arrays [*batch, stack, *frame]


class EnvSpec:
    """A game's spaces, as an agent takes them.

    `parts` is one `ObservationPart`, or nested dicts of them. Each array of an observation is a
    stack of `stack` frames, oldest first, and an episode's first frame fills it. `frames` is the
    length of that axis in the game's own observations, or 0 if they lack it. In a run with
    `--hindsight`, `goals` gives the reward for any goal. In one with action masks the spec is
    `masked`, and an observation comes with its mask, which `rl.mask_of` reads. In a game for
    several `players`, the spaces are those that they have joined.
    """

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        frames: int = 0,
        *,
        images: Images = "all",
        masked: bool = False,
        players: Players | None = None,
    ) -> None:
        self.players = players
        self.observation_space, self.action_space = observation_space, action_space
        self.frames, self.stack, self.images, self.masked = frames, frames or 1, images, masked
        describe = partial(ObservationPart.of, stacked=frames > 0, images=images)
        self.parts = map_parts(describe, observation_space)
        self.actions = action_spec(action_space)
        self.goals: Goals | None = None
        self.keeps_infos = False  # whether hindsight replay needs each step's
        masks = jax.tree.leaves(self.parts.get(MASK_PART)) if isinstance(self.parts, dict) else []
        # A mask may have the shape of a board. If it has too many flags, it may be a stack.
        whole, last = [math.prod(x.shape) for x in masks], [x.shape[-1] for x in masks if x.shape]
        self.mask_sizes = next(
            (x for x in (whole, last) if sum(x) == sum(self.actions.choices)), []
        )
        self.observes_mask = bool(self.mask_sizes)

    def __str__(self) -> str:
        return f"observations of {self.observation_space} and actions of {self.action_space}"

    def under(self, *, images: Images, masked: bool) -> "EnvSpec":
        """Return the same spaces as a run with these settings takes them."""
        spaces = self.observation_space, self.action_space
        return EnvSpec(*spaces, self.frames, images=images, masked=masked, players=self.players)

    @property
    def stored_parts(self) -> Any:
        """The `parts` with any mask: a tree like an observation."""
        mask: Any = ObservationPart("vector", (self.actions.size,), "bool")
        return Masked(self.parts, mask) if self.masked else self.parts

    def fits(self, other: "EnvSpec") -> bool:
        """Return whether a network that was made for one of the two works on the other."""
        ours, theirs = (
            (spec.parts, spec.stack, type(spec.actions), spec.actions.size, spec.actions.choices)
            for spec in (self, other)
        )
        return ours == theirs

    def zero_observation(self, *batch: int, xp: Any = jnp) -> Observation:
        return jax.tree.map(
            lambda part: xp.zeros((*batch, self.stack, *part.shape), part.dtype), self.stored_parts
        )

    def batch_shape(self, observation: Observation) -> tuple[int, ...]:
        """Return the leading axes of an observation, such as (time, env)."""
        part, array = jax.tree.leaves(self.parts)[0], jax.tree.leaves(observation)[0]
        return array.shape[: -1 - len(part.shape)]

    def from_env(self, observation: Any, *, batched: bool = False) -> Observation:
        """Check what the game gave, and return it as an agent takes it, without any mask."""
        arrays = as_arrays(self.observation_space, observation, batched=batched)
        if self.frames:
            return arrays
        return jax.tree.map(partial(np.expand_dims, axis=int(batched)), arrays)

    def observed_mask(self, batch: Observation) -> Any:
        """Return the masks that are a part of a batch of observations: the newest, of a stack."""
        parts = jax.tree.leaves(batch[MASK_PART])
        rows = [
            x.reshape(len(x), -1)[:, -size:] for x, size in zip(parts, self.mask_sizes, strict=True)
        ]
        return rows[0].__array_namespace__().concatenate(rows, axis=1)

    def with_mask(self, observation: Observation, mask: Any) -> Observation:
        """Return an observation with its `mask` of allowed actions, unless that is None."""
        if mask is None:
            return observation
        return Masked(observation, (~mask)[..., None, :].repeat(self.stack, axis=-2))
