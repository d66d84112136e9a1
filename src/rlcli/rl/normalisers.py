"""What an agent measures of its inputs and rewards, to bring both near to 1."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Shaped

from rlcli.rl.specs import Part, Task
from rlcli.networks.image import Image
from rlcli.settings.common import Settings

SMALLEST_VARIANCE, LARGEST_INPUT = 0.01, 10


class Moments(NamedTuple):
    """A running mean and variance: Welford's method, a batch at a time (Chan et al. 1979)."""

    seen: Float[Array, ""]
    mean: Float[Array, "*shape"]
    variance: Float[Array, "*shape"]

    @classmethod
    def of_nothing(cls, shape: tuple[int, ...] = ()) -> Self:
        return cls(jnp.zeros(()), jnp.zeros(shape), jnp.ones(shape))

    def add(self, batch: Shaped[Array, "time env *shape"]) -> Self:
        new = batch.shape[0] * batch.shape[1]
        share, shift = new / (self.seen + new), batch.mean(axis=(0, 1)) - self.mean
        within = (1 - share) * self.variance + share * batch.var(axis=(0, 1))
        between = share * (1 - share) * shift**2
        return type(self)(self.seen + new, self.mean + share * shift, within + between)

    def deviation(self) -> Float[Array, "*shape"]:
        return jnp.sqrt(jnp.maximum(self.variance, SMALLEST_VARIANCE))


class Scales(NamedTuple):
    """Saved with the policy. `inputs` has `Moments` for each part of the observation."""

    inputs: Any
    reward: Float[Array, ""]  # 0 until it has been measured

    def reward_unit(self) -> Float[Array, ""]:
        """The reward that the network calls 1."""
        return jnp.where(self.reward > 0, self.reward, 1.0)


class Returns(NamedTuple):
    """The discounted reward so far in each environment, and the moments of all such sums."""

    so_far: Float[Array, "env"]
    moments: Moments


class Scaler:
    """Measures and applies the scales that the settings ask for."""

    def __init__(self, settings: Settings, task: Task) -> None:
        self.settings, self.parts = settings, task.parts

    def neutral(self) -> Scales:
        inputs = jax.tree.map(lambda part: Moments.of_nothing(part.shape), self.parts)
        return Scales(inputs, jnp.zeros(()))

    def no_returns(self) -> Returns:
        return Returns(jnp.zeros(self.settings.envs), Moments.of_nothing())

    def measure_inputs(self, scales: Scales, observation: Any) -> Scales:
        def measure(part: Part, moments: Moments, x: Shaped[Array, "time env stack *_"]) -> Moments:
            if part.kind == "image" and self.settings.centre_steps:
                wanted = moments.seen < self.settings.centre_steps
                return jax.lax.cond(wanted, moments.add, lambda _: moments, x[:, :, -1])
            if part.kind == "vector" and self.settings.normalise_input:
                return moments.add(x[:, :, -1])
            return moments

        return scales._replace(inputs=jax.tree.map(measure, self.parts, scales.inputs, observation))

    def measure_rewards(
        self,
        scales: Scales,
        returns: Returns,
        reward: Float[Array, "time env"],
        ended: Bool[Array, "time env"],
    ) -> tuple[Scales, Returns]:
        if self.settings.reward == "scale":
            return scales._replace(reward=jnp.maximum(scales.reward, abs(reward).max())), returns
        if self.settings.reward != "normalise":
            return scales, returns

        def add(so_far: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
            total = self.settings.gamma * so_far + step[0]
            return jnp.where(step[1], 0, total), total

        so_far, totals = jax.lax.scan(add, returns.so_far, (reward, ended))
        moments = returns.moments.add(totals)
        return scales._replace(reward=moments.deviation()), Returns(so_far, moments)

    def inputs(self, scales: Scales, observation: Any) -> Any:
        """A batch of observations as the network takes them."""

        def scaled(part: Part, moments: Moments, x: Shaped[Array, "batch stack *_"]) -> Any:
            if part.kind == "image":
                pixels, mean = part.for_network(x), part.for_network(moments.mean[None, None])
                return Image(pixels, mean, self.settings.input_gain / part.full_scale)
            if part.kind == "vector" and self.settings.normalise_input:
                x = (x - moments.mean[None, None]) / moments.deviation()[None, None]
                x = jnp.clip(x, -LARGEST_INPUT, LARGEST_INPUT)
            elif part.kind == "vector":
                x = x / part.full_scale
            return part.for_network(x)

        return jax.tree.map(scaled, self.parts, scales.inputs, observation)

    def clipped(self, reward: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
        return jnp.clip(reward, -1, 1) if self.settings.reward == "clip" else reward
