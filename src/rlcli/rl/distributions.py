"""The distributions that a policy draws its actions from."""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray


class Categorical(NamedTuple):
    log_probabilities: Float[Array, "*batch actions"]

    def mixed(self, epsilon: float) -> Self:
        """The distribution that results when a share of the actions is uniformly random."""
        uniform = epsilon / self.log_probabilities.shape[-1]
        return type(self)(jnp.log((1 - epsilon) * self.scores() + uniform)) if epsilon else self

    def scores(self) -> Float[Array, "*batch actions"]:
        return jnp.exp(self.log_probabilities)

    def best(self) -> Int[Array, "*batch"]:
        return self.log_probabilities.argmax(axis=-1)

    def sample(self, key: PRNGKeyArray) -> Int[Array, "*batch"]:
        return jax.random.categorical(key, self.log_probabilities)

    def uniform(self, key: PRNGKeyArray) -> Int[Array, "*batch"]:
        *batch, actions = self.log_probabilities.shape
        return jax.random.randint(key, batch, 0, actions)

    def log_probability(self, action: Int[Array, "*batch"]) -> Float[Array, "*batch"]:
        # A mask, because the gradient of indexing is a slow scatter.
        taken = jax.nn.one_hot(action, self.log_probabilities.shape[-1], dtype=bool)
        return self.log_probabilities.sum(axis=-1, where=taken)

    def entropy(self) -> Float[Array, "*batch"]:
        return -(self.scores() * self.log_probabilities).sum(axis=-1)


class Gaussian(NamedTuple):
    """Independent in each dimension. The game clips a draw, and the policy learns from it whole."""

    mean: Float[Array, "*batch actions"]
    log_std: Float[Array, "*batch actions"]

    def scores(self) -> Float[Array, "*batch actions"]:
        return self.mean

    def best(self) -> Float[Array, "*batch actions"]:
        return self.mean

    def sample(self, key: PRNGKeyArray) -> Float[Array, "*batch actions"]:
        return self.mean + jnp.exp(self.log_std) * jax.random.normal(key, self.mean.shape)

    def uniform(self, key: PRNGKeyArray) -> Float[Array, "*batch actions"]:
        return jax.random.uniform(key, self.mean.shape, minval=-1, maxval=1)

    def log_probability(self, action: Float[Array, "*batch actions"]) -> Float[Array, "*batch"]:
        z = (action - self.mean) * jnp.exp(-self.log_std)
        return -(z**2 / 2 + self.log_std + math.log(2 * math.pi) / 2).sum(axis=-1)

    def entropy(self) -> Float[Array, "*batch"]:
        return (self.log_std + math.log(2 * math.pi * math.e) / 2).sum(axis=-1)


Distribution = Categorical | Gaussian
