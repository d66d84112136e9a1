"""A functional replay buffer that stores each frame once.

Every environment writes to its own ring of slots. A slot holds a frame and the step played from
it. The last frame of an episode, and the newest frame of a ring, have no such step: these
unplayed slots are what stacks and n-step windows stop at.

The buffer is updated in place when the compiled call donates it, and adds before it samples.
"""

from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, ScalarLike, Shaped

from rlcli.rl.agent import Rollout
from rlcli.rl.goal_record import GoalRecord
from rlcli.rl.priorities import Priorities
from rlcli.rl.returns import n_step_return
from rlcli.spaces.spec import EnvSpec, Observation

GUESSES = 3  # at a time: mostly enough for a whole batch


class Transitions(NamedTuple):
    """A minibatch. `reward` is summed over n steps, and `discount` weighs the value after them."""

    observation: Observation
    action: Shaped[Array, "batch *action"]
    reward: Float[Array, "batch"]
    discount: Float[Array, "batch"]
    next_observation: Observation


class Replay(NamedTuple):
    """A replay buffer, for uniform or prioritised draws. Its methods return a new one."""

    frame: Observation  # each part as [env, slot, *frame]
    action: Shaped[Array, "env slot *action"]
    reward: Float[Array, "env slot"]
    terminal: Bool[Array, "env slot"]  # no value follows the step
    played: Bool[Array, "env slot"]
    newest: Int[Array, "env"]
    priorities: Priorities  # over env x slot; 0 for every slot that must not be drawn
    goals: GoalRecord | None = None  # with `--hindsight`

    @classmethod
    def empty(cls, spec: EnvSpec, *, envs: int, capacity: int) -> Self:
        """Make a buffer for `capacity` frames over all environments."""
        shape = (envs, capacity // envs)
        return cls(
            frame=jax.tree.map(lambda x: jnp.zeros(shape + x.shape, x.dtype), spec.stored_parts),
            action=spec.actions.zeros(*shape),
            reward=jnp.zeros(shape, jnp.float32),
            terminal=jnp.zeros(shape, bool),
            played=jnp.zeros(shape, bool),
            newest=jnp.zeros(envs, jnp.int32),
            priorities=Priorities.zeros(shape[0] * shape[1]),
            goals=GoalRecord.empty(spec.goals, shape) if spec.goals else None,
        )

    def add(self, rollout: Rollout, priority: ArrayLike = 1.0) -> Self:
        """Store a rollout's valid steps over the oldest frames, each with this `priority`."""
        envs, slots = self.played.shape
        env, stack = jnp.arange(envs)[None], jax.tree.leaves(rollout.observation)[0].shape[2]
        width = 1 + rollout.done
        if rollout.valid is not None:
            # An invalid row takes no slot, and what is written to a ring past the end is dropped.
            width *= rollout.valid
            env = jnp.where(rollout.valid, env, self.priorities.blocks.size // slots + 1)
        here = (self.newest[None] + jnp.cumsum(width, axis=0) - width) % slots
        after = (here + 1) % slots
        newest = (self.newest + width.sum(axis=0)) % slots
        # The oldest slots have just lost the earlier frames of their stacks.
        spoilt = (after[None] + jnp.arange(stack)[:, None, None]) % slots

        # Within an episode, `after` is the next step's `here`, which is why it is written first.
        def write(frames: Array, seen: Array, led_to: Array) -> Array:
            return frames.at[env, after].set(led_to[:, :, -1]).at[env, here].set(seen[:, :, -1])

        priorities = self.priorities.set(env[None] * slots + spoilt, 0.0)
        return self._replace(
            frame=jax.tree.map(write, self.frame, rollout.observation, rollout.next_observation),
            action=self.action.at[env, here].set(rollout.action),
            reward=self.reward.at[env, here].set(rollout.reward),
            terminal=self.terminal.at[env, here].set(rollout.discount == 0),
            played=self.played.at[env, after].set(False).at[env, here].set(True),
            newest=newest,
            priorities=priorities.set(env * slots + here, priority),
            goals=self.goals and self.goals.add((env, here), rollout),
        )

    def sample_uniform(self, key: PRNGKeyArray, size: int) -> Int[Array, "size"]:
        """Draw indices uniformly, by rejection, so that the replay's size costs nothing."""
        envs, slots = self.played.shape
        filled = jnp.where(self.played[:, -2:].any(), slots, self.newest.max() + 1)

        def guess(attempt: tuple[Array, Array]) -> tuple[Array, Array]:
            number, found = attempt
            bits = jax.random.bits(jax.random.fold_in(key, number), (2, GUESSES, size)) >> 1
            env, slot = bits.astype(jnp.int32)
            for index in env % envs * slots + slot % filled:
                found = jnp.where((found < 0) & (self.priorities.get(index) > 0), index, found)
            return number + 1, found

        none = jnp.zeros((), jnp.int32), jnp.full(size, -1, jnp.int32)
        return jax.lax.while_loop(lambda attempt: attempt[1].min() < 0, guess, none)[1]

    def read(
        self,
        index: Int[Array, "batch"],
        *,
        stack: int,
        n_step: int,
        gamma: ScalarLike,
        cut_to: ScalarLike | None = None,
    ) -> Transitions:
        """Return the n-step transitions at these indices, with observations of `stack` frames.

        `cut_to` is a smaller number of steps, which unlike `n_step` may be traced.
        """
        wanted = jnp.arange(n_step) < (n_step if cut_to is None else cut_to)
        return jax.vmap(partial(self._transition, stack=stack, wanted=wanted, gamma=gamma))(index)

    def _transition(
        self, index: Int[Array, ""], *, stack: int, wanted: Bool[Array, "n"], gamma: ScalarLike
    ) -> Transitions:
        slots = self.played.shape[1]
        env, slot = jnp.divmod(index, slots)
        window = (slot + jnp.arange(len(wanted))) % slots
        reward, discount, length = n_step_return(
            reward=self.reward[env, window],
            terminal=self.terminal[env, window],
            played=self.played[env, window] & wanted,
            gamma=gamma,
        )
        observation, next_observation = (self.stacked(env, slot + n, stack) for n in (0, length))
        return Transitions(observation, self.action[env, slot], reward, discount, next_observation)

    def stacked(self, env: Int[Array, ""], slot: Int[Array, ""], stack: int) -> Observation:
        """Return the observation whose newest frame is in this slot."""
        slots = self.played.shape[1]
        earlier = self.played[env, (slot - jnp.arange(1, stack)) % slots]
        in_episode = (jnp.cumsum(~earlier) == 0).sum()
        stacked = (slot - jnp.minimum(jnp.arange(stack)[::-1], in_episode)) % slots
        return jax.tree.map(lambda frames: frames[env, stacked], self.frame)
