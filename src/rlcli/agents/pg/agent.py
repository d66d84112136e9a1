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
    takes_masks = takes_valid = True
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
        batch = rl.PolicyBatch(observation, action, advantage, returns, valid)

        # It is the mixture with random actions that chose, and so the one to differentiate.
        log_prob = policy.mixed(settings.epsilon).log_prob(action)
        policy_loss = rl.policy_gradient_loss(log_prob=log_prob, advantage=advantage)
        loss, figures = rl.actor_critic_loss(
            settings, batch, policy, value=value, policy_loss=policy_loss
        )
        return loss, weights, figures | {"explained_variance": batch.explained_variance(value)}

    def update(
        self, state: ReinforceState, rollout: rl.Rollout, step: Int[Array, ""]
    ) -> tuple[ReinforceState, rl.Figures]:
        """Store the rollout, and take a gradient step whenever enough episodes are over."""
        learning_rate = rl.learning_rate(self.settings, step)

        def learn(state: rl.TrainState, episodes: rl.Episodes) -> tuple[rl.TrainState, rl.Figures]:
            loss = partial(self.loss, episodes=episodes)
            return rl.gradient_step(state, loss, self.optimiser, learning_rate)

        learner = rl.TrainState(state.weights, state.optimiser_state, state.key)
        learner = rl.track_rewards(learner, rollout, self.settings.gamma)
        episodes, learner, figures = state.episodes.feed(rollout, learn, learner)
        learner = rl.track_observations(learner, rollout)
        return ReinforceState(**learner._asdict(), episodes=episodes), figures
