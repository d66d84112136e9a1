"""Proximal policy optimisation (Schulman et al. 2017): many clipped updates from each rollout."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, ScalarLike

from rlcli import rl
from rlcli.agents.ppo.settings import PPOSettings
from rlcli.networks import ActorCritic, Torso


class Extras(NamedTuple):
    """What acting computed. `value` is in the network's units, and `next_carry` is never reset."""

    log_prob: Float[Array, "*batch"]
    value: Float[Array, "*batch"]
    next_carry: rl.Carry


class PPOState(NamedTuple):
    weights: rl.Weights
    optimiser_state: optax.OptState
    key: PRNGKeyArray
    visits: rl.Visits | None


class PPO:
    Settings = PPOSettings
    action_spaces = (rl.DiscreteActions, rl.MultiDiscreteActions, rl.BoxActions)
    takes_masks = takes_valid = True
    on_policy = True
    hyperparameters = (
        *rl.COMMON_HYPERPARAMETERS,
        *("gae_lambda", "clip_range", "clip_decay", "value_weight", "entropy_weight"),
        "entropy_decay",
    )

    def __init__(self, settings: PPOSettings, spec: rl.EnvSpec, torso: Torso) -> None:
        self.settings, self.spec = settings, spec
        self.network = ActorCritic.from_settings(
            settings, spec, torso, initial_std=settings.initial_std, lstm_size=settings.lstm_cells
        )
        self.optimiser = rl.make_optimiser(settings)

    def init(self, key: PRNGKeyArray, weights: rl.Weights | None = None) -> PPOState:
        key, network_key = jax.random.split(key)
        normaliser = rl.Normaliser.from_settings(self.settings, self.spec)
        weights = weights or rl.init_weights(self.network, network_key, normaliser)
        visits = rl.Visits.none() if self.settings.novelty else None
        return PPOState(weights, self.optimiser.init(weights.params), key, visits)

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
        extras = Extras(policy.log_prob(action), value, carry)
        value *= weights.normaliser.reward_unit
        return rl.Decision(action, policy.scores(), value, carry, extras)

    def loss(
        self,
        weights: rl.Weights,
        batch: rl.PolicyBatch,
        clip_range: ScalarLike,
        entropy_weight: ScalarLike | None = None,
    ) -> rl.Loss:
        """Return the clipped surrogate loss, plus the critic's, less an entropy bonus (eq. 9)."""
        settings, advantage = self.settings, batch.advantage
        if settings.standardise:
            advantage = rl.standardise(advantage, batch.valid)
        (policy, value, _), weights = rl.forward_train(
            self.network, weights, batch.observation, carry=rl.take(batch.carry, 0), done=batch.done
        )
        log_ratio = policy.log_prob(batch.action) - batch.log_prob
        ratio = jnp.exp(log_ratio)
        policy_loss = rl.clipped_surrogate_loss(
            ratio=ratio, advantage=advantage, clip_range=clip_range
        )
        loss, figures = rl.actor_critic_loss(
            settings,
            batch,
            policy,
            value=value,
            policy_loss=policy_loss,
            entropy_weight=entropy_weight,
        )
        figures["approx_kl"] = rl.approx_kl(log_ratio).mean(where=batch.valid)
        figures["clip_fraction"] = (abs(ratio - 1) > clip_range).mean(where=batch.valid)
        return loss, weights, figures

    def update(
        self, state: PPOState, rollout: rl.Rollout, step: Int[Array, ""]
    ) -> tuple[PPOState, rl.Figures]:
        """Estimate the rollout's advantages, then learn from it for some epochs of minibatches."""
        settings, (log_prob, value, next_carry) = self.settings, rollout.extras
        state = rl.track_rewards(state, rollout, settings.gamma)
        if state.visits:
            visits, bonus = state.visits.add(rollout, normaliser := state.weights.normaliser)
            weight = rl.final_decay(settings, settings.novelty, 1, step) * normaliser.reward_unit
            state = state._replace(visits=visits)
            rollout = rollout._replace(reward=rollout.reward + weight * bonus)
        next_value = self.network.next_values(state.weights, rollout, value, next_carry)
        batch = rl.gae_batch(
            settings, state.weights, rollout, value=value, next_value=next_value, log_prob=log_prob
        )
        learning_rate = rl.learning_rate(settings, step)
        clip_range = rl.final_decay(settings, settings.clip_range, settings.clip_decay, step)
        entropy_weight = rl.final_decay(
            settings, settings.entropy_weight, settings.entropy_decay, step
        )
        time, envs = value.shape
        actor_share = rl.actor_share(settings.critic_first, step)
        if settings.is_recurrent:
            take, count, size = take_sequences, envs, max(settings.batch_size // time, 1)
        else:
            take, count, size = take_steps, envs * time, settings.batch_size

        def learn(state: PPOState, index: Array) -> tuple[PPOState, rl.Figures]:
            minibatch = take(batch, index)
            loss = partial(
                self.loss, batch=minibatch, clip_range=clip_range, entropy_weight=entropy_weight
            )
            after, figures = rl.gradient_step(
                state, loss, self.optimiser, learning_rate, valid=minibatch.valid
            )
            if settings.critic_first:
                weights = self.network.held_back(after.weights, state.weights, actor_share)
                after = after._replace(weights=weights)
            return after, figures

        if size < count:
            key, shuffle_key = jax.random.split(state.key)
            state = state._replace(key=key)
            indices = rl.minibatch_indices(shuffle_key, count, size, epochs=settings.update_epochs)
        else:  # one minibatch is the whole rollout
            indices = jnp.tile(jnp.arange(count), (settings.update_epochs, 1))
        if target_kl := settings.target_kl:
            state, figures = rl.scan_updates_until(
                learn, state, indices, lambda figures: figures["approx_kl"] > 1.5 * target_kl
            )
        else:
            state, figures = rl.scan_updates(learn, state, indices)
        figures["explained_variance"] = batch.explained_variance(value)
        return rl.track_observations(state, rollout), figures


def take_steps(batch: rl.PolicyBatch, index: Int[Array, "steps"]) -> rl.PolicyBatch:
    """Return a minibatch of single steps, which are numbered one environment after another."""
    env, time = jnp.divmod(index, len(batch.advantage))
    return jax.tree.map(lambda x: x[time, env], batch._replace(done=None))


def take_sequences(batch: rl.PolicyBatch, index: Int[Array, "envs"]) -> rl.PolicyBatch:
    """Return a minibatch for an LSTM: all the steps of some environments, in order."""
    return jax.tree.map(lambda x: x[:, index], batch)
