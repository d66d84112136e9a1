"""PQN (Gallici et al. 2024): Q-learning with no replay and no target network.

Many environments stand in for the replay, and LayerNorm keeps the bootstrap stable.

    rlcli train examples/pqn.py:PQN --game CartPole-v1
"""

from functools import partial

import flax.linen as nn
import jax

from rlcli import rl
from rlcli.networks import Torso
from rlcli.settings import Fraction, Positive, Settings, setting


class PQNSettings(Settings):
    q_lambda: Fraction = setting(0.95, "PQN", "0..1", "From one-step targets at 0 to long at 1.")
    update_epochs: Positive = setting(4, "PQN", "COUNT", "Passes over each rollout.")
    batch_size: Positive = setting(128, "PQN", "TRANSITIONS", "Of one minibatch.")
    epsilon_end: Fraction = setting(0.2, "PQN", "0..1", "The last share of random actions.")
    epsilon_steps: Positive = setting(100_000, "PQN", "STEPS", "Length of its fall from 1.")


class QNetwork(nn.Module):
    torso: Torso
    hidden: tuple[int, ...]
    actions: int

    @nn.compact
    def __call__(self, inputs, train):
        x = self.torso(inputs, train)
        for width in self.hidden:
            x = nn.relu(nn.LayerNorm()(nn.Dense(width)(x)))
        return nn.Dense(self.actions)(x)


class PQN:
    """Parallelised Q-network: Q(lambda) on fresh rollouts."""

    Settings = PQNSettings
    action_spaces = (rl.DiscreteActions,)
    on_policy = True  # it learns from each rollout before the next is played
    value_based = takes_masks = takes_valid = True
    hyperparameters = (*rl.COMMON_HYPERPARAMETERS, "q_lambda", "epsilon_end", "epsilon_steps")
    presets = {
        "default": {
            "any": {
                **{"steps": 500_000, "epoch_steps": 50_000, "envs": 32, "rollout_steps": 64},
                **{"learning_rate": 1e-4, "learning_rate_decay": 1, "max_gradient_norm": 10},
                **{"hidden": [256, 256], "reward": "normalise", "validation_episodes": 50},
            }
        }
    }

    def __init__(self, settings, spec, torso):
        self.settings, self.spec = settings, spec
        self.network = QNetwork(torso, settings.hidden, spec.actions.size)
        self.optimiser = rl.make_optimiser(settings)

    def init(self, key, weights=None):
        key, network_key = jax.random.split(key)
        normaliser = rl.Normaliser.from_settings(self.settings, self.spec)
        weights = weights or rl.init_weights(self.network, network_key, normaliser)
        return rl.TrainState(weights, self.optimiser.init(weights.params), key)

    def epsilon(self, step):
        """Return the share of random actions in training."""
        end, steps = self.settings.epsilon_end, self.settings.epsilon_steps
        return rl.linear_schedule(1, end, step=step, steps=steps)

    def q(self, weights, observation):
        q = rl.forward(self.network, weights, observation)
        return rl.apply_mask(q, rl.mask_of(observation))

    def act(self, weights, observation, carry, keys, *, epsilon, sample):
        q = self.q(weights, observation) * weights.normaliser.reward_unit
        return rl.Decision(rl.epsilon_greedy(q, keys, epsilon), scores=q, value=q.max(axis=-1))

    def lambda_returns(self, weights, rollout):
        """Return the targets of Q(lambda), which are GAE's with max Q as a state's value."""

        def max_q(observation):
            return self.q(weights, observation).max(axis=-1)

        value = max_q(rollout.observation)
        return value + rl.gae(
            reward=weights.normaliser.rewards(rollout.reward),
            value=value,
            next_value=rl.next_values(max_q, rollout.next_observation, value, rollout.truncated),
            discount=self.settings.gamma * rollout.discount,
            done=rollout.done,
            lambda_=self.settings.q_lambda,
        )

    def loss(self, weights, minibatch):
        """Return half the squared TD error, with the weights and the figures to log."""
        observation, action, target, valid = minibatch
        q, weights = rl.forward_train(self.network, weights, observation)
        td_error = target - rl.q_of(q, action)
        figures = {"td_error": abs(td_error).mean(where=valid)}
        return (td_error**2).mean(where=valid) / 2, weights, figures

    def update(self, state, rollout, step):
        """Compute the rollout's targets, then learn them for some epochs of minibatches."""
        settings, (key, shuffle_key) = self.settings, jax.random.split(state.key)
        state = rl.track_observations(state._replace(key=key), rollout)
        state = rl.track_rewards(state, rollout, settings.gamma)

        target = self.lambda_returns(state.weights, rollout)
        batch = rl.flatten_steps((rollout.observation, rollout.action, target, rollout.valid))
        indices = rl.minibatch_indices(
            shuffle_key, target.size, settings.batch_size, epochs=settings.update_epochs
        )
        learning_rate = rl.learning_rate(settings, step)

        def learn(state, index):
            minibatch = rl.take(batch, index)
            loss = partial(self.loss, minibatch=minibatch)
            return rl.gradient_step(state, loss, self.optimiser, learning_rate, valid=minibatch[-1])

        return rl.scan_updates(learn, state, indices)
