"""A buffer of fixed shape that turns rollouts into whole episodes, for Monte-Carlo returns."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped

from rlcli.rl.agent import Figures, Rollout, State
from rlcli.rl.updates import loop_updates
from rlcli.spaces.spec import EnvSpec, Observation


class Episodes(NamedTuple):
    """Whole episodes, padded to one length. Each array begins [time, episode]."""

    observation: Observation
    action: Shaped[Array, "time episode *action"]
    reward: Float[Array, "time episode"]  # 0 in the padding
    valid: Bool[Array, "time episode"]


class _Steps(NamedTuple):
    observation: Observation
    action: Shaped[Array, "row time *action"]
    reward: Float[Array, "row time"]

    @classmethod
    def zeros(cls, spec: EnvSpec, *shape: int) -> Self:
        return cls(spec.zero_observation(*shape), spec.actions.zeros(*shape), jnp.zeros(shape))


class EpisodeBuffer(NamedTuple):
    """Each environment writes to a ring. An episode that is over moves to a row of `whole`.

    An episode is over when it is done, when its discount is 0, or when it is as long as a row.
    """

    rings: _Steps
    written: Int[Array, ""]  # where each ring's next step goes
    under_way: Int[Array, "env"]  # the length so far of each environment's episode
    whole: _Steps
    lengths: Int[Array, "row"]  # 0 for a row that is free

    @classmethod
    def empty(
        cls, spec: EnvSpec, *, envs: int, rollout_steps: int, episodes: int, longest: int
    ) -> Self:
        """Make a buffer that gathers this many `episodes` for an update."""
        return cls(
            rings=_Steps.zeros(spec, envs, longest + rollout_steps),
            written=jnp.zeros((), jnp.int32),
            under_way=jnp.zeros(envs, jnp.int32),
            whole=_Steps.zeros(spec, episodes, longest),
            lengths=jnp.zeros(episodes, jnp.int32),
        )

    def feed(
        self,
        rollout: Rollout,
        update: Callable[[State, Episodes], tuple[State, Figures]],
        state: State,
    ) -> tuple[Self, State, Figures]:
        """Add a rollout, and call `update(state, episodes)` each time that the buffer fills."""
        buffer, lengths = self._add(rollout)
        times, envs = jnp.nonzero(lengths, size=lengths.size)
        update = jax.jit(update)  # so that it is traced once, for its shapes and for the branch

        def finish_episode(carry: tuple[Self, State], index: Array) -> tuple[State, Figures]:
            (buffer, state), time, env = carry, times[index], envs[index]
            buffer = buffer._keep(env, ago=len(lengths) - 1 - time, length=lengths[time, env])
            full = buffer.lengths.all()
            shapes = update.eval_shape(state, buffer._episodes())[1]
            no_figures = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
            state, figures = jax.lax.cond(
                full, lambda: update(state, buffer._episodes()), lambda: (state, no_figures)
            )
            buffer = buffer._replace(lengths=jnp.where(full, 0, buffer.lengths))
            return (buffer, state), figures | {"updates": full}

        finished = jnp.count_nonzero(lengths)
        (buffer, state), figures = loop_updates(finish_episode, (buffer, state), 0, finished)
        return buffer, state, figures

    def _add(self, rollout: Rollout) -> tuple[Self, Int[Array, "time env"]]:
        """Write to the rings. Also return the length of each episode at its last step, else 0."""
        longest, ring = self.whole.reward.shape[1], self.rings.reward.shape[1]

        def count(so_far: Array, ending: Bool[Array, "env"]) -> tuple[Array, Array]:
            over = ending | (so_far + 1 == longest)
            return jnp.where(over, 0, so_far + 1), jnp.where(over, so_far + 1, 0)

        endings = rollout.done | (rollout.discount == 0)
        under_way, lengths = jax.lax.scan(count, self.under_way, endings)
        if rollout.valid is not None:  # a filler step lies between two episodes, and is none
            lengths *= rollout.valid
        slots = (self.written + jnp.arange(len(endings))) % ring
        rings = jax.tree.map(
            lambda old, new: old.at[:, slots].set(new.swapaxes(0, 1)),
            self.rings,
            _Steps(rollout.observation, rollout.action, rollout.reward),
        )
        written = (self.written + len(endings)) % ring
        return self._replace(rings=rings, written=written, under_way=under_way), lengths

    def _keep(self, env: Int[Array, ""], *, ago: Int[Array, ""], length: Int[Array, ""]) -> Self:
        """Put in the next free row the episode that was over this many steps `ago`.

        It is repeated as its own padding, so that BatchNorm sees only real observations.
        """
        longest, ring = self.whole.reward.shape[1], self.rings.reward.shape[1]
        row = self.lengths.argmin()
        slots = (self.written - ago - length + jnp.arange(longest) % length) % ring
        whole = jax.tree.map(lambda to, x: to.at[row].set(x[env, slots]), self.whole, self.rings)
        return self._replace(whole=whole, lengths=self.lengths.at[row].set(length))

    def _episodes(self) -> Episodes:
        observation, action, reward = jax.tree.map(lambda x: x.swapaxes(0, 1), self.whole)
        valid = jnp.arange(len(reward))[:, None] < self.lengths[None]
        return Episodes(observation, action, jnp.where(valid, reward, 0), valid)
