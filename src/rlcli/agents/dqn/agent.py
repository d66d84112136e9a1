"""Deep Q-learning (Mnih et al. 2015).

Double targets, dueling streams, n-step returns, prioritised replay and a distributional head are
settings.
"""

from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, ScalarLike

from rlcli import rl
from rlcli.agents.dqn.settings import DQNSettings
from rlcli.networks import QNetwork, Torso

SMALLEST_ERROR = 1e-3  # keeps a transition that is predicted perfectly in the draw


class DQNState(NamedTuple):
    weights: rl.Weights  # of the online network
    target: rl.Variables
    average: rl.Variables  # a moving average of the online network
    optimiser_state: optax.OptState
    replay: rl.Replay
    key: PRNGKeyArray


class DQN:
    Settings = DQNSettings
    action_spaces = (rl.DiscreteActions, rl.MultiDiscreteActions)
    most_combinations = 512  # of a MultiDiscrete's choices: each has its own output
    takes_masks = takes_valid = takes_data = True
    on_policy = False
    value_based = True
    hyperparameters = (
        *rl.COMMON_HYPERPARAMETERS,
        *("tau", "importance_exponent", "epsilon_start", "epsilon_end", "epsilon_steps"),
        "gamma_start",
    )

    def __init__(self, settings: DQNSettings, spec: rl.EnvSpec, torso: Torso) -> None:
        self.settings, self.spec = settings, spec
        self.actions = cast(rl.DiscreteActions | rl.MultiDiscreteActions, spec.actions)
        bins, shared = settings.value_bins, settings.shared_streams
        self.network = QNetwork(
            torso, settings.hidden, self.actions.combinations, settings.dueling, bins, shared
        )
        scale = settings.value_limit, settings.value_symlog
        self.histogram = rl.Histogram(bins, *scale) if bins else None
        self.repeats = rl.RepeatedActions(self.actions, settings.random_repeat)
        self.optimiser = rl.make_optimiser(settings)

    def init(self, key: PRNGKeyArray, weights: rl.Weights | None = None) -> DQNState:
        settings, (key, network_key) = self.settings, jax.random.split(key)
        normaliser = rl.Normaliser.from_settings(settings, self.spec)
        weights = weights or rl.init_weights(self.network, network_key, normaliser)
        return DQNState(
            weights=weights,
            target=weights.variables,
            average=weights.variables,
            optimiser_state=self.optimiser.init(weights.params),
            replay=rl.Replay.empty(self.spec, envs=settings.envs, capacity=settings.replay_size),
            key=key,
        )

    def training_carry(self, envs: int) -> rl.Carry:
        return self.repeats.initial_carry(envs)

    def epsilon(self, step: ScalarLike) -> Array:
        """Return the share of random actions in training: all in the warm-up, then ever fewer."""
        settings, since = self.settings, step - self.settings.warmup_steps
        falling = rl.linear_schedule(
            settings.epsilon_start, settings.epsilon_end, step=since, steps=settings.epsilon_steps
        )
        return jnp.where(jnp.less(since, 0), 1, falling)

    def horizon(self, step: ScalarLike) -> tuple[ScalarLike, ScalarLike]:
        """Return n and gamma, `step` steps after the warm-up (Schwarzer et al. 2023)."""
        settings = self.settings
        if not settings.anneal_steps:
            return settings.n_step, settings.gamma
        annealed = partial(rl.exponential_schedule, step=step, steps=settings.anneal_steps)
        n_step = annealed(settings.n_step_start, settings.n_step).round()
        return n_step, 1 - annealed(1 - settings.gamma_start, 1 - settings.gamma)

    def eval_weights(self, state: DQNState) -> rl.Weights:
        """Return the weights that are validated and saved."""
        if self.settings.average_steps:
            return state.weights._replace(variables=state.average)
        return state.weights

    def q(self, weights: rl.Weights, observation: rl.Observation) -> Float[Array, "batch actions"]:
        """Return each action's value, in the network's units. A forbidden one's is -inf."""
        outputs, mask = rl.forward(self.network, weights, observation), rl.mask_of(observation)
        q = self.histogram.mean(outputs) if self.histogram else outputs
        return q if mask is None else rl.apply_mask(q, self.actions.allowed_combinations(mask))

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
        q = self.q(weights, observation) * weights.normaliser.reward_unit
        if carry:
            best, mask = self.actions.action_of(q.argmax(axis=-1)), rl.mask_of(observation)
            action, carry = self.repeats.choose(best, carry, keys, epsilon, mask)
        else:
            action = self.actions.action_of(rl.epsilon_greedy(q, keys, epsilon))
        return rl.Decision(action, self.actions.best_by_choice(q), q.max(axis=-1), carry)

    def td_target(self, state: DQNState, minibatch: rl.Transitions) -> Float[Array, "batch"]:
        """Return the n-step reward plus the discounted value of the state after it."""
        target_weights = state.weights._replace(variables=state.target)
        q_next_target = self.q(target_weights, minibatch.next_observation)
        reward = minibatch.reward / state.weights.normaliser.reward_unit
        if not self.settings.double:
            return rl.q_learning_target(
                reward=reward, discount=minibatch.discount, q_next_target=q_next_target
            )
        return rl.double_q_target(
            reward=reward,
            discount=minibatch.discount,
            q_next_online=self.q(state.weights, minibatch.next_observation),
            q_next_target=q_next_target,
        )

    def loss(
        self,
        weights: rl.Weights,
        minibatch: rl.Transitions,
        td_target: Float[Array, "batch"],
        importance: Float[Array, "batch"],
    ) -> rl.Loss:
        """Return the Huber, squared or cross-entropy loss, with the size of each TD error."""
        outputs, weights = rl.forward_train(self.network, weights, minibatch.observation)
        action = self.actions.combination_of(minibatch.action)
        if self.histogram:
            logits = jax.vmap(rl.take)(outputs, action)
            td_error = td_target - self.histogram.mean(logits)
            loss = self.histogram.loss(logits=logits, target=td_target)
        else:
            td_error = td_target - rl.q_of(outputs, action)
            penalty = optax.huber_loss if self.settings.loss == "huber" else optax.squared_error
            loss = penalty(td_error)
        return (importance * loss).mean(), weights, {"td_error": abs(td_error)}

    def learn(
        self, state: DQNState, number: Int[Array, ""], log: rl.Log | None = None
    ) -> tuple[DQNState, rl.Figures]:
        """Take gradient step `number` of the run, on a minibatch from the replay."""
        settings, replay = self.settings, state.replay
        key, sample_key = jax.random.split(state.key)
        if settings.priority_exponent:
            index = replay.priorities.sample(sample_key, settings.batch_size)
            priority = replay.priorities.get(index)
            importance = rl.importance_weights(priority, settings.importance_exponent)
        else:
            index = replay.sample_uniform(sample_key, settings.batch_size)
            importance = jnp.ones(settings.batch_size)
        n_step, gamma = self.horizon(number * settings.update_steps)
        window: Any = {"n_step": settings.longest_n_step, "gamma": gamma, "cut_to": n_step}
        minibatch = replay.read(index, stack=self.spec.stack, **window)
        if settings.hindsight:
            (key, goal_key), normaliser = jax.random.split(key), state.weights.normaliser
            minibatch = rl.relabel(minibatch, replay, index, goal_key, normaliser, **window)
        if log:
            key, log_key = jax.random.split(key)
            logged = log.draw(log_key, settings.batch_size // 2, stack=self.spec.stack, **window)
            minibatch, importance = rl.half_from_log(minibatch, logged), importance.at[1::2].set(1)

        learning_rate = rl.learning_rate(settings, number, self._updates_due(settings.total_steps))
        td_target = self.td_target(state, minibatch)
        loss = partial(self.loss, minibatch=minibatch, td_target=td_target, importance=importance)
        state, figures = rl.gradient_step(state, loss, self.optimiser, learning_rate)

        if settings.priority_exponent:
            priority = (figures["td_error"] + SMALLEST_ERROR) ** settings.priority_exponent
            own = slice(None, None, 2 if log else 1)
            replay = replay._replace(priorities=replay.priorities.set(index[own], priority[own]))
        figures["td_error"] = figures["td_error"].mean()

        # The target moves once for each of its periods that ended with this step. Unlike a `cond`,
        # a loop that does not run leaves the weights in their place.
        start = number * settings.update_steps % settings.target_steps
        periods = (start + settings.update_steps) // settings.target_steps
        move = partial(rl.soft_update, state.weights.variables, tau=settings.tau)
        target = jax.lax.fori_loop(0, periods, lambda _, target: move(target), state.target)
        return state._replace(target=target, replay=replay, key=key), figures

    def update(
        self, state: DQNState, rollout: rl.Rollout, step: Int[Array, ""]
    ) -> tuple[DQNState, rl.Figures]:
        """Store the rollout in the replay, then take the gradient steps that have come due."""
        settings, size = self.settings, rollout.steps
        priority = state.replay.priorities.largest() if settings.priority_exponent else 1.0
        state = rl.store(state, rollout, gamma=settings.gamma, priority=priority)

        first, last = self._updates_due(step), self._updates_due(step + size)
        state, figures = rl.loop_updates(partial(self.learn, log=rollout.log), state, first, last)

        if settings.average_steps:
            # A run shorter than the average would otherwise save mostly its initial weights.
            span = jnp.minimum(settings.average_steps, (step + size - settings.warmup_steps) / 10)
            tau = size / jnp.maximum(span, jnp.maximum(size, 1))
            state = state._replace(
                average=rl.soft_update(state.weights.variables, state.average, tau)
            )
        return state, figures

    def _updates_due(self, step: ScalarLike) -> Int[Array, ""]:
        settings = self.settings
        return rl.updates_due(step, warmup=settings.warmup_steps, period=settings.update_steps)
