"""Advantage actor-critic: one gradient step from each rollout, or from a few whole episodes."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, ScalarLike, Shaped

from rlcli import rl
from rlcli.agents.a2c.settings import A2CSettings
from rlcli.networks import ActorCritic, Torso


class A2CState(NamedTuple):
    weights: rl.Weights
    optimiser_state: optax.OptState
    key: PRNGKeyArray
    episodes: rl.EpisodeBuffer | None  # for Monte-Carlo returns


class Batch(NamedTuple):
    """Steps with what they teach. Those that are not `valid` only pad an episode.

    An LSTM starts from `carry`, or from zeros, and starts anew after a step that is `done`.
    """

    observation: rl.Observation
    action: Shaped[Array, "time env *action"]
    advantage: Float[Array, "time env"]
    value_target: Float[Array, "time env"]
    valid: Bool[Array, "time env"]
    done: Bool[Array, "time env"] | None = None
    carry: rl.Carry = None


class A2C:
    Settings = A2CSettings
    action_spaces = (rl.DiscreteActions, rl.MultiDiscreteActions, rl.BoxActions)
    takes_masks = True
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

    def loss(self, weights: rl.Weights, batch: Batch) -> rl.Loss:
        """Return the policy-gradient loss, plus the critic's, less an entropy bonus."""
        settings, advantage, valid = self.settings, batch.advantage, batch.valid
        if settings.standardise:
            advantage = rl.standardise(advantage, valid)
        (policy, value, _), weights = rl.forward_train(
            self.network, weights, batch.observation, carry=batch.carry, done=batch.done
        )

        log_prob = policy.log_prob(batch.action)
        policy_loss = rl.policy_gradient_loss(log_prob=log_prob, advantage=advantage).mean(
            where=valid
        )
        value_loss = rl.value_loss(value=value, target=batch.value_target).mean(where=valid)
        entropy = policy.entropy().mean(where=valid)
        loss = policy_loss + settings.value_weight * value_loss - settings.entropy_weight * entropy
        figures = {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "explained_variance": rl.explained_variance(
                value=value, target=batch.value_target, valid=valid
            ),
        }
        return loss * (valid.sum() if settings.sum_losses else 1), weights, figures

    def bootstrapped_batch(self, weights: rl.Weights, rollout: rl.Rollout) -> Batch:
        """Return a rollout with generalised advantages."""
        _, value, next_value = self.network.over_rollout(weights, rollout)
        advantage = rl.gae(
            reward=weights.normaliser.rewards(rollout.reward),
            value=value,
            next_value=next_value,
            discount=self.settings.gamma * rollout.discount,
            done=rollout.done,
            lambda_=self.settings.gae_lambda,
        )
        taught = advantage, advantage + value, jnp.ones(value.shape, bool)
        carry = rl.take(rollout.carry, 0)
        return Batch(rollout.observation, rollout.action, *taught, rollout.done, carry)

    def monte_carlo_batch(self, weights: rl.Weights, episodes: rl.Episodes) -> Batch:
        """Return whole episodes with their returns, which never bootstrap."""
        observation, action, reward, valid = episodes
        reward = weights.normaliser.rewards(reward)
        returns = rl.discounted_returns(reward, self.settings.gamma * valid)
        value = rl.forward(self.network, weights, observation, done=~valid).value
        return Batch(observation, action, returns - value, returns, valid, done=~valid)

    def update(
        self, state: A2CState, rollout: rl.Rollout, step: Int[Array, ""]
    ) -> tuple[A2CState, rl.Figures]:
        """Take a gradient step on the rollout, or one each time that enough episodes are over."""
        settings, weights, buffer = self.settings, state.weights, state.episodes
        normaliser = weights.normaliser.update_rewards(rollout.reward, rollout.done, settings.gamma)
        state = state._replace(weights=weights._replace(normaliser=normaliser), episodes=None)
        learning_rate = rl.linear_decay(
            settings.learning_rate,
            settings.learning_rate_decay,
            step=step,
            steps=settings.total_steps,
        )

        def learn(state: A2CState, batch: Batch) -> tuple[A2CState, rl.Figures]:
            loss = partial(self.loss, batch=batch)
            return rl.gradient_step(state, loss, self.optimiser, learning_rate)

        if buffer is None:
            state, figures = learn(state, self.bootstrapped_batch(state.weights, rollout))
        else:
            buffer, state, figures = buffer.feed(
                rollout,
                lambda state, episodes: learn(
                    state, self.monte_carlo_batch(state.weights, episodes)
                ),
                state,
            )

        # Only now, so that learning has seen the inputs that acting saw.
        normaliser = normaliser.update_observations(rollout.observation)
        weights = state.weights._replace(normaliser=normaliser)
        return state._replace(weights=weights, episodes=buffer), figures
