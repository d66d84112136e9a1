"""Advantage actor-critic: one gradient step from each rollout, or from a few whole episodes."""

from functools import partial
from typing import NamedTuple

import jax
import optax
from jaxtyping import Array, Int, PRNGKeyArray, ScalarLike

from rlcli import rl
from rlcli.agents.a2c.settings import A2CSettings
from rlcli.networks import ActorCritic, Torso


class A2CState(NamedTuple):
    weights: rl.Weights
    optimiser_state: optax.OptState
    key: PRNGKeyArray
    episodes: rl.EpisodeBuffer | None  # for Monte-Carlo returns


class A2C:
    Settings = A2CSettings
    action_spaces = (rl.DiscreteActions, rl.MultiDiscreteActions, rl.BoxActions)
    takes_masks = takes_valid = True
    on_policy = True
    hyperparameters = (*rl.COMMON_HYPERPARAMETERS, "gae_lambda", "value_weight", "entropy_weight")

    def __init__(self, settings: A2CSettings, spec: rl.EnvSpec, torso: Torso) -> None:
        self.settings, self.spec = settings, spec
        self.network = ActorCritic.from_settings(
            settings, spec, torso, initial_std=settings.initial_std, lstm_size=settings.lstm_cells
        )
        self.optimiser = rl.make_optimiser(settings)

    def init(self, key: PRNGKeyArray, weights: rl.Weights | None = None) -> A2CState:
        settings, (key, network_key) = self.settings, jax.random.split(key)
        normaliser = rl.Normaliser.from_settings(settings, self.spec)
        weights = weights or rl.init_weights(self.network, network_key, normaliser)
        episodes = None
        if settings.returns == "monte-carlo":
            episodes = rl.EpisodeBuffer.empty(
                self.spec,
                envs=settings.envs,
                rollout_steps=settings.rollout_steps,
                episodes=settings.update_episodes,
                longest=settings.episode_steps,
            )
        return A2CState(weights, self.optimiser.init(weights.params), key, episodes)

    def initial_carry(self, envs: int) -> rl.Carry:
        """Return the LSTM's state at the start of an episode."""
        return self.network.initial_carry(envs)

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
        policy, value, carry = rl.forward(self.network, weights, observation, carry=carry)
        action = rl.choose_action(policy, keys, self.spec.actions, epsilon=epsilon, sample=sample)
        return rl.Decision(action, policy.scores(), value * weights.normaliser.reward_unit, carry)

    def loss(self, weights: rl.Weights, batch: rl.PolicyBatch) -> rl.Loss:
        """Return the policy-gradient loss, plus the critic's, less an entropy bonus."""
        settings, advantage = self.settings, batch.advantage
        if settings.standardise:
            advantage = rl.standardise(advantage, batch.valid)
        (policy, value, _), weights = rl.forward_train(
            self.network, weights, batch.observation, carry=rl.take(batch.carry, 0), done=batch.done
        )
        log_prob = policy.log_prob(batch.action)
        policy_loss = rl.policy_gradient_loss(log_prob=log_prob, advantage=advantage)
        loss, figures = rl.actor_critic_loss(
            settings, batch, policy, value=value, policy_loss=policy_loss
        )
        return loss, weights, figures | {"explained_variance": batch.explained_variance(value)}

    def gae_batch(self, weights: rl.Weights, rollout: rl.Rollout) -> rl.PolicyBatch:
        """Return a rollout with generalised advantages."""
        _, value, next_value = self.network.over_rollout(weights, rollout)
        return rl.gae_batch(self.settings, weights, rollout, value=value, next_value=next_value)

    def monte_carlo_batch(self, weights: rl.Weights, episodes: rl.Episodes) -> rl.PolicyBatch:
        """Return whole episodes with their returns, which never bootstrap."""
        observation, action, reward, valid = episodes
        reward = weights.normaliser.rewards(reward)
        returns = rl.discounted_returns(reward, self.settings.gamma * valid)
        value = rl.forward(self.network, weights, observation, done=~valid).value
        return rl.PolicyBatch(observation, action, returns - value, returns, valid, done=~valid)

    def update(
        self, state: A2CState, rollout: rl.Rollout, step: Int[Array, ""]
    ) -> tuple[A2CState, rl.Figures]:
        """Take a gradient step on the rollout, or one each time that enough episodes are over."""
        learning_rate, buffer = rl.learning_rate(self.settings, step), state.episodes
        state = rl.track_rewards(state._replace(episodes=None), rollout, self.settings.gamma)

        def learn(state: A2CState, episodes: rl.Episodes) -> tuple[A2CState, rl.Figures]:
            loss = partial(self.loss, batch=self.monte_carlo_batch(state.weights, episodes))
            return rl.gradient_step(state, loss, self.optimiser, learning_rate)

        if buffer is None:
            loss = partial(self.loss, batch=self.gae_batch(state.weights, rollout))
            state, figures = rl.gradient_step(
                state, loss, self.optimiser, learning_rate, valid=rollout.valid
            )
        else:
            buffer, state, figures = buffer.feed(rollout, learn, state)
        return rl.track_observations(state._replace(episodes=buffer), rollout), figures
