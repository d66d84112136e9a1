"""A goal game's `compute_reward` and `compute_terminated`, and what they make of real steps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import numpy as np
from gymnasium.spaces import Dict
from jaxtyping import Array

from rlcli import rl
from rlcli.errors import UserError
from rlcli.games.game import Game
from rlcli.plugins.tracebacks import FAULTS, user_code
from rlcli.spaces.goals import ACHIEVED, DESIRED, GoalSteps
from rlcli.spaces.masks import without_mask

LONGEST_HORIZON = 1_000
Rule = Callable[[Any, Any, Any], Any]


class GoalRules(ABC):
    """A game's `Goals`. `method` finds one of its rules by name."""

    def __init__(self, game: Game, method: Callable[[str], Rule]) -> None:
        assert isinstance(game.observation_space, Dict)
        self.name, self.space = game.name, game.observation_space[DESIRED]
        self.stacked_shape = game.spec.stack, *game.spec.parts[DESIRED].shape
        self.horizon = min(game.max_steps or LONGEST_HORIZON, LONGEST_HORIZON)
        self.method, self.declares_endings = method, False

    def __getstate__(self) -> dict[str, Any]:
        """A worker needs to know only that there are goals."""
        return {}

    @property
    @abstractmethod
    def no_info(self) -> Any: ...

    @abstractmethod
    def outcome(self, achieved: Array, desired: Array, info: Any) -> tuple[Array, Array]: ...

    @abstractmethod
    def keep(self, rollout: rl.Rollout, packed: Sequence[bytes]) -> rl.Rollout:
        """Return a rollout with its `goals`, given its steps' infos in one flat list."""

    def start(self, state: Any, rollout_size: int) -> None:  # noqa: B027
        """Begin a run of an agent whose `state` has these shapes."""

    def snapshot(self) -> Any:
        return None

    def restore(self, saved: Any) -> None:  # noqa: B027
        """Take up a `snapshot`."""

    def try_on(self, rollout: rl.Rollout, packed: Sequence[bytes]) -> None:
        """Find out how to call the rules. Raise `UserError` unless they give these rewards."""
        achieved, desired = (
            self._goals(rollout.next_observation, key) for key in (ACHIEVED, DESIRED)
        )
        seen = np.concatenate([achieved, desired])
        self.far_apart = np.stack([first := _farthest(seen, seen[0]), _farthest(seen, first)])
        with suppress(AttributeError):  # the game lacks it
            self._adopt_terminated(
                self.method("compute_terminated"), achieved, desired, self._info_of(packed)
            )
        steps = self.keep(rollout, packed).goals
        assert steps
        for step in np.flatnonzero(steps.paid != steps.computed)[:1]:
            raise self.disagreement(steps.paid.item(step), steps.computed.item(step))

    def disagreement(self, paid: float, computed: float) -> UserError:
        return UserError(
            f"{self.name} paid {paid:g} for a step, and its compute_reward gives {computed:g} for "
            "that step's goals and info.\nFor --hindsight the two must agree: leave out any "
            "wrapper that changes rewards or goals, and put in info all else that a reward needs."
        )

    @abstractmethod
    def _info_of(self, packed: Sequence[bytes]) -> Any:
        """Return packed infos as a rule takes them."""

    @abstractmethod
    def _row_by_row(self, rule: Rule, achieved: Any, desired: Any, info: Any) -> Any: ...

    def _adopt_terminated(self, rule: Rule, achieved: Any, desired: Any, info: Any) -> None:
        """Take up `compute_terminated`, on whole batches if each row then gets its own answer.

        Gymnasium-Robotics' own give one flag for a whole batch, and `GoalEnv`'s is abstract.
        """
        xp, half = achieved.__array_namespace__(), len(achieved) // 2
        half_reached = xp.concatenate([achieved[:half], desired[half:]])
        batch = self._as_observed(achieved), self._as_observed(half_reached), info
        try:
            alone = [rule(*rl.take(batch, row)) for row in np.arange(len(achieved))[:, None]]
            takes_batch = np.array_equal(np.ravel(rule(*batch)), np.ravel(alone))
        except NotImplementedError:
            return
        except FAULTS:
            takes_batch = False
        self.declares_endings = True
        self.terminated: Rule = rule if takes_batch else partial(self._row_by_row, rule)

    def _apply(self, achieved: Any, desired: Any, info: Any) -> tuple[Any, Any]:
        """Return the reward and the miss for a flat batch, of NumPy's or of JAX's arrays."""
        compute_reward = self.method("compute_reward")
        reward = self._call("compute_reward", compute_reward, achieved, desired, info)
        if self.declares_endings:
            ends = self._call("compute_terminated", self.terminated, achieved, desired, info)
            return reward, 1 - ends
        at_goal = self._call("compute_reward", compute_reward, achieved, achieved, info)
        return reward, abs(reward - at_goal)

    def _call(self, name: str, rule: Rule, achieved: Any, desired: Any, info: Any) -> Any:
        xp, count = achieved.__array_namespace__(), len(achieved)
        how = f"on a batch of {count} goals" if xp is np else "which a JAX game must write in JAX"
        with user_code(self.name, f"in {name}(), {how}"):
            goals = self._as_observed(achieved), self._as_observed(desired)
            result = xp.asarray(rule(*goals, info), np.float32)
        if result.size != count:
            raise UserError(
                f"{self.name}'s {name} gave the shape {result.shape} for {count} goals.\n"
                "It must take a batch, and give a number for each row."
            )
        return result.ravel()

    def _judge(self, rollout: rl.Rollout, info: Any, apply: Rule) -> GoalSteps:
        """Apply the rules to real steps, for several goals. `info` and the result are flat."""
        achieved, paid = self._goals(rollout.next_observation, ACHIEVED), rollout.reward.ravel()
        xp = achieved.__array_namespace__()
        # A game that moves its goal on may show the new one while it still pays for the old.
        real = [self._goals(x, DESIRED) for x in (rollout.next_observation, rollout.observation)]
        others = [achieved, *(xp.broadcast_to(goal, achieved.shape) for goal in self.far_apart)]
        tried = [*real, *others]
        repeated = jax.tree.map(lambda x: xp.concatenate([x] * len(tried)), (achieved, info))
        outcome = apply(repeated[0], xp.concatenate(tried), repeated[1])
        reward, miss = (x.reshape(len(tried), -1) for x in outcome)

        size = abs(achieved.astype(np.float32)).reshape(len(paid), -1).max(axis=1)
        new, old = (abs(x - paid) <= 1e-4 * (1 + abs(paid)) + 1e-6 * size for x in reward[:2])
        real_miss = xp.where(new, miss[0], xp.where(old, miss[1], np.nan))
        if not self.declares_endings:  # a fall, say, may pay the same whatever the goal
            real_miss = xp.where((miss == 0).all(axis=0), np.inf, real_miss)
        computed = xp.where(new | old | xp.isnan(reward[0]), paid, reward[0])
        return GoalSteps(None, real_miss, paid, computed)

    def _goals(self, observation: rl.Observation, key: str) -> Any:
        return without_mask(observation)[key].reshape(-1, *self.stacked_shape)[:, -1]

    def _as_observed(self, goals: Any) -> Any:
        """Return stored goals in the game's own type, and with its offsets."""
        dtype = jax.dtypes.canonicalize_dtype(self.space.dtype)
        start = np.asarray(getattr(self.space, "start", 0), dtype)
        return goals.astype(dtype) + np.broadcast_to(start, goals.shape)


def _farthest(goals: np.ndarray, goal: np.ndarray) -> np.ndarray:
    distances = abs(goals.astype(float) - goal[None]).reshape(len(goals), -1).sum(axis=1)
    return goals[distances.argmax()]
