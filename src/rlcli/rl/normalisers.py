"""Running statistics that bring observations and rewards near to 1."""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, Bool, Float, ScalarLike, Shaped

from rlcli.settings.common import Settings
from rlcli.spaces.masks import Masked, without_mask
from rlcli.spaces.observations import ObservationPart
from rlcli.spaces.spec import EnvSpec, Observation

LARGEST_INPUT = LARGEST_REWARD = 10
ROUNDING = 1e-5  # changes of less than this share of a number may be those of 32 bits
Valid = Bool[Array, "time env"] | None  # the rows of a rollout that count; None for all


class Image(struct.PyTreeNode):
    """A batch of images, to be seen as (pixels - mean) * gain.

    The three stay apart, because a convolution reorders bytes far faster than floats. Unless the
    game's observations are `stacked`, the stack is of one frame. Channels come last if
    they are no more than the rows, or if it `is_board`.
    """

    pixels: Shaped[Array, "batch stack *frame"]
    mean: Float[Array, "1 1 *frame"]
    gain: float = struct.field(pytree_node=False, default=1.0)
    stacked: bool = struct.field(pytree_node=False, default=True)
    is_board: bool = struct.field(pytree_node=False, default=False)

    def values(self) -> Float[Array, "batch *observation"]:
        """Return the images as floats, each in the shape that the game gives it."""
        values = (self.pixels - self.mean) * self.gain
        return values if self.stacked else values[:, 0]

    def channels_first(self) -> Self:
        """Return them as [batch, stack, channels, height, width]."""
        frame = self.pixels.shape[2:]

        def reordered(x: Array) -> Array:
            if self.is_board or (len(frame) > 2 and frame[-1] <= frame[-3]):
                x = jnp.moveaxis(x, -1, 2)
            return x.reshape(*x.shape[:2], -1, *x.shape[-2:])

        return type(self)(reordered(self.pixels), reordered(self.mean), self.gain)


class Moments(NamedTuple):
    """A running mean and variance: Welford's method, a batch at a time (Chan et al. 1979)."""

    seen: Float[Array, ""]
    mean: Float[Array, "*shape"]
    variance: Float[Array, "*shape"]

    @classmethod
    def empty(cls, shape: tuple[int, ...] = ()) -> Self:
        return cls(jnp.zeros(()), jnp.zeros(shape), jnp.ones(shape))

    def add(self, batch: Shaped[Array, "time env *shape"], valid: Valid = None) -> Self:
        if valid is None:
            return self._merge(math.prod(batch.shape[:2]), batch.mean((0, 1)), batch.var((0, 1)))
        where = jnp.expand_dims(valid, range(2, batch.ndim))
        mean, variance = batch.mean((0, 1), where=where), batch.var((0, 1), where=where)
        return optax.tree.where(valid.any(), self._merge(valid.sum(), mean, variance), self)

    def _merge(self, new: Array | int, mean: Array, variance: Array) -> Self:
        share, shift = new / (self.seen + new), mean - self.mean
        within = (1 - share) * self.variance + share * variance
        between = share * (1 - share) * shift**2
        return type(self)(self.seen + new, self.mean + share * shift, within + between)

    def std(self, floor: float = 0.1) -> Float[Array, "*shape"]:
        """Return the deviation, or the `floor`. With none, it holds in any units.

        It is then infinite for a number that has only ever been 0, or has yet to be seen.
        """
        if floor:
            return jnp.sqrt(jnp.maximum(self.variance, floor**2))
        std = jnp.maximum(jnp.sqrt(self.variance), ROUNDING * abs(self.mean))
        return jnp.where((std > 0) & (self.seen > 0), std, jnp.inf)


class Normaliser(struct.PyTreeNode):
    """Scales observations and rewards as the settings ask. It is saved with the policy.

    The `update_*` methods return a new one. `inputs` has `Moments` for each part of an observation.
    `returns` has those of `running_return`, each environment's discounted reward so far.
    """

    inputs: Any
    returns: Moments
    running_return: Float[Array, "env"]
    reward_scale: Float[Array, ""]  # the largest reward so far

    spec: EnvSpec = struct.field(pytree_node=False)
    normalise_input: bool = struct.field(pytree_node=False)
    centre_steps: int = struct.field(pytree_node=False)
    input_gain: float = struct.field(pytree_node=False)
    reward_mode: str = struct.field(pytree_node=False)
    input_floor: float = struct.field(pytree_node=False, default=0.1)

    @classmethod
    def from_settings(cls, settings: Settings, spec: EnvSpec) -> Self:
        return cls(
            inputs=jax.tree.map(lambda part: Moments.empty(part.shape), spec.parts),
            returns=Moments.empty(),
            running_return=jnp.zeros(settings.envs),
            reward_scale=jnp.zeros(()),
            spec=spec,
            normalise_input=settings.normalise_input,
            centre_steps=settings.centre_steps,
            input_gain=settings.input_gain,
            reward_mode=settings.reward,
            input_floor=settings.input_floor,
        )

    @property
    def reward_unit(self) -> Float[Array, ""]:
        """The reward that the network calls 1. Values times this are in the game's own units."""
        unit = self.reward_scale
        if self.reward_mode == "normalise":  # a rare reward would else be huge
            unit = jnp.maximum(jnp.sqrt(self.returns.variance), unit / LARGEST_REWARD)
        return jnp.where(self.reward_scale > 0, unit, 1.0)

    def clip(self, reward: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
        """Clip rewards if the settings say so. A replay stores these, since `reward_unit` moves."""
        return jnp.clip(reward, -1, 1) if self.reward_mode == "clip" else reward

    def rewards(self, reward: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
        """Return rewards as an agent learns from them: clipped or scaled."""
        return self.clip(reward) / self.reward_unit

    def observations(self, observation: Observation) -> Any:
        """Return a batch as a torso takes it: an `Image`, floats or one-hot rows for each part.

        An action mask stays with it.
        """
        if isinstance(observation, Masked):
            return observation._replace(observation=self.observations(observation.observation))

        def scaled(part: ObservationPart, moments: Moments, x: Array) -> Image | Array:
            if part.kind == "image":
                gain = self.input_gain / part.full_scale
                return Image(x, moments.mean[None, None], gain, self.spec.frames > 0, part.is_board)
            if part.kind == "category":
                columns = x.reshape(-1, len(part.choices)).T
                one_hot = jnp.hstack(list(map(jax.nn.one_hot, columns, part.choices)))
                return one_hot.reshape(len(x), -1)
            if self.normalise_input:
                x = (x - moments.mean[None, None]) / moments.std(self.input_floor)[None, None]
                x = jnp.clip(x, -LARGEST_INPUT, LARGEST_INPUT)
            else:
                x = x / part.full_scale
            return x if self.spec.frames else x[:, 0]

        return jax.tree.map(scaled, self.spec.parts, self.inputs, observation)

    def update_observations(self, observation: Observation, valid: Valid = None) -> Self:
        """Add a rollout's `valid` observations to the statistics."""

        def add(part: ObservationPart, moments: Moments, x: Array) -> Moments:
            newest_frames = x[:, :, -1]
            if part.kind == "image" and self.centre_steps:
                wanted = moments.seen < self.centre_steps
                return jax.lax.cond(
                    wanted, lambda: moments.add(newest_frames, valid), lambda: moments
                )
            if part.kind == "vector" and self.normalise_input:
                return moments.add(newest_frames, valid)
            return moments

        inputs = jax.tree.map(add, self.spec.parts, self.inputs, without_mask(observation))
        return self.replace(inputs=inputs)

    def update_rewards(
        self,
        reward: Float[Array, "time env"],
        done: Bool[Array, "time env"],
        gamma: ScalarLike,
        valid: Valid = None,
    ) -> Self:
        """Add a rollout's `valid` rewards to the statistics."""
        if self.reward_mode not in ("scale", "normalise"):
            return self
        largest = jnp.maximum(self.reward_scale, abs(reward).max(where=valid, initial=0))
        if self.reward_mode == "scale":
            return self.replace(reward_scale=largest)

        def add(so_far: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
            reward, done = step
            total = gamma * so_far + reward
            return jnp.where(done, 0, total), total

        running_return, totals = jax.lax.scan(add, self.running_return, (reward, done))
        returns = self.returns.add(totals, valid)
        return self.replace(returns=returns, running_return=running_return, reward_scale=largest)
