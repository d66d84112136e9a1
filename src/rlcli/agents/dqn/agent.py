"""Deep Q-learning. Double targets, dueling streams, n-step returns and priorities are settings."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, ScalarLike

from rlcli.rl.agent import (
    Decision,
    Learned,
    Memory,
    Observation,
    Parameters,
    Rollout,
    Weights,
)
from rlcli.rl.optimisers import Optimiser
from rlcli.rl.replay import Batch, Replay
from rlcli.rl.returns import importance_weights, q_target
from rlcli.rl.normalisers import Returns, Scaler, Scales
from rlcli.rl.specs import Task
from rlcli.networks.q_network import QNetwork
from rlcli.networks.torso import Inputs
from rlcli.settings.dqn import DQNSettings

SMALLEST_ERROR = 1e-3  # keeps a transition that is predicted perfectly in the draw


class DQNState(NamedTuple):
    online: Parameters
    target: Parameters
    average: Parameters
    optimiser: optax.OptState
    scales: Scales
    returns: Returns
    replay: Replay
    step: Int[Array, ""]
    key: PRNGKeyArray


class DQN:
    on_policy = False

    def __init__(self, settings: DQNSettings, task: Task) -> None:
        self.settings, self.task = settings, task
        self.network, self.scaler = QNetwork(settings, task.actions), Scaler(settings, task)
        learning_steps = settings.total_steps - settings.warmup_steps
        self.optimiser = Optimiser(settings, span=learning_steps // settings.update_steps)

    def init(self, key: PRNGKeyArray, start: Weights | None = None) -> DQNState:
        key, network_key = jax.random.split(key)
        if start is None:
            scales = self.scaler.neutral()
            inputs = self.scaler.inputs(scales, self.task.blank(1))
            start = Weights(self.network.init(network_key, inputs)["params"], scales)
        return DQNState(
            online=start.network,
            target=start.network,
            average=start.network,
            optimiser=self.optimiser.init(start.network),
            scales=start.scales,
            returns=self.scaler.no_returns(),
            replay=Replay.empty(self.task, self.settings.envs, self.settings.replay_size),
            step=jnp.zeros((), jnp.int32),
            key=key,
        )

    def act(
        self,
        weights: Weights,
        memory: Memory,
        observation: Observation,
        key: PRNGKeyArray,
        epsilon: ScalarLike,
        sample: bool,
    ) -> Decision:
        inputs = self.scaler.inputs(weights.scales, jax.tree.map(lambda x: x[None], observation))
        q = self._q(weights.network, inputs)[0] * weights.scales.reward_unit()
        explore_key, action_key = jax.random.split(key)
        random_action = jax.random.randint(action_key, (), 0, self.task.actions)
        action = jnp.where(jax.random.uniform(explore_key) < epsilon, random_action, q.argmax())
        return Decision(action, scores=q, value=q.max(), memory=memory)

    def learn(self, state: DQNState, rollout: Rollout) -> tuple[DQNState, Learned]:
        settings, before = self.settings, state.step
        scales = self.scaler.measure_inputs(state.scales, rollout.observation)
        scales, returns = self.scaler.measure_rewards(
            scales, state.returns, rollout.reward, rollout.ended
        )
        rollout = rollout._replace(reward=self.scaler.clipped(rollout.reward))
        newest = state.replay.priorities.largest() if settings.priority_exponent else 1.0
        replay = state.replay.add(rollout, priority=newest)
        step = before + rollout.reward.size
        state = state._replace(scales=scales, returns=returns, replay=replay, step=step)

        first, last = self._updates_due(before), self._updates_due(step)
        state, loss = jax.lax.fori_loop(first, last, self._update, (state, jnp.zeros(())))
        if settings.average_steps:
            # A run shorter than the average would otherwise save mostly its initial weights.
            span = jnp.minimum(settings.average_steps, (step - settings.warmup_steps) / 10)
            newest_share = rollout.reward.size / jnp.maximum(span, rollout.reward.size)
            average = optax.incremental_update(state.online, state.average, newest_share)
            state = state._replace(average=average)
        return state, Learned(updates=last - first, loss=loss)

    def blank_memory(self) -> Memory:
        return ()

    def epsilon(self, step: ArrayLike) -> Array:
        settings, since = self.settings, jnp.asarray(step) - self.settings.warmup_steps
        fallen = jnp.minimum(since / settings.epsilon_steps, 1)
        falling = (1 - fallen) * settings.epsilon_start + fallen * settings.epsilon_end
        return jnp.where(since < 0, 1, falling)

    def actor(self, state: DQNState) -> Weights:
        return Weights(state.online, state.scales)

    def policy(self, state: DQNState) -> Weights:
        return Weights(state.average if self.settings.average_steps else state.online, state.scales)

    def loss(
        self, online: Parameters, state: DQNState, batch: Batch, weights: Float[Array, "batch"]
    ) -> tuple[Float[Array, ""], Float[Array, "batch"]]:
        """The loss of `online`, and the temporal-difference errors behind it."""
        inputs = partial(self.scaler.inputs, state.scales)
        next_inputs = inputs(batch.next_observation)
        valuer = self._q(state.target, next_inputs)
        target = jax.vmap(q_target)(
            reward=batch.reward / state.scales.reward_unit(),
            discount=batch.discount,
            chooser=self._q(state.online, next_inputs) if self.settings.double else valuer,
            valuer=valuer,
        )
        q = self._q(online, inputs(batch.observation))
        errors = target - q[jnp.arange(len(q)), batch.action]
        penalty = optax.huber_loss if self.settings.loss == "huber" else optax.squared_error
        return (weights * penalty(errors)).mean(), errors

    def _q(self, parameters: Parameters, inputs: Inputs) -> Float[Array, "batch actions"]:
        return jnp.asarray(self.network.apply({"params": parameters}, inputs))

    def _updates_due(self, step: Int[Array, ""]) -> Int[Array, ""]:
        return jnp.maximum(step - self.settings.warmup_steps, 0) // self.settings.update_steps

    def _update(
        self, number: Int[Array, ""], carry: tuple[DQNState, Float[Array, ""]]
    ) -> tuple[DQNState, Float[Array, ""]]:
        settings, (state, total_loss) = self.settings, carry
        key, draw_key = jax.random.split(state.key)
        replay, size, stack = state.replay, settings.batch_size, self.task.stack
        if settings.priority_exponent:
            index = replay.priorities.draw(draw_key, size)
            weights = importance_weights(replay.priorities.get(index), settings.importance_exponent)
        else:
            index, weights = replay.draw_evenly(draw_key, size), jnp.ones(size)
        batch = replay.read(index, stack=stack, n_step=settings.n_step, gamma=settings.gamma)

        with_gradient = jax.value_and_grad(self.loss, has_aux=True)
        (loss, errors), gradient = with_gradient(state.online, state, batch, weights)
        online, optimiser = self.optimiser.step(state.online, state.optimiser, gradient, at=number)
        if settings.priority_exponent:
            priority = (jnp.abs(errors) + SMALLEST_ERROR) ** settings.priority_exponent
            replay = replay._replace(priorities=replay.priorities.set(index, priority))
        target = self._moved_target(online, state.target, number)
        state = state._replace(
            online=online, target=target, optimiser=optimiser, replay=replay, key=key
        )
        return state, total_loss + loss

    def _moved_target(
        self, online: Parameters, target: Parameters, number: Int[Array, ""]
    ) -> Parameters:
        """The target, moved once for each of its periods that ended with update `number`."""
        settings = self.settings
        start = number * settings.update_steps
        periods = (start % settings.target_steps + settings.update_steps) // settings.target_steps
        # Unlike a `cond`, a loop that does not run leaves the weights in their place.
        return jax.lax.fori_loop(
            0, periods, lambda _, old: optax.incremental_update(online, old, settings.tau), target
        )
