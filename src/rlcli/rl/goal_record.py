"""What a replay keeps of a goal game's real steps, and the endings that it infers from them."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from rlcli.errors import UserError
from rlcli.rl.agent import Rollout
from rlcli.spaces.goals import Goals

ENDINGS = 8  # that many must lie nearer to the goal than any other step, for it not to be chance
MAJORITY = 10  # of endings over other steps at the goal, where rounding may misplace a few
MARGIN = 0.999  # for the rounding of a miss, which is a difference of rewards


class GoalRecord(NamedTuple):
    """Each slot's `info` and miss, as `GoalSteps` has them, and tallies of the whole run."""

    info: Any
    miss: Float[Array, "env slot"]
    ended_at_goal: Int[Array, ""]  # with one to begin with, if the game declares its endings
    went_on_at_goal: Int[Array, ""]
    nearest_endings: Float[Array, "endings"]  # the least misses of the steps that ended
    nearest_other: Float[Array, ""]  # the least miss of a step that did not
    wrong_rewards: Int[Array, ""]  # steps for which the rule does not give what was paid
    wrong_example: Float[Array, "2"]  # paid and computed

    @classmethod
    def empty(cls, goals: Goals, shape: tuple[int, int]) -> Self:
        return cls(
            info=jax.tree.map(lambda x: jnp.full(shape, x), goals.no_info),
            miss=jnp.full(shape, jnp.nan, jnp.float32),
            ended_at_goal=jnp.int32(goals.declares_endings),
            went_on_at_goal=jnp.int32(0),
            nearest_endings=jnp.full(ENDINGS, jnp.inf, jnp.float32),
            nearest_other=jnp.float32(jnp.inf),
            wrong_rewards=jnp.int32(0),
            wrong_example=jnp.zeros(2, jnp.float32),
        )

    def add(self, slots: tuple[Array, Array], rollout: Rollout) -> Self:
        steps, terminal = rollout.goals, rollout.discount == 0
        if steps is None:
            raise UserError(
                "With --hindsight, a rollout that is stored needs its field `goals`.\n"
                "Make it from the one that `update` is given, with `rollout._replace(...)`."
            )
        valid = True if rollout.valid is None else rollout.valid
        miss = jnp.where(valid & ~jnp.isnan(steps.miss), steps.miss, jnp.inf)
        endings = jnp.append(self.nearest_endings, jnp.where(terminal, miss, jnp.inf))
        wrong = (valid & (steps.paid != steps.computed)).ravel()
        example = jnp.stack([x.ravel()[wrong.argmax()] for x in (steps.paid, steps.computed)])
        return self._replace(
            info=jax.tree.map(lambda old, new: old.at[slots].set(new), self.info, steps.info),
            miss=self.miss.at[slots].set(steps.miss),
            ended_at_goal=self.ended_at_goal + (terminal & (miss == 0)).sum(),
            went_on_at_goal=self.went_on_at_goal + (~terminal & (miss == 0)).sum(),
            nearest_endings=jnp.sort(endings)[:ENDINGS],
            nearest_other=jnp.minimum(self.nearest_other, jnp.where(terminal, jnp.inf, miss).min()),
            wrong_rewards=self.wrong_rewards + wrong.sum(),
            wrong_example=jnp.where(wrong.any(), example, self.wrong_example),
        )

    def ends(self, miss: Float[Array, "*shape"]) -> Bool[Array, "*shape"]:
        """Return whether a step that misses its goal by so much ends, as real ones did.

        With a sparse reward the game ends at a miss of 0, and with a dense one within a radius.
        """
        ends_at_goal = self.ended_at_goal / MAJORITY > self.went_on_at_goal
        radius = MARGIN * self.nearest_other
        has_radius = self.nearest_endings[-1] < radius
        return (ends_at_goal & (miss == 0)) | (has_radius & (miss < radius))
