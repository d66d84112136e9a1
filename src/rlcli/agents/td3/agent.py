"""Twin delayed deep deterministic policy gradients, TD3 (Fujimoto et al. 2018)."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, ScalarLike

from rlcli import rl
from rlcli.agents.td3.settings import TD3Settings
from rlcli.networks import ActorWithCritics, Torso


class TD3:
    Settings = TD3Settings
    action_spaces = (rl.BoxActions,)
    takes_valid = takes_data = True
    on_policy = False
    hyperparameters = (
        *rl.COMMON_HYPERPARAMETERS,
        *("tau", "action_noise", "target_noise", "target_noise_clip"),
    )

    def __init__(self, settings: TD3Settings, spec: rl.EnvSpec, torso: Torso) -> None:
        self.settings, self.spec = settings, spec
        self.network = ActorWithCritics(torso, settings.hidden, settings.critic_hidden)
        self.noise = rl.CorrelatedNoise(spec.actions.size, settings.noise_correlation)
        self.repeats = rl.RepeatedActions(spec.actions, settings.random_repeat)
        self.optimiser = rl.make_optimiser(settings)

    def init(self, key: PRNGKeyArray, weights: rl.Weights | None = None) -> rl.ReplayState:
        settings, (key, network_key) = self.settings, jax.random.split(key)
        normaliser = rl.Normaliser.from_settings(settings, self.spec)
        weights = weights or rl.init_weights(self.network, network_key, normaliser)
        return rl.ReplayState(
            weights=weights,
            target=weights.variables,
            optimiser_state={part: self.optimiser.init(x) for part, x in weights.params.items()},
            replay=rl.Replay.empty(self.spec, envs=settings.envs, capacity=settings.replay_size),
            key=key,
        )

    def training_carry(self, envs: int) -> rl.Carry:
        return self.noise.initial_carry(envs), self.repeats.initial_carry(envs)

    def epsilon(self, step: ScalarLike) -> Array:
        """Return the share of random actions in training: all in the warm-up, then none."""
        return jnp.less(step, self.settings.warmup_steps).astype(float)

    def pi(self, weights: rl.Weights, observation: rl.Observation) -> Float[Array, "batch actions"]:
        return jnp.tanh(rl.forward(self.network, weights, observation, method="pi")[:, 0])

    def q(
        self,
        weights: rl.Weights,
        observation: rl.Observation,
        action: Float[Array, "batch actions"],
    ) -> Float[Array, "batch 2"]:
        return rl.forward(self.network, weights, observation, method="q", action=action)[..., 0]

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
        action = best = self.pi(weights, observation)
        value = self.q(weights, observation, best)[:, 0] * weights.normaliser.reward_unit
        last_noise, holds = carry or ((), ())
        if sample:
            noise, last_noise = self.noise.draw(last_noise, keys)
            action = jnp.clip(best + self.settings.action_noise * noise, -1, 1)
        action, holds = self.repeats.choose(action, holds, keys, epsilon)
        return rl.Decision(action, best, value, carry and (last_noise, holds))

    def td_target(
        self, state: rl.ReplayState, batch: rl.Transitions, noise: Float[Array, "batch actions"]
    ) -> Float[Array, "batch"]:
        """Return the n-step reward plus the smaller target value of a smoothed action after it."""
        limit, target = self.settings.target_noise_clip, state.target_weights
        smoothing = jnp.clip(self.settings.target_noise * noise, -limit, limit)
        action = jnp.clip(self.pi(target, batch.next_observation) + smoothing, -1, 1)
        q_next = self.q(target, batch.next_observation, action).min(axis=1)
        return batch.reward + batch.discount * q_next

    def critic_loss(
        self, weights: rl.Weights, batch: rl.Transitions, td_target: Float[Array, "batch"]
    ) -> rl.Loss:
        q, weights = rl.forward_train(
            self.network, weights, batch.observation, method="q", action=batch.action
        )
        return rl.value_loss(value=q[..., 0], target=td_target[:, None]).mean(), weights, {}

    def actor_loss(self, weights: rl.Weights, observation: rl.Observation) -> rl.Loss:
        """Return minus the first critic's value of the actor's action (Silver et al. 2014)."""
        outputs, weights = rl.forward_train(self.network, weights, observation, method="pi")
        return -self.q(weights, observation, jnp.tanh(outputs[:, 0]))[:, 0].mean(), weights, {}

    def learn(
        self, state: rl.ReplayState, number: Int[Array, ""], log: rl.Log | None = None
    ) -> tuple[rl.ReplayState, rl.Figures]:
        """Update the critics `policy_delay` times, then the actor and the targets once."""
        settings, size = self.settings, self.settings.update_size
        key, draw_key, noise_key = jax.random.split(state.key, 3)
        batch = rl.draw(
            state,
            draw_key,
            size,
            n_step=settings.n_step,
            gamma=settings.gamma,
            hindsight=settings.hindsight,
            log=log,
        )
        td_target = self.td_target(state, batch, jax.random.normal(noise_key, batch.action.shape))

        learning_rate = rl.learning_rate(
            settings, number * settings.round_steps, settings.total_steps - settings.warmup_steps
        )
        gradient_step = partial(
            rl.gradient_step, optimiser=self.optimiser, learning_rate=learning_rate
        )

        def update_critics(state: rl.ReplayState, rows: Array) -> tuple[rl.ReplayState, rl.Figures]:
            loss = partial(self.critic_loss, batch=rl.take(batch, rows), td_target=td_target[rows])
            return gradient_step(state, loss, part="critics")

        minibatches = jnp.arange(size).reshape(settings.policy_delay, -1)
        state, critics = rl.scan_updates(update_critics, state, minibatches)
        loss = partial(self.actor_loss, observation=rl.take(batch.observation, minibatches[-1]))
        actor_rate = learning_rate * rl.actor_share(
            settings.critic_first, number * settings.round_steps
        )
        state, actor = gradient_step(state, loss, part="actor", learning_rate=actor_rate)

        target = rl.soft_update(state.weights.variables, state.target, settings.tau)
        figures = critics | {
            "loss": critics["loss"] + actor["loss"],
            "value_loss": critics["loss"],
            "policy_loss": actor["loss"],
        }
        return state._replace(target=target, key=key), figures

    def update(
        self, state: rl.ReplayState, rollout: rl.Rollout, step: Int[Array, ""]
    ) -> tuple[rl.ReplayState, rl.Figures]:
        """Store the rollout in the replay, then make the updates that have come due."""
        settings = self.settings
        state = rl.store(state, rollout, gamma=settings.gamma)
        due = partial(rl.updates_due, warmup=settings.warmup_steps, period=settings.round_steps)
        learn = partial(self.learn, log=rollout.log)
        return rl.loop_updates(learn, state, due(step), due(step + rollout.steps))
