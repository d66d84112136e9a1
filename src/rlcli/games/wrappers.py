"""What rlcli does about a game's wrappers, so that scores are the game's own.

Gymnasium's normalisers keep statistics in each copy, which no checkpoint holds. So they are taken
out, and the policy normalises in their place.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import gymnasium
import numpy as np
from gymnasium import vector, wrappers
from gymnasium.spaces import Dict
from gymnasium.wrappers import vector as vector_wrappers

from rlcli.errors import UserError
from rlcli.games.turns import Turns
from rlcli.plugins.tracebacks import FAULTS
from rlcli.spaces.players import MASK_PART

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
    """Adds up what the game pays, beneath the user's wrappers. They may take several steps, or
    reach past others, so it stands in for the `step` of one of the game's own layers.
    """

    def __init__(self, layer: Any) -> None:
        self.paid: Any = 0.0
        self.inner_step, layer.step = layer.step, self.step

    def step(self, action: Any) -> Any:
        result = self.inner_step(action)
        self.paid = self.paid + np.asarray(result[1], float)
        return result

    def read(self) -> np.ndarray:
        """Return what was paid since the last reading."""
        paid, self.paid = self.paid, 0.0
        return np.asarray(paid)


class MaskInInfo(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Hands on the mask of an observation that another wrapper flattens or filters."""

    def reset(self, **options: Any) -> Any:
        observation, info = self.env.reset(**options)
        return observation, {MASK_PART: observation[MASK_PART], **info}

    def step(self, action: Any) -> Any:
        observation, *outcome, info = self.env.step(action)
        return observation, *outcome, {MASK_PART: observation[MASK_PART], **info}


def layers(env: Any) -> Iterator[Any]:
    """Yield each wrapper from the outside in, and then the environment."""
    while isinstance(env, WRAPPERS):
        yield env
        env = env.env
    yield env
    if isinstance(env, Turns):
        yield env.game.unwrapped


def add_meter(env: Any, games_own: Sequence[Any]) -> None:
    """Add a meter if a layer other than the `games_own` may change the rewards."""
    is_shaped = False
    for layer in layers(env):
        may_shape = isinstance(layer, TRANSFORMS["reward"]) or _has_own(layer, "step")
        if not any(layer is each for each in games_own) or isinstance(layer, NORMALISERS["reward"]):
            is_shaped |= may_shape or isinstance(layer, NORMALISERS["reward"])
        elif may_shape or not isinstance(layer, WRAPPERS):
            if is_shaped:
                Meter(layer)
            return


def meter_in(env: Any) -> Meter | None:
    owners = (getattr(layer.step, "__self__", None) for layer in layers(env))
    return next((each for each in owners if isinstance(each, Meter)), None)


def keep_mask_in_sight(env: Any) -> None:
    def has_mask(layer: Any) -> bool:
        return isinstance(space := layer.observation_space, Dict) and MASK_PART in space.spaces

    for outer, inner in () if has_mask(env) else pairwise(layers(env)):
        if has_mask(inner):
            outer.env = MaskInInfo(inner)
            return


def without_normalisers(env: Any, found: set[str]) -> Any:
    """Return an environment without its normalisers, and add to `found` what they normalised.

    A clip of what they give goes too, since it would ruin raw values.
    """
    *outer, kept = layers(env)
    if isinstance(kept, vector.SyncVectorEnv):
        kept.envs = [without_normalisers(each, found) for each in kept.envs]
    if isinstance(kept, vector.AsyncVectorEnv) and "<Normalize" in kept.call("__repr__")[0]:
        kept.close()
        raise UserError(
            "The environments in this AsyncVectorEnv have normalisers, whose statistics no policy "
            "could keep.\nLeave them out: rlcli normalises by itself."
        )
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
    may_change = isinstance(layer, TRANSFORMS[kind]) or _has_own(layer, "step", "reset")
    if not may_change or (is_theirs and name.startswith(REARRANGING)):
        return False
    outer: Any = layer
    rows = [outer.num_envs] if isinstance(layer, vector.VectorWrapper) else []
    shape = outer.env.observation_space.shape if kind == "observation" else rows
    with suppress(*FAULTS):
        transform = getattr(layer, f"{kind}s" if rows else kind)
        low, high, huge, huger = (
            np.array(transform(np.full(shape, x, np.float32))) for x in (-0.5, 0.5, 1e6, 2e6)
        )
        if (low == -0.5).all() and (high == 0.5).all() and (huge == huger).all():
            return True
    raise UserError(
        f"{name} may change what Normalize{kind.title()} gives. rlcli takes its place, "
        f"so that its statistics are saved with the policy.\nApply {name} first."
    )


def _has_own(layer: Any, *methods: str) -> bool:
    """Return whether any of these methods is not Gymnasium's, or rlcli's own wrapper's."""
    modules = (getattr(type(layer), name).__module__ for name in methods)
    return not all(each.startswith(("gymnasium.", __name__)) for each in modules)
