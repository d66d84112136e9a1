"""Soft actor-critic (Haarnoja et al. 2018). With `quantiles` it is TQC (Kuznetsov et al. 2020)."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, ScalarLike

from rlcli import rl
from rlcli.agents.sac.settings import SACSettings
from rlcli.networks import ActorWithCritics, Torso

LOG_STD_RANGE = (-20, 2)


class SAC:
    Settings = SACSettings
    action_spaces = (rl.BoxActions,)
    takes_valid = takes_data = True
    on_policy = False
    hyperparameters = (*rl.COMMON_HYPERPARAMETERS, "tau", "initial_temperature", "target_entropy")

    def __init__(self, settings: SACSettings, spec: rl.EnvSpec, torso: Torso) -> None:
        self.settings, self.spec = settings, spec
        widths = settings.hidden, settings.critic_hidden
        outputs = settings.quantiles or 1
        self.network = ActorWithCritics(torso, *widths, actor_outputs=2, critic_outputs=outputs)
        self.noise = rl.CorrelatedNoise(spec.actions.size, settings.noise_correlation)
        self.repeats = rl.RepeatedActions(spec.actions, settings.random_repeat)
        self.optimiser = rl.make_optimiser(settings)

    def init(self, key: PRNGKeyArray, weights: rl.Weights | None = None) -> rl.ReplayState:
        settings, (key, network_key) = self.settings, jax.random.split(key)
        if weights is None:
            normaliser = rl.Normaliser.from_settings(settings, self.spec)
            weights = rl.init_weights(self.network, network_key, normaliser)
            temperature = {"log": jnp.log(jnp.float32(settings.initial_temperature))}
            weights = weights.with_params(weights.params | {"temperature": temperature})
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

    def policy(self, outputs: Float[Array, "batch 2 actions"]) -> rl.SquashedGaussian:
        return rl.SquashedGaussian(outputs[:, 0], jnp.clip(outputs[:, 1], *LOG_STD_RANGE))

    def temperature(self, weights: rl.Weights) -> Float[Array, ""]:
        return jnp.exp(weights.params["temperature"]["log"])

    def q(
        self,
        weights: rl.Weights,
        observation: rl.Observation,
        action: Float[Array, "batch actions"],
    ) -> Float[Array, "batch 2 quantiles"]:
        """Return each critic's value, or its quantiles."""
        return rl.forward(self.network, weights, observation, method="q", action=action)

    def value(self, q: Float[Array, "batch 2 quantiles"]) -> Float[Array, "batch"]:
        """Return what the actor maximises: the critics' lower bound, or the quantiles' mean."""
        return q.mean(axis=(1, 2)) if self.settings.quantiles else self.lower_bound(q)[:, 0]

    def lower_bound(self, q: Float[Array, "batch 2 1"]) -> Float[Array, "batch 1"]:
        """Return the critics' mean less `pessimism` deviations (Moskovitz et al. 2021).

        At 1, that is the smaller value, as in clipped double Q-learning.
        """
        smaller = q.min(axis=1)
        deviation = q.mean(axis=1) - smaller
        return smaller - (self.settings.pessimism - 1) * deviation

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
        policy = self.policy(rl.forward(self.network, weights, observation, method="pi"))
        action = policy.mode()
        value = self.value(self.q(weights, observation, action)) * weights.normaliser.reward_unit
        last_noise, holds = carry or ((), ())
        if sample:
            noise, last_noise = self.noise.draw(last_noise, keys)
            action, _ = policy.action_of(noise)
        action, holds = self.repeats.choose(action, holds, keys, epsilon)
        return rl.Decision(action, policy.mode(), value, carry and (last_noise, holds))

    def td_target(
        self, state: rl.ReplayState, batch: rl.Transitions, noise: Float[Array, "batch actions"]
    ) -> Float[Array, "batch targets"]:
        """Return the n-step reward plus the discounted soft value of the state after it."""
        outputs = rl.forward(self.network, state.weights, batch.next_observation, method="pi")
        action, log_prob = self.policy(outputs).action_of(noise)
        q_next = self.q(state.target_weights, batch.next_observation, action)
        if self.settings.quantiles:
            q_next = rl.truncated_quantiles(q_next, dropped=self.settings.dropped_quantiles)
        else:
            q_next = self.lower_bound(q_next)
        if self.settings.entropy_backup:
            q_next -= self.temperature(state.weights) * log_prob[:, None]
        return batch.reward[:, None] + batch.discount[:, None] * q_next

    def critic_loss(
        self, weights: rl.Weights, batch: rl.Transitions, td_target: Float[Array, "batch targets"]
    ) -> rl.Loss:
        q, weights = rl.forward_train(
            self.network, weights, batch.observation, method="q", action=batch.action
        )
        if self.settings.quantiles:
            loss = rl.quantile_loss(quantiles=q, targets=td_target[:, None])
        else:
            loss = rl.value_loss(value=q[..., 0], target=td_target)
        return loss.mean(), weights, {}

    def actor_loss(
        self, weights: rl.Weights, observation: rl.Observation, noise: Float[Array, "batch actions"]
    ) -> rl.Loss:
        outputs, weights = rl.forward_train(self.network, weights, observation, method="pi")
        action, log_prob = self.policy(outputs).action_of(noise)
        q = self.q(weights, observation, action)
        loss = self.temperature(weights) * log_prob - self.value(q)
        return loss.mean(), weights, {"entropy": -log_prob.mean()}

    def temperature_loss(self, weights: rl.Weights, entropy: Float[Array, ""]) -> rl.Loss:
        """Return a loss that raises the temperature while the entropy is below its target."""
        surplus = entropy - self.settings.target_entropy * self.spec.actions.size
        loss = weights.params["temperature"]["log"] * surplus
        return loss, weights, {"temperature": self.temperature(weights)}

    def learn(
        self, state: rl.ReplayState, number: Int[Array, ""], log: rl.Log | None = None
    ) -> tuple[rl.ReplayState, rl.Figures]:
        """Update the critics `policy_delay` times, then the actor, temperature and targets once."""
        settings, size = self.settings, self.settings.update_size
        key, draw_key, noise_key = jax.random.split(state.key, 3)
        noise = jax.random.normal(noise_key, (size + settings.batch_size, self.spec.actions.size))
        batch = rl.draw(
            state,
            draw_key,
            size,
            n_step=settings.n_step,
            gamma=settings.gamma,
            hindsight=settings.hindsight,
            log=log,
        )
        td_target = self.td_target(state, batch, noise[:size])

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
        observation = rl.take(batch.observation, minibatches[-1])
        loss = partial(self.actor_loss, observation=observation, noise=noise[size:])
        actor_rate = learning_rate * rl.actor_share(
            settings.critic_first, number * settings.round_steps
        )
        state, actor = gradient_step(state, loss, part="actor", learning_rate=actor_rate)
        loss = partial(self.temperature_loss, entropy=actor["entropy"])
        state, temperature = gradient_step(
            state, loss, part="temperature", learning_rate=actor_rate
        )

        target = rl.soft_update(state.weights.variables, state.target, settings.tau)
        figures = critics | {
            "loss": critics["loss"] + actor["loss"],
            "value_loss": critics["loss"],
            "policy_loss": actor["loss"],
            "temperature_loss": temperature["loss"],
            "temperature": temperature["temperature"],
            "entropy": actor["entropy"],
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
