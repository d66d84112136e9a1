"""Behaviour cloning (Pomerleau 1991): the policy under which the logged actions are likeliest."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray, ScalarLike

from rlcli import rl
from rlcli.agents.bc.settings import BCSettings
from rlcli.networks import ActorCritic, Torso


class BC:
    Settings = BCSettings
    action_spaces = (rl.DiscreteActions, rl.MultiDiscreteActions, rl.BoxActions)
    takes_masks = takes_data = True
    on_policy = False
    hyperparameters = rl.COMMON_HYPERPARAMETERS

    def __init__(self, settings: BCSettings, spec: rl.EnvSpec, torso: Torso) -> None:
        self.settings, self.spec = settings, spec
        self.network = ActorCritic(
            torso, spec.actions, settings.hidden, shared=True, initial_std=0.3
        )
        self.optimiser = rl.make_optimiser(settings)

    def init(self, key: PRNGKeyArray, weights: rl.Weights | None = None) -> rl.TrainState:
        key, network_key = jax.random.split(key)
        normaliser = rl.Normaliser.from_settings(self.settings, self.spec)
        weights = weights or rl.init_weights(self.network, network_key, normaliser)
        return rl.TrainState(weights, self.optimiser.init(weights.params), key)

    def policy(self, weights: rl.Weights, observation: rl.Observation) -> rl.Distribution:
        return rl.forward(self.network, weights, observation).policy

    def act(
        self,
        weights: rl.Weights,
        observation: rl.Observation,
        carry: rl.Carry,
        keys: PRNGKeyArray,
        *,
        epsilon: ScalarLike,
        sample: bool,
    ) -> rl.Decision:
        """It learns no value."""
        policy = self.policy(weights, observation)
        action = rl.choose_action(policy, keys, self.spec.actions, epsilon=epsilon, sample=sample)
        return rl.Decision(action, policy.scores(), jnp.full(len(keys), jnp.nan))

    def loss(self, weights: rl.Weights, batch: rl.Transitions) -> rl.Loss:
        outputs, weights = rl.forward_train(self.network, weights, batch.observation)
        return rl.cloning_loss(outputs.policy, batch.action).mean(), weights, {}

    def update(
        self, state: rl.TrainState, batch: rl.Transitions, step: Int[Array, ""]
    ) -> tuple[rl.TrainState, rl.Figures]:
        learning_rate = rl.learning_rate(self.settings, step)
        return rl.gradient_step(
            state, partial(self.loss, batch=batch), self.optimiser, learning_rate
        )
