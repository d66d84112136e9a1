"""What an agent has measured of its inputs and rewards. It is saved with the policy."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped

from rlcli.agents.interface import Rollout, Task


class Scales(NamedTuple):
    mean_frame: Float[Array, "*frame"]
    largest_reward: Float[Array, ""]

    @classmethod
    def neutral(cls, task: Task) -> Self:
        return cls(jnp.zeros(task.observation_shape[1:]), jnp.zeros(()))

    def with_frames(self, rollout: Rollout, seen: Int[Array, ""], *, until: int) -> Self:
        """Add a rollout to the mean of `seen` frames. From `until` frames on, the mean stays."""
        new = rollout.reward.size
        share = jnp.where(seen < max(until, 1), new / (seen + new), 0)
        mean = rollout.observation[:, :, -1].mean(axis=(0, 1))
        return self._replace(mean_frame=self.mean_frame + share * (mean - self.mean_frame))

    def with_rewards(self, rollout: Rollout) -> Self:
        largest = jnp.maximum(self.largest_reward, jnp.abs(rollout.reward).max())
        return self._replace(largest_reward=largest)

    def inputs(
        self, observation: Shaped[Array, "batch stack *frame"], gain: float
    ) -> Float[Array, "batch stack *frame"]:
        full_scale = 255 if observation.dtype == jnp.uint8 else 1
        return (observation - self.mean_frame[None, None]) * (gain / full_scale)

    def reward_unit(self) -> Float[Array, ""]:
        """The reward that the network calls 1."""
        return jnp.where(self.largest_reward > 0, self.largest_reward, 1.0)
