"""A goal game's `compute_reward`, made callable from a compiled program."""

from contextlib import closing
from functools import cached_property
from itertools import islice
from typing import Any

import jax
import numpy as np
from gymnasium.spaces import Dict
from jaxtyping import Array

from rlcli.errors import UserError
from rlcli.games.compiled.env import JaxEnv
from rlcli.games.game import Game
from rlcli.games.global_random import seeded_globals
from rlcli.games.random_play import random_play
from rlcli.spaces.goals import ACHIEVED, DESIRED, Goals, has_goals
from rlcli.spaces.masks import without_mask
from rlcli.user_code import user_code

LONGEST_HORIZON, CHECKED_STEPS = 1_000, 10


def goals_of(game: Game) -> Goals:
    """Return what hindsight needs. Raise `UserError` if the game cannot give it."""
    space = game.observation_space
    if not has_goals(space):
        raise UserError(
            f"--hindsight needs a goal game, and {game.name} observes {space}.\n"
            f"Its observation must be a Dict with the keys {ACHIEVED} and {DESIRED}."
        )
    assert isinstance(space, Dict)
    achieved, desired = (game.spec.parts[key] for key in (ACHIEVED, DESIRED))
    if isinstance(desired, dict) or achieved != desired:
        raise UserError(
            f"--hindsight puts an {ACHIEVED} in the place of the {DESIRED}, and {game.name} has "
            f"{space[ACHIEVED]} and {space[DESIRED]}.\nMake each one array, of the same space."
        )
    reward = GoalReward(game, space[DESIRED])
    reward.check()
    return Goals(reward, min(game.max_steps or LONGEST_HORIZON, LONGEST_HORIZON))


class GoalReward:
    """Calls `compute_reward` on a batch of goals, with an empty `info` for each."""

    def __init__(self, game: Game, space: Any) -> None:
        self.game, self.space = game, space

    def __call__(self, achieved: Array, desired: Array) -> Array:
        if compiled := self.game.compiled:  # a JAX game's own rule can be traced
            flat = (self._as_observed(each) for each in (achieved, desired))
            rule: Any = compiled.rules
            return rule.compute_reward(*flat, {}).astype(np.float32).reshape(achieved.shape[:2])
        result = jax.ShapeDtypeStruct(achieved.shape[:2], np.float32)
        return jax.pure_callback(
            self._of_stored, result, achieved, desired, vmap_method="sequential"
        )

    def check(self) -> None:
        """Raise `UserError` unless it gives the rewards of some real steps, and can be traced."""
        with seeded_globals(0), closing(self.game.make_env()) as env:
            steps = list(islice(random_play(env, self.game.spec, seed=0), CHECKED_STEPS))
        achieved, desired = (
            np.array([without_mask(step.observation)[key][-1] for step in steps])
            for key in (ACHIEVED, DESIRED)
        )
        paid = np.array([step.reward for step in steps])
        (computed,) = self._of_stored(achieved[None], desired[None])
        for step in np.flatnonzero(~np.isclose(computed, paid, atol=1e-4))[:1]:
            raise UserError(
                f"{self.game.name} paid {paid[step]:g} for a step, and its compute_reward gives "
                f"{computed[step]:g} for that step's goals.\nFor --hindsight the two must agree: "
                "leave out any wrapper that changes rewards or goals."
            )
        with user_code(self.game.name, "in compute_reward(), which a JAX game must write in JAX"):
            jax.eval_shape(self, achieved[None], desired[None])

    def __getstate__(self) -> dict[str, Any]:
        return {"game": self.game, "space": self.space}

    @cached_property
    def _compute_reward(self) -> Any:
        env = self.game.make_env()
        if isinstance(inner := env.unwrapped, JaxEnv) and hasattr(inner.game, "compute_reward"):
            return inner.game.compute_reward
        if not env.has_wrapper_attr("compute_reward"):
            raise UserError(
                f"--hindsight needs the method compute_reward, which {self.game.name} lacks.\n"
                f"Add compute_reward({ACHIEVED}, {DESIRED}, info), for batches of goals."
            )
        return env.get_wrapper_attr("compute_reward")

    def _of_stored(self, achieved: Any, desired: Any) -> np.ndarray:
        goals = [self._as_observed(np.asarray(each)) for each in (achieved, desired)]
        count = len(goals[0])
        with user_code(self.game.name, f"in compute_reward(), on a batch of {count} goals"):
            rewards = np.asarray(self._compute_reward(*goals, np.full(count, {})), np.float32)
        if rewards.size != count:
            raise UserError(
                f"{self.game.name}'s compute_reward gave the shape {rewards.shape} for {count} "
                "goals.\nIt must take a batch, and give a reward for each row."
            )
        return rewards.reshape(achieved.shape[:2])

    def _as_observed(self, goals: Any) -> Any:
        """Return stored goals as one flat batch, in the game's own type and with its offsets."""
        dtype = jax.dtypes.canonicalize_dtype(self.space.dtype)
        start = np.asarray(getattr(self.space, "start", 0), dtype)
        flat = goals.astype(dtype).reshape(-1, *goals.shape[2:])
        return flat + np.broadcast_to(start, flat.shape)
