"""Implicit Q-learning (Kostrikov et al. 2022). No action outside the log is ever valued."""

from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, ScalarLike

from rlcli import rl
from rlcli.agents.iql.settings import IQLSettings
from rlcli.networks import ActorCritic, Torso
from rlcli.networks.q_networks import Critics
from rlcli.networks.torso import Inputs

LARGEST_WEIGHT = 100


class IQLNetwork(nn.Module):
    """The policy and V, and with `method="q"` two critics. A discrete action is one-hot to them."""

    torso: Torso
    hidden: tuple[int, ...]

    def setup(self) -> None:
        self.actor = ActorCritic(self.torso, self.torso.spec.actions, self.hidden, initial_std=0.3)
        self.critics = Critics(self.torso, self.hidden, outputs=1)

    def __call__(self, inputs: Inputs, train: bool = False) -> Any:
        outputs = self.actor(inputs, train)
        if self.is_initializing():
            self.q(inputs, outputs.policy.mode(), train)
        return outputs

    def q(self, inputs: Inputs, action: Array, train: bool = False) -> Float[Array, "batch 2"]:
        if choices := self.torso.spec.actions.choices:
            parts = action.reshape(len(action), -1).T
            action = jnp.hstack(list(map(jax.nn.one_hot, parts, choices)))
        return self.critics(inputs, train, action)[..., 0]


class IQLState(NamedTuple):
    weights: rl.Weights
    target: rl.Variables
    optimiser_state: optax.OptState


class IQL:
    Settings = IQLSettings
    action_spaces = (rl.DiscreteActions, rl.MultiDiscreteActions, rl.BoxActions)
    takes_masks = takes_data = True
    on_policy = False
    hyperparameters = (*rl.COMMON_HYPERPARAMETERS, "expectile", "inverse_temperature", "tau")

    def __init__(self, settings: IQLSettings, spec: rl.EnvSpec, torso: Torso) -> None:
        self.settings, self.spec = settings, spec
        self.network = IQLNetwork(torso, settings.hidden)
        self.optimiser = rl.make_optimiser(settings)

    def init(self, key: PRNGKeyArray, weights: rl.Weights | None = None) -> IQLState:
        normaliser = rl.Normaliser.from_settings(self.settings, self.spec)
        weights = weights or rl.init_weights(self.network, key, normaliser)
        return IQLState(weights, weights.variables, self.optimiser.init(weights.params))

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
        policy, value, _ = rl.forward(self.network, weights, observation)
        action = rl.choose_action(policy, keys, self.spec.actions, epsilon=epsilon, sample=sample)
        return rl.Decision(action, policy.scores(), value * weights.normaliser.reward_unit)

    def loss(
        self,
        weights: rl.Weights,
        batch: rl.Transitions,
        q_target: Float[Array, "batch"],
        td_target: Float[Array, "batch"],
    ) -> rl.Loss:
        """Return the losses of V, of Q and of the policy (equations 5 to 7), which share nothing.

        Advantages are divided by their deviation, so that the weights do not depend on units.
        """
        network = partial(rl.forward_train, self.network, observation=batch.observation)
        (policy, value, _), weights = network(weights)
        q, weights = network(weights, method="q", action=batch.action)
        advantage = q_target - value
        value_loss = abs(self.settings.expectile - (advantage < 0)) * advantage**2
        q_loss = rl.value_loss(value=q, target=td_target[:, None])
        exponent = self.settings.inverse_temperature * advantage / (advantage.std() + 1e-8)
        weight = jax.lax.stop_gradient(jnp.minimum(jnp.exp(exponent), LARGEST_WEIGHT))
        policy_loss = weight * rl.cloning_loss(policy, batch.action)
        losses = {"value_loss": value_loss, "q_loss": q_loss, "policy_loss": policy_loss}
        figures = jax.tree.map(jnp.mean, losses)
        return optax.tree.sum(figures), weights, figures

    def update(
        self, state: IQLState, batch: rl.Transitions, step: Int[Array, ""]
    ) -> tuple[IQLState, rl.Figures]:
        settings, weights = self.settings, state.weights
        target = weights._replace(variables=state.target)
        q_target = rl.forward(
            self.network, target, batch.observation, method="q", action=batch.action
        )
        next_value = rl.forward(self.network, weights, batch.next_observation).value
        reward = weights.normaliser.rewards(batch.reward)
        td_target = reward + settings.gamma * batch.discount * next_value
        loss = partial(self.loss, batch=batch, q_target=q_target.min(axis=1), td_target=td_target)
        learning_rate = rl.learning_rate(settings, step)
        state, figures = rl.gradient_step(state, loss, self.optimiser, learning_rate)
        moved = rl.soft_update(state.weights.variables, state.target, settings.tau)
        return state._replace(target=moved), figures
