"""A buffer of fixed shape that turns rollouts into whole episodes."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped

from rlcli.rl.agent import Observation, Rollout
from rlcli.rl.specs import Task


class Steps(NamedTuple):
    """Each array begins [row, time]."""

    observation: Observation
    action: Shaped[Array, "row time *action"]
    reward: Float[Array, "row time"]

    @classmethod
    def blank(cls, task: Task, *shape: int) -> Self:
        return cls(task.blank(*shape), task.blank_action(*shape), jnp.zeros(shape))


class Episodes(NamedTuple):
    """Each environment writes to a ring. An episode that is over moves to a row of `whole`."""

    rings: Steps
    written: Int[Array, ""]  # where each ring's next step goes
    under_way: Int[Array, "env"]  # the length so far of each environment's episode
    whole: Steps
    lengths: Int[Array, "row"]  # 0 for a row that is free

    @classmethod
    def empty(cls, task: Task, *, envs: int, rollout_steps: int, rows: int, longest: int) -> Self:
        return cls(
            rings=Steps.blank(task, envs, longest + rollout_steps),
            written=jnp.zeros((), jnp.int32),
            under_way=jnp.zeros(envs, jnp.int32),
            whole=Steps.blank(task, rows, longest),
            lengths=jnp.zeros(rows, jnp.int32),
        )

    def add(self, rollout: Rollout) -> tuple[Self, Int[Array, "time env"]]:
        """Take a rollout of [env, time]. Also give the length of each episode at its last step.

        An episode is over when it ends, terminates, or is as long as a row.
        """
        longest, ring = self.whole.reward.shape[1], self.rings.reward.shape[1]

        def count(so_far: Array, ending: Bool[Array, "env"]) -> tuple[Array, Array]:
            over = ending | (so_far + 1 == longest)
            return jnp.where(over, 0, so_far + 1), jnp.where(over, so_far + 1, 0)

        endings = (rollout.ended | rollout.terminated).T
        under_way, lengths = jax.lax.scan(count, self.under_way, endings)
        slots = (self.written + jnp.arange(len(endings))) % ring
        steps = Steps(rollout.observation, rollout.action, rollout.reward)
        rings = jax.tree.map(lambda old, new: old.at[:, slots].set(new), self.rings, steps)
        written = (self.written + len(endings)) % ring
        return self._replace(rings=rings, written=written, under_way=under_way), lengths

    def keep(self, env: Int[Array, ""], *, ago: Int[Array, ""], length: Int[Array, ""]) -> Self:
        """Put in the next free row the episode that was over this many steps `ago`."""
        longest, ring = self.whole.reward.shape[1], self.rings.reward.shape[1]
        row, slots = (
            self.lengths.argmin(),
            (self.written - ago - length + jnp.arange(longest)) % ring,
        )
        whole = jax.tree.map(lambda to, x: to.at[row].set(x[env, slots]), self.whole, self.rings)
        return self._replace(whole=whole, lengths=self.lengths.at[row].set(length))

    def valid(self) -> Bool[Array, "row time"]:
        return jnp.arange(self.whole.reward.shape[1])[None] < self.lengths[:, None]
