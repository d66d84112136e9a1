"""Environments that step together, as training drives them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np
from jaxtyping import Bool, Float, Shaped

from rlcli.spaces.spec import Observation

Env = gymnasium.Env[Any, Any]
LOST_LIFE = "rlcli.lost_life"  # in `info`, where no value follows though the episode goes on


class Steps(NamedTuple):
    """One step of each environment. `metrics` are those of its episode so far, or NaN.

    `discount` is 0 where no value follows, after a termination or a lost life, and else 1. `infos`
    are packed, and only hindsight replay asks for them.
    """

    observation: Observation
    reward: Float[np.ndarray, "env"]
    terminated: Bool[np.ndarray, "env"]
    truncated: Bool[np.ndarray, "env"]
    discount: Float[np.ndarray, "env"]
    metrics: Mapping[str, Float[np.ndarray, "env"]]
    infos: Shaped[np.ndarray, "env"] | None = None


class Envs(Protocol):
    """Environments that step together and never reset themselves. Callers own what they get."""

    def reset(
        self, which: Bool[np.ndarray, "env"], seeds: Sequence[int] | None = None
    ) -> Observation:
        """Start new episodes in `which`, with a seed for each of those; observe them all."""

    def step(self, actions: Shaped[np.ndarray, "env *action"]) -> Steps:
        """Take an action in each: an index from 0, or numbers whose range is -1..1."""

    def close(self) -> None: ...


class SavableEnvs(Envs, Protocol):
    """Environments whose episodes can be brought back when a run resumes."""

    def snapshot(self) -> dict[str, Any]:
        """Return what `restore` needs, as JSON."""

    def restore(self, saved: Mapping[str, Any]) -> Observation | None:
        """Bring fresh environments to where those were. Return None if they did not get there."""
