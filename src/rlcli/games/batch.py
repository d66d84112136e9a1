"""The protocol of a batch of environments that is stepped from Python."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np
from jaxtyping import Bool, Float, Shaped

from rlcli.spaces.players import Move
from rlcli.spaces.spec import Observation

Env = gymnasium.Env[Any, Any]
Rows = Bool[np.ndarray, "env"]
LOST_LIFE = "rlcli.lost_life"  # in `info`, where no value follows though the episode goes on
# With several players: each one's reward and termination, and whether the step was no decision.
MOVE, FILLER = "rlcli.move", "rlcli.filler"


class Steps(NamedTuple):
    """One step of each environment. `observation` is what it led to, even at an ending.

    `discount` is 0 where no value follows, after a termination or a lost life, and else 1.
    `metrics` are those of the episode so far, or NaN. Most batches leave the rest at None.
    """

    observation: Observation
    reward: Float[np.ndarray, "env"]
    terminated: Rows
    truncated: Rows
    discount: Float[np.ndarray, "env"]
    metrics: Mapping[str, Float[np.ndarray, "env"]]
    valid: Rows | None = None  # false for a row that took no step, or only an autoreset's filler
    paid: Float[np.ndarray, "env"] | None = None  # by the game, if wrappers have shaped `reward`
    infos: Shaped[np.ndarray, "env"] | None = None  # packed, for hindsight replay
    moves: Move | None = None  # with several players

    @property
    def score(self) -> Float[np.ndarray, "env"]:
        """What the step adds to each episode's score."""
        return self.reward if self.paid is None else self.paid


class Envs(Protocol):
    """Environments that step together. Callers own what they get."""

    def reset(self, which: Rows, seeds: Sequence[int] | None = None) -> Observation:
        """Start new episodes in `which`, with a seed for each of those; observe them all."""

    def step(self, actions: Shaped[np.ndarray, "env *action"]) -> Steps:
        """Take an action in each: an index from 0, or numbers whose range is -1..1."""

    def close(self) -> None: ...


class SavableEnvs(Envs, Protocol):
    """The environments of training, whose episodes can be brought back when a run resumes."""

    def snapshot(self) -> dict[str, Any]:
        """Return what `restore` needs, as JSON."""

    def restore(self, saved: Mapping[str, Any]) -> Observation | None:
        """Bring fresh environments to where those were. Return None if they did not get there."""


class TestEnvs(Envs, Protocol):
    """The environments of evaluation. Unless they reset themselves, some rows may stand idle."""

    copies: dict[int, Any]

    def step(self, actions: Shaped[np.ndarray, "env *action"], which: Rows | None = None) -> Steps:
        """Step only the rows in `which`."""

    def given(self, row: int) -> tuple[Any, Mapping[str, Any]]:
        """Return a copy of a row's last observation as the game gave it, and its `info`."""

    def render(self, row: int) -> np.ndarray: ...
