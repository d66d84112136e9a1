"""REINFORCE (Williams 1992): the policy gradient of whole episodes."""

from functools import partial
from typing import NamedTuple

import jax
import optax
from jaxtyping import Array, Int, PRNGKeyArray, ScalarLike

from rlcli import rl
from rlcli.agents.pg.settings import PGSettings
from rlcli.networks import ActorCritic, Torso


class ReinforceState(NamedTuple):
    weights: rl.Weights
    optimiser_state: optax.OptState
    key: PRNGKeyArray
    episodes: rl.EpisodeBuffer


class Reinforce:
    Settings = PGSettings
    action_spaces = (rl.DiscreteActions, rl.MultiDiscreteActions)
    takes_masks = True
    on_policy = True
    hyperparameters = (*rl.COMMON_HYPERPARAMETERS, "value_weight", "entropy_weight")

    def __init__(self, settings: PGSettings, spec: rl.EnvSpec, torso: Torso) -> None:
        self.settings, self.spec = settings, spec
        self.network = ActorCritic.from_settings(settings, spec, torso)
        self.optimiser = rl.make_optimiser(settings)

    def init(self, key: PRNGKeyArray, weights: rl.Weights | None = None) -> ReinforceState:
        settings, (key, network_key) = self.settings, jax.random.split(key)
        normaliser = rl.Normaliser.from_settings(settings, self.spec)
        weights = weights or rl.init_weights(self.network, network_key, normaliser)
        episodes = rl.EpisodeBuffer.empty(
            self.spec,
            envs=settings.envs,
            rollout_steps=settings.rollout_steps,
            episodes=settings.update_episodes,
            longest=settings.episode_steps,
        )
        return ReinforceState(weights, self.optimiser.init(weights.params), key, episodes)

    def epsilon(self, step: ScalarLike) -> float:
        """Return the share of random actions in training, which is constant."""
        return self.settings.epsilon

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

    def loss(self, weights: rl.Weights, episodes: rl.Episodes) -> rl.Loss:
        """Return the policy-gradient loss, plus the critic's, less an entropy bonus.

        Without `baseline` the critic is trained only so that it can report a state's value.
        """
        settings, (observation, action, reward, valid) = self.settings, episodes
        returns = rl.discounted_returns(weights.normaliser.rewards(reward), settings.gamma * valid)
        (policy, value, _), weights = rl.forward_train(self.network, weights, observation)
        advantage = returns - jax.lax.stop_gradient(value) if settings.baseline else returns
        if settings.standardise:
            advantage = rl.standardise(advantage, valid)

        # It is the mixture with random actions that chose, and so the one to differentiate.
        log_prob = policy.mixed(settings.epsilon).log_prob(action)
        policy_loss = rl.policy_gradient_loss(log_prob=log_prob, advantage=advantage).mean(
            where=valid
        )
        value_loss = rl.value_loss(value=value, target=returns).mean(where=valid)
        entropy = policy.entropy().mean(where=valid)
        loss = policy_loss + settings.value_weight * value_loss - settings.entropy_weight * entropy
        figures = {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "explained_variance": rl.explained_variance(value=value, target=returns, valid=valid),
        }
        return loss * (valid.sum() if settings.sum_losses else 1), weights, figures

    def update(
        self, state: ReinforceState, rollout: rl.Rollout, step: Int[Array, ""]
    ) -> tuple[ReinforceState, rl.Figures]:
        """Store the rollout, and take a gradient step whenever enough episodes are over."""
        settings, weights = self.settings, state.weights
        normaliser = weights.normaliser.update_rewards(rollout.reward, rollout.done, settings.gamma)
        weights = weights._replace(normaliser=normaliser)
        learning_rate = rl.linear_decay(
            settings.learning_rate,
            settings.learning_rate_decay,
            step=step,
            steps=settings.total_steps,
        )

        def learn(
            learner: rl.TrainState, episodes: rl.Episodes
        ) -> tuple[rl.TrainState, rl.Figures]:
            loss = partial(self.loss, episodes=episodes)
            return rl.gradient_step(learner, loss, self.optimiser, learning_rate)

        learner = rl.TrainState(weights, state.optimiser_state, state.key)
        episodes, (weights, optimiser_state, key), figures = state.episodes.feed(
            rollout, learn, learner
        )

        # Only now, so that learning has seen the inputs that acting saw.
        weights = weights._replace(normaliser=normaliser.update_observations(rollout.observation))
        return ReinforceState(weights, optimiser_state, key, episodes), figures
