"""A bonus for states that were seldom seen, so that an agent explores before it finds a reward."""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from rlcli.rl.agent import Rollout
from rlcli.rl.normalisers import Image, Normaliser
from rlcli.spaces.masks import without_mask
from rlcli.spaces.spec import Observation

CELLS, DIRECTIONS = 2**15, 6
CELL_WIDTH = 0.5  # in deviations of the observation


class Visits(NamedTuple):
    """Counts of visits to the cells of a random grid over observations (Tang et al. 2017)."""

    counts: Float[Array, "cells"]

    @classmethod
    def none(cls) -> Self:
        return cls(jnp.zeros(CELLS))

    def add(
        self, rollout: Rollout, normaliser: Normaliser
    ) -> tuple[Self, Float[Array, "time env"]]:
        """Count where each step led, and return its bonus: 1 / sqrt(visits), less the mean.

        With a mean of 0, it pays neither for ending an episode nor for drawing it out.
        """
        flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), rollout.next_observation)
        cell = _cell_of(flat, normaliser).reshape(rollout.reward.shape)
        counts = self.counts.at[cell].add(1 if rollout.valid is None else rollout.valid)
        bonus = jax.lax.rsqrt(jnp.maximum(counts[cell], 1))
        return type(self)(counts), bonus - jnp.nan_to_num(bonus.mean(where=rollout.valid))


def _cell_of(observation: Observation, normaliser: Normaliser) -> Int[Array, "batch"]:
    inputs = without_mask(normaliser.observations(observation))
    parts = jax.tree.leaves(inputs, lambda part: isinstance(part, Image))
    values = [part.values() if isinstance(part, Image) else part for part in parts]
    features = jnp.hstack([x.reshape(len(x), -1) for x in values])
    numbers = sum(math.prod(x.shape[1:]) for x in jax.tree.leaves(without_mask(observation)))
    chance = np.random.default_rng(0)
    directions = chance.normal(size=(features.shape[1], DIRECTIONS)) / math.sqrt(numbers)
    corner = jnp.floor(features @ directions / CELL_WIDTH).astype(jnp.int32)
    return corner @ chance.integers(CELLS, size=DIRECTIONS, dtype=np.int32) % CELLS
