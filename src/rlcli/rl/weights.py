"""A network's weights, and running a Flax module with them."""

from typing import Any, NamedTuple, Self

import flax.linen as nn
import jax
from jaxtyping import Array, PRNGKeyArray, UInt32

from rlcli.rl.normalisers import Normaliser
from rlcli.spaces.spec import Observation

Params = Any  # Flax's collection "params"
Variables = dict[str, Any]  # all of Flax's collections, such as "params" and "batch_stats"


class Weights(NamedTuple):
    """All that acting needs, and so all that a checkpoint holds.

    `dropout_seed` moves on with each gradient step, so an agent needs no key for dropout.
    """

    variables: Variables
    normaliser: Normaliser
    dropout_seed: UInt32[Array, ""]

    @property
    def params(self) -> Params:
        return self.variables["params"]

    def with_params(self, params: Params) -> Self:
        return self._replace(variables={**self.variables, "params": params})


def init_weights(network: nn.Module, key: PRNGKeyArray, normaliser: Normaliser) -> Weights:
    """Initialise a network whose call is `network(inputs, train)`."""
    inputs = normaliser.observations(normaliser.spec.zero_observation(1))
    variables = dict(network.init(key, inputs, train=False))
    return Weights(variables, normaliser, dropout_seed=jax.random.key_data(key)[0])


def forward(network: nn.Module, weights: Weights, observation: Observation, **kwargs: Any) -> Any:
    """Run a network on observations with any leading axes, which its outputs then have too.

    The network gets them normalised, as one flat batch, with `train=False` and the `kwargs`.
    """
    inputs, unflatten = _flat_inputs(weights, observation)
    return unflatten(network.apply(weights.variables, inputs, train=False, **kwargs))


def forward_train(
    network: nn.Module, weights: Weights, observation: Observation, **kwargs: Any
) -> tuple[Any, Weights]:
    """Run a network as `forward` does, but with `train=True`, for a loss.

    Return its outputs, and the weights with what the call updated, such as BatchNorm's statistics.
    """
    inputs, unflatten = _flat_inputs(weights, observation)
    outputs, updated = network.apply(
        weights.variables,
        inputs,
        train=True,
        mutable=[collection for collection in weights.variables if collection != "params"],
        rngs={"dropout": jax.random.key(weights.dropout_seed)},
        **kwargs,
    )
    return unflatten(outputs), weights._replace(variables={**weights.variables, **updated})


def _flat_inputs(weights: Weights, observation: Observation) -> tuple[Any, Any]:
    """Return the network's inputs, and a function that gives its outputs the leading axes back."""
    batch = weights.normaliser.spec.batch_shape(observation)
    flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[len(batch) :]), observation)

    def unflatten(outputs: Any) -> Any:
        return jax.tree.map(lambda x: x.reshape((*batch, *x.shape[1:])), outputs)

    return weights.normaliser.observations(flat), unflatten
