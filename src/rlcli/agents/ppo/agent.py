"""Proximal policy optimisation (Schulman et al. 2017): many clipped updates from each rollout."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, ScalarLike, Shaped

from rlcli import rl
from rlcli.agents.ppo.settings import PPOSettings
from rlcli.networks import ActorCritic, Torso


class Batch(NamedTuple):
    """Steps with what they teach. `log_prob` is the action's when it was played.

    For an LSTM they are sequences of [time, env], and `carry` is its state as each began.
    """

    observation: rl.Observation
    action: Shaped[Array, "*batch _"]
    log_prob: Float[Array, "*batch"]
    advantage: Float[Array, "*batch"]
    value_target: Float[Array, "*batch"]
    done: Bool[Array, "time env"] | None = None
    carry: rl.Carry = None


class PPO:
    Settings = PPOSettings
    action_spaces = (rl.DiscreteActions, rl.MultiDiscreteActions, rl.BoxActions)
    takes_masks = True
    on_policy = True
    hyperparameters = (
        *rl.COMMON_HYPERPARAMETERS,
        *("gae_lambda", "clip_range", "clip_decay", "value_weight", "entropy_weight"),
    )

    def __init__(self, settings: PPOSettings, spec: rl.EnvSpec, torso: Torso) -> None:
        self.settings, self.spec = settings, spec
        self.network = ActorCritic.from_settings(
            settings, spec, torso, initial_std=settings.initial_std, lstm_size=settings.lstm_cells
        )
        self.optimiser = rl.make_optimiser(settings)

    def init(self, key: PRNGKeyArray, weights: rl.Weights | None = None) -> rl.TrainState:
        key, network_key = jax.random.split(key)
        normaliser = rl.Normaliser.from_settings(self.settings, self.spec)
        weights = weights or rl.init_weights(self.network, network_key, normaliser)
        return rl.TrainState(weights, self.optimiser.init(weights.params), key)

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

    def loss(self, weights: rl.Weights, minibatch: Batch, clip_range: ScalarLike) -> rl.Loss:
        """Return the clipped surrogate loss, plus the critic's, less an entropy bonus (eq. 9)."""
        settings, advantage = self.settings, minibatch.advantage
        if settings.standardise:
            advantage = rl.standardise(advantage)
        (policy, value, _), weights = rl.forward_train(
            self.network, weights, minibatch.observation, carry=minibatch.carry, done=minibatch.done
        )
        log_ratio = policy.log_prob(minibatch.action) - minibatch.log_prob
        ratio = jnp.exp(log_ratio)

        policy_loss = rl.clipped_surrogate_loss(
            ratio=ratio, advantage=advantage, clip_range=clip_range
        ).mean()
        value_loss = rl.value_loss(value=value, target=minibatch.value_target).mean()
        entropy = policy.entropy().mean()
        loss = policy_loss + settings.value_weight * value_loss - settings.entropy_weight * entropy
        figures = {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "approx_kl": rl.approx_kl(log_ratio).mean(),
            "clip_fraction": (abs(ratio - 1) > clip_range).mean(),
        }
        return loss * (value.size if settings.sum_losses else 1), weights, figures

    def update(
        self, state: rl.TrainState, rollout: rl.Rollout, step: Int[Array, ""]
    ) -> tuple[rl.TrainState, rl.Figures]:
        """Estimate the rollout's advantages, then learn from it for some epochs of minibatches."""
        settings, weights = self.settings, state.weights
        normaliser = weights.normaliser.update_rewards(rollout.reward, rollout.done, settings.gamma)
        state = state._replace(weights=weights._replace(normaliser=normaliser))

        policy, value, next_value = self.network.over_rollout(weights, rollout)
        advantage = rl.gae(
            reward=normaliser.rewards(rollout.reward),
            value=value,
            next_value=next_value,
            discount=settings.gamma * rollout.discount,
            done=rollout.done,
            lambda_=settings.gae_lambda,
        )
        log_prob, value_target = policy.log_prob(rollout.action), advantage + value
        batch = Batch(rollout.observation, rollout.action, log_prob, advantage, value_target)
        if settings.lstm_cells:  # what is shuffled is each environment's whole sequence
            batch, count = batch._replace(done=rollout.done, carry=rollout.carry), settings.envs
            each = max(settings.batch_size // settings.rollout_steps, 1)
        else:
            batch, count, each = rl.flatten_steps(batch), value.size, settings.batch_size

        decayed = partial(rl.linear_decay, step=step, steps=settings.total_steps)
        learning_rate = decayed(settings.learning_rate, settings.learning_rate_decay)
        clip_range = decayed(settings.clip_range, settings.clip_decay)

        def learn(state: rl.TrainState, index: Array) -> tuple[rl.TrainState, rl.Figures]:
            if settings.lstm_cells:
                minibatch = jax.tree.map(lambda x: x[:, index], batch) if shuffles else batch
                minibatch = minibatch._replace(carry=rl.take(minibatch.carry, 0))
            else:
                minibatch = rl.take(batch, index) if shuffles else batch
            loss = partial(self.loss, minibatch=minibatch, clip_range=clip_range)
            return rl.gradient_step(state, loss, self.optimiser, learning_rate)

        indices = jnp.arange(settings.update_epochs)
        if shuffles := each < count:  # else one minibatch is the whole rollout
            key, shuffle_key = jax.random.split(state.key)
            state = state._replace(key=key)
            indices = rl.minibatch_indices(shuffle_key, count, each, epochs=settings.update_epochs)
        if target_kl := settings.target_kl:
            state, figures = rl.scan_updates_until(
                learn, state, indices, lambda figures: figures["approx_kl"] > 1.5 * target_kl
            )
        else:
            state, figures = rl.scan_updates(learn, state, indices)
        figures["explained_variance"] = rl.explained_variance(value=value, target=value_target)

        # Only now, so that learning has seen the inputs that acting saw.
        normaliser = normaliser.update_observations(rollout.observation)
        return state._replace(weights=state.weights._replace(normaliser=normaliser)), figures
