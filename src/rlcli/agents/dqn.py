"""Deep Q-learning. Double targets, dueling streams, n-step returns and priorities are settings."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, ScalarLike, Shaped

from rlcli.agents.interface import Decision, Learned, Memory, Rollout, Task
from rlcli.agents.optimisers import make_optimiser
from rlcli.agents.replay import Batch, Replay
from rlcli.agents.rules import importance_weights, q_target
from rlcli.agents.scales import Scales
from rlcli.networks.q_network import QNetwork
from rlcli.settings.dqn import DQNSettings

Parameters = Any
SMALLEST_ERROR = 1e-3  # keeps a transition that is predicted perfectly in the draw


class QWeights(NamedTuple):
    network: Parameters
    scales: Scales


class DQNState(NamedTuple):
    online: Parameters
    target: Parameters
    average: Parameters
    optimiser: optax.OptState
    scales: Scales
    replay: Replay
    step: Int[Array, ""]
    key: PRNGKeyArray


class DQN:
    def __init__(self, settings: DQNSettings, task: Task) -> None:
        self.settings, self.task = settings, task
        self.network = QNetwork(
            convolutions=settings.convolutions,
            hidden=settings.hidden,
            dueling=settings.dueling,
            actions=task.actions,
            frame_differences=settings.frame_differences,
            profiles=settings.profiles,
        )
        learning_steps = settings.total_steps - settings.warmup_steps
        self.optimiser = make_optimiser(settings, learning_steps // settings.update_steps)

    def init(self, key: PRNGKeyArray) -> DQNState:
        key, network_key = jax.random.split(key)
        online = self.network.init(network_key, jnp.zeros((1, *self.task.observation_shape)))
        return DQNState(
            online=online["params"],
            target=online["params"],
            average=online["params"],
            optimiser=self.optimiser.init(online["params"]),
            scales=Scales.neutral(self.task),
            replay=Replay.empty(self.task, self.settings.envs, self.settings.replay_size),
            step=jnp.zeros((), jnp.int32),
            key=key,
        )

    def act(
        self,
        weights: QWeights,
        memory: Memory,
        observation: Shaped[Array, "stack *frame"],
        key: PRNGKeyArray,
        epsilon: ScalarLike,
    ) -> Decision:
        inputs = weights.scales.inputs(observation[None], self.settings.input_gain)
        q = self._q(weights.network, inputs)[0] * weights.scales.reward_unit()
        explore_key, action_key = jax.random.split(key)
        random_action = jax.random.randint(action_key, (), 0, self.task.actions)
        action = jnp.where(jax.random.uniform(explore_key) < epsilon, random_action, q.argmax())
        return Decision(action, scores=q, value=q.max(), memory=memory)

    def learn(self, state: DQNState, rollout: Rollout) -> tuple[DQNState, Learned]:
        settings, before = self.settings, state.step
        scales = state.scales
        if settings.centre_input:
            scales = scales.with_frames(rollout, before, until=settings.warmup_steps)
        if settings.reward == "scale":
            scales = scales.with_rewards(rollout)
        if settings.reward == "clip":
            rollout = rollout._replace(reward=jnp.clip(rollout.reward, -1, 1))
        step = before + rollout.reward.size
        state = state._replace(scales=scales, replay=state.replay.add(rollout), step=step)

        first, last = self._updates_due(before), self._updates_due(step)
        state, loss = jax.lax.fori_loop(first, last, self._update, (state, jnp.zeros(())))

        # A run shorter than the average would otherwise save mostly its initial weights.
        span = jnp.minimum(settings.average_steps, (step - settings.warmup_steps) / 10)
        newest_share = rollout.reward.size / jnp.maximum(span, rollout.reward.size)
        average = optax.incremental_update(state.online, state.average, newest_share)
        return state._replace(average=average), Learned(updates=last - first, loss=loss)

    def blank_memory(self) -> Memory:
        return ()

    def epsilon(self, step: int) -> float:
        settings = self.settings
        if step < settings.warmup_steps:
            return 1.0
        fallen = min((step - settings.warmup_steps) / settings.epsilon_steps, 1.0)
        return (1 - fallen) * settings.epsilon_start + fallen * settings.epsilon_end

    def actor(self, state: DQNState) -> QWeights:
        return QWeights(state.online, state.scales)

    def policy(self, state: DQNState) -> QWeights:
        return QWeights(state.average, state.scales)

    def loss(
        self, online: Parameters, state: DQNState, batch: Batch, weights: Float[Array, "batch"]
    ) -> tuple[Float[Array, ""], Float[Array, "batch"]]:
        """The loss of `online`, and the temporal-difference errors behind it."""
        inputs = partial(state.scales.inputs, gain=self.settings.input_gain)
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

    def _q(
        self, parameters: Parameters, inputs: Float[Array, "batch stack *frame"]
    ) -> Float[Array, "batch actions"]:
        return jnp.asarray(self.network.apply({"params": parameters}, inputs))

    def _updates_due(self, step: Int[Array, ""]) -> Int[Array, ""]:
        return jnp.maximum(step - self.settings.warmup_steps, 0) // self.settings.update_steps

    def _update(
        self, number: Int[Array, ""], carry: tuple[DQNState, Float[Array, ""]]
    ) -> tuple[DQNState, Float[Array, ""]]:
        settings, (state, total_loss) = self.settings, carry
        key, draw_key = jax.random.split(state.key)
        priorities = state.replay.priorities
        index = priorities.draw(draw_key, settings.batch_size)
        stack = self.task.observation_shape[0]
        batch = state.replay.read(index, stack=stack, n_step=settings.n_step, gamma=settings.gamma)
        weights = importance_weights(priorities.get(index), settings.importance_exponent)

        with_gradient = jax.value_and_grad(self.loss, has_aux=True)
        (loss, errors), gradient = with_gradient(state.online, state, batch, weights)
        change, optimiser = self.optimiser.update(gradient, state.optimiser, state.online)
        online = optax.apply_updates(state.online, change)
        priority = (jnp.abs(errors) + SMALLEST_ERROR) ** settings.priority_exponent
        state = state._replace(
            online=online,
            target=self._moved_target(online, state.target, number),
            optimiser=optimiser,
            replay=state.replay._replace(priorities=priorities.set(index, priority)),
            key=key,
        )
        return state, total_loss + loss

    def _moved_target(
        self, online: Parameters, target: Parameters, number: Int[Array, ""]
    ) -> Parameters:
        """The target, moved once for each of its periods that ended with update `number`."""
        settings = self.settings
        start = number * settings.update_steps
        periods = (start % settings.target_steps + settings.update_steps) // settings.target_steps
        return optax.incremental_update(online, target, 1 - (1 - settings.tau) ** periods)
