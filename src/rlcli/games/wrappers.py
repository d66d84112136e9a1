"""What rlcli does about a game's wrappers, so that scores are the game's own.

Gymnasium's normalisers keep statistics in each copy, which no checkpoint holds. So they are taken
out, and the policy normalises in their place.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium import vector, wrappers
from gymnasium.wrappers import vector as vector_wrappers

from rlcli.errors import UserError
from rlcli.plugins.tracebacks import FAULTS

WRAPPERS = gymnasium.Wrapper, vector.VectorWrapper
NORMALISERS = {
    "observation": (wrappers.NormalizeObservation, vector_wrappers.NormalizeObservation),
    "reward": (wrappers.NormalizeReward, vector_wrappers.NormalizeReward),
}
TRANSFORMS = {
    "observation": (gymnasium.ObservationWrapper, vector.VectorObservationWrapper),
    "reward": (gymnasium.RewardWrapper, vector.VectorRewardWrapper),
}
# These do the same before a normaliser as after it.
REARRANGING = ("Flatten", "Reshape", "Filter", "Dtype", "TimeAware", "Delay")


class Meter:
    """Adds up what the game pays, beneath the user's wrappers. They may take several steps."""

    env: Any
    paid: Any = 0.0

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.paid = self.paid + np.asarray(result[1], float)
        return result

    def read(self) -> np.ndarray:
        """Return what was paid since the last reading."""
        paid, self.paid = self.paid, 0.0
        return np.asarray(paid)


class MeteredEnv(Meter, gymnasium.Wrapper[Any, Any, Any, Any]):
    pass


class MeteredBatch(Meter, vector.VectorWrapper[Any, Any, Any, Any, Any]):
    pass


def layers(env: Any) -> Iterator[Any]:
    """Yield each wrapper from the outside in, and then the environment."""
    while isinstance(env, WRAPPERS):
        yield env
        env = env.env
    yield env


def meter_in(env: Any) -> Meter | None:
    """Return the meter, if a wrapper around it may change the rewards."""
    may_shape = False
    for layer in layers(env):
        if isinstance(layer, Meter):
            return layer if may_shape else None
        may_shape |= isinstance(layer, (*TRANSFORMS["reward"], *NORMALISERS["reward"]))
        may_shape |= not type(layer).step.__module__.startswith("gymnasium.")
    return None


def without_normalisers(env: Any, found: set[str]) -> Any:
    """Return an environment without its normalisers, and add to `found` what they normalised.

    A clip of what they give goes too, since it would ruin raw values.
    """
    *outer, kept = layers(env)
    if isinstance(kept, vector.SyncVectorEnv):
        kept.envs = [without_normalisers(each, found) for each in kept.envs]
    normalised: set[str] = set()
    for layer in reversed(outer):
        if kinds := {kind for kind in NORMALISERS if isinstance(layer, NORMALISERS[kind])}:
            normalised |= kinds
        elif not any(_only_clips(layer, kind) for kind in normalised):
            layer.env, kept = kept, layer
    found |= normalised
    return kept


def _only_clips(layer: Any, kind: str) -> bool:
    """Return whether a wrapper clips normalised values. Refuse one that changes them otherwise."""
    name = type(layer).__name__
    is_theirs = type(layer).__module__.startswith("gymnasium.")
    if not isinstance(layer, TRANSFORMS[kind]) or (is_theirs and name.startswith(REARRANGING)):
        return False
    outer: Any = layer
    rows = [outer.num_envs] if isinstance(layer, vector.VectorWrapper) else []
    transform = getattr(layer, f"{kind}s" if rows else kind)
    shape = outer.env.observation_space.shape if kind == "observation" else rows
    with suppress(*FAULTS):
        low, high, huge, huger = (
            np.array(transform(np.full(shape, x, np.float32))) for x in (-0.5, 0.5, 1e6, 2e6)
        )
        if (low == -0.5).all() and (high == 0.5).all() and (huge == huger).all():
            return True
    raise UserError(
        f"{name} changes what Normalize{kind.title()} gives. rlcli takes that normaliser's place, "
        f"so that its statistics are saved with the policy.\nApply {name} first."
    )
