"""A3C (Mnih et al. 2016), feed-forward or with an LSTM, with its staleness on a fixed schedule.

Each environment is a worker. All start a rollout with the same weights and take their gradients
there. The gradients are then applied in turn, so that of worker i is i updates old.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray, ScalarLike

from rlcli import rl
from rlcli.agents.a3c.settings import A3CSettings
from rlcli.networks import ActorCritic, Torso


class A3C:
    Settings = A3CSettings
    action_spaces = (rl.DiscreteActions, rl.MultiDiscreteActions)
    takes_masks = takes_valid = True
    on_policy = True
    hyperparameters = (
        *rl.COMMON_HYPERPARAMETERS,
        *("gae_lambda", "value_weight", "entropy_weight", "learning_rate_spread"),
    )

    def __init__(self, settings: A3CSettings, spec: rl.EnvSpec, torso: Torso) -> None:
        self.settings, self.spec = settings, spec
        self.network = ActorCritic.from_settings(
            settings, spec, torso, lstm_size=settings.lstm_cells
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

    def loss(self, weights: rl.Weights, batch: rl.PolicyBatch) -> rl.Loss:
        """Return one worker's policy-gradient loss, plus the critic's, less an entropy bonus."""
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
        return loss, weights, figures

    def update(
        self, state: rl.TrainState, rollout: rl.Rollout, step: Int[Array, ""]
    ) -> tuple[rl.TrainState, rl.Figures]:
        """Apply each worker's gradient in turn, all taken at the weights that played."""
        settings, stale = self.settings, state.weights.params
        state = rl.track_rewards(state, rollout, settings.gamma)
        _, value, next_value = self.network.over_rollout(state.weights, rollout)
        batch = rl.gae_batch(settings, state.weights, rollout, value=value, next_value=next_value)

        # The last worker has the full rate, and the first has it divided by the spread.
        spread = settings.learning_rate_spread ** jnp.linspace(0, 1, settings.envs)[::-1]
        rates = rl.learning_rate(settings, step) / spread

        def learn(state: rl.TrainState, worker: Array) -> tuple[rl.TrainState, rl.Figures]:
            own = jax.tree.map(lambda x: x[:, worker, None], batch)
            loss = partial(self.loss, batch=own)
            return rl.gradient_step(
                state, loss, self.optimiser, rates[worker], stale_params=stale, valid=own.valid
            )

        state, figures = rl.scan_updates(learn, state, jnp.arange(settings.envs))
        figures["explained_variance"] = batch.explained_variance(value)
        return rl.track_observations(state, rollout), figures
