"""The distributions that a policy draws its actions from."""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from rlcli.spaces.multi_discrete import by_part, end_to_end


class Categorical(NamedTuple):
    """A distribution over discrete actions. A forbidden one has a log-probability of -inf."""

    log_probs: Float[Array, "*batch actions"]

    @classmethod
    def from_logits(cls, logits: Float[Array, "*batch actions"]) -> Self:
        return cls(jax.nn.log_softmax(logits))

    def mixed(self, epsilon: float) -> Self:
        """Return the distribution that results when a share of the actions is uniformly random."""
        if not epsilon:
            return self
        allowed = self.allowed()
        probs = (1 - epsilon) * self.scores() + epsilon / allowed.sum(axis=-1, keepdims=True)
        return type(self)(jnp.where(allowed, jnp.log(probs), -jnp.inf))

    def allowed(self) -> Bool[Array, "*batch actions"]:
        return self.log_probs != -jnp.inf

    def scores(self) -> Float[Array, "*batch actions"]:
        """Return the probabilities."""
        return jnp.exp(self.log_probs)

    def mode(self) -> Int[Array, "*batch"]:
        return self.log_probs.argmax(axis=-1)

    def sample(self, key: PRNGKeyArray) -> Int[Array, "*batch"]:
        return jax.random.categorical(key, self.log_probs)

    def log_prob(self, action: Int[Array, "*batch"]) -> Float[Array, "*batch"]:
        # A mask, because the gradient of indexing is a slow scatter.
        taken = jax.nn.one_hot(action, self.log_probs.shape[-1], dtype=bool)
        return self.log_probs.sum(axis=-1, where=taken)

    def entropy(self) -> Float[Array, "*batch"]:
        return -(self.scores() * jnp.where(self.allowed(), self.log_probs, 0)).sum(axis=-1)


class MultiCategorical(struct.PyTreeNode):
    """Independent distributions for the parts of an action, which have these numbers of `choices`.

    `parts` has a row for each. Logits and scores are those of all parts, joined end to end.
    """

    parts: Categorical
    choices: tuple[int, ...] = struct.field(pytree_node=False)

    @classmethod
    def from_logits(cls, logits: Float[Array, "*batch size"], choices: tuple[int, ...]) -> Self:
        return cls(Categorical.from_logits(by_part(logits, choices, -jnp.inf)), choices)

    def mixed(self, epsilon: float) -> Self:
        """Return the distribution that results when each part is random with this chance."""
        return self.replace(parts=self.parts.mixed(epsilon))

    def allowed(self) -> Bool[Array, "*batch size"]:
        return end_to_end(self.parts.allowed(), self.choices)

    def scores(self) -> Float[Array, "*batch size"]:
        """Return the probabilities."""
        return end_to_end(self.parts.scores(), self.choices)

    def mode(self) -> Int[Array, "*batch parts"]:
        return self.parts.mode()

    def sample(self, key: PRNGKeyArray) -> Int[Array, "*batch parts"]:
        return self.parts.sample(key)

    def log_prob(self, action: Int[Array, "*batch parts"]) -> Float[Array, "*batch"]:
        return self.parts.log_prob(action).sum(axis=-1)

    def entropy(self) -> Float[Array, "*batch"]:
        return self.parts.entropy().sum(axis=-1)


class Gaussian(NamedTuple):
    """A diagonal Gaussian. The game clips a draw, and the policy learns from it unclipped."""

    mean: Float[Array, "*batch actions"]
    log_std: Float[Array, "*batch actions"]

    def scores(self) -> Float[Array, "*batch actions"]:
        """Return the means."""
        return self.mean

    def mode(self) -> Float[Array, "*batch actions"]:
        return self.mean

    def sample(self, key: PRNGKeyArray) -> Float[Array, "*batch actions"]:
        return self.mean + jnp.exp(self.log_std) * jax.random.normal(key, self.mean.shape)

    def log_prob(self, action: Float[Array, "*batch actions"]) -> Float[Array, "*batch"]:
        z = (action - self.mean) * jnp.exp(-self.log_std)
        return -(z**2 / 2 + self.log_std + math.log(2 * math.pi) / 2).sum(axis=-1)

    def entropy(self) -> Float[Array, "*batch"]:
        return (self.log_std + math.log(2 * math.pi * math.e) / 2).sum(axis=-1)


class SquashedGaussian(NamedTuple):
    """A diagonal Gaussian passed through tanh, so that its actions lie within -1..1."""

    mean: Float[Array, "*batch actions"]
    log_std: Float[Array, "*batch actions"]

    def mode(self) -> Float[Array, "*batch actions"]:
        """Return the squashed mean."""
        return jnp.tanh(self.mean)

    def action_of(
        self, noise: Float[Array, "*batch actions"]
    ) -> tuple[Float[Array, "*batch actions"], Float[Array, "*batch"]]:
        """Return the action that standard normal noise gives, and its log-density.

        Both have gradients (Haarnoja et al. 2018, appendix C).
        """
        u = self.mean + jnp.exp(self.log_std) * noise
        log_gaussian = -(noise**2 / 2 + self.log_std + math.log(2 * math.pi) / 2)
        log_slope = 2 * (math.log(2) - u - jax.nn.softplus(-2 * u))  # of tanh; finite at the bounds
        return jnp.tanh(u), (log_gaussian - log_slope).sum(axis=-1)


Distribution = Categorical | MultiCategorical | Gaussian


def apply_mask(
    scores: Float[Array, "*batch actions"], mask: Bool[Array, "*batch actions"] | None
) -> Float[Array, "*batch actions"]:
    """Return logits or action values with -inf for each action that the mask forbids."""
    return scores if mask is None else jnp.where(mask, scores, -jnp.inf)
