"""What the policy agents share: the network, acting, advantages and the loss.

Each agent adds one method, `improve`, which says what is done with a rollout.
"""

import math
from abc import ABC, abstractmethod
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, ScalarLike, Shaped

from rlcli.rl.distributions import Categorical, Distribution, Gaussian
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
from rlcli.rl.returns import generalised_advantages, standardised
from rlcli.rl.normalisers import Returns, Scaler
from rlcli.rl.specs import Task
from rlcli.networks.actor_critic import ActorCriticNetwork
from rlcli.settings.actor_critic import ActorCriticSettings

SettingsT = TypeVar("SettingsT", bound=ActorCriticSettings)


class PolicyState(NamedTuple):
    weights: Weights
    optimiser: optax.OptState
    returns: Returns
    step: Int[Array, ""]
    key: PRNGKeyArray
    episodes: Any = ()  # of the agents that wait for whole ones


class Experience(NamedTuple):
    """Sequences of steps with what they teach, each array beginning [sequence, time].

    `target` is for the critic. `log_probability` is the action's when it was played.
    """

    observation: Observation
    memory: Memory
    action: Shaped[Array, "sequence time *action"]
    ended: Bool[Array, "sequence time"]
    valid: Bool[Array, "sequence time"]
    advantage: Float[Array, "sequence time"]
    target: Float[Array, "sequence time"]
    log_probability: Float[Array, "sequence time"]


class ActorCritic(ABC, Generic[SettingsT]):
    on_policy = True

    def __init__(self, settings: SettingsT, task: Task) -> None:
        self.settings, self.task = settings, task
        self.network = ActorCriticNetwork(settings, task.actions)
        self.scaler = Scaler(settings, task)
        self.optimiser = Optimiser(settings, span=settings.total_steps)

    def init(self, key: PRNGKeyArray, start: Weights | None = None) -> PolicyState:
        key, network_key = jax.random.split(key)
        if start is None:
            scales = self.scaler.neutral()
            example = self.scaler.inputs(scales, self.task.blank(1)), self.blank_memory()
            parameters = self.network.init(network_key, *example, jnp.zeros(1, bool))["params"]
            if self.task.continuous:
                log_std = math.log(self.settings.initial_std)  # type: ignore[attr-defined]
                parameters["log_std"] = jnp.full(self.task.actions, log_std, jnp.float32)
            start = Weights(parameters, scales)
        optimiser, step = self.optimiser.init(start.network), jnp.zeros((), jnp.int32)
        return PolicyState(start, optimiser, self.scaler.no_returns(), step, key)

    def act(
        self,
        weights: Weights,
        memory: Memory,
        observation: Observation,
        key: PRNGKeyArray,
        epsilon: ScalarLike,
        sample: bool,
    ) -> Decision:
        policy, value, memory = self.consider(weights, observation, memory)
        explore_key, action_key = jax.random.split(key)
        action = policy.sample(action_key) if sample else policy.best()
        if isinstance(epsilon, Array) or epsilon:  # a draw costs more than a small network does
            explores = jax.random.uniform(explore_key) < epsilon
            action = jnp.where(explores, policy.uniform(action_key), action)
        return Decision(action, policy.scores(), value * weights.scales.reward_unit(), memory)

    def learn(self, state: PolicyState, rollout: Rollout) -> tuple[PolicyState, Learned]:
        scales, returns = self.scaler.measure_rewards(
            state.weights.scales, state.returns, rollout.reward, rollout.ended
        )
        state = state._replace(weights=state.weights._replace(scales=scales), returns=returns)
        clipped = rollout._replace(reward=self.scaler.clipped(rollout.reward))
        state, learned = self.improve(state, jax.tree.map(lambda x: x.swapaxes(0, 1), clipped))
        # Only now, so that learning has seen the inputs that acting saw.
        weights = state.weights._replace(
            scales=self.scaler.measure_inputs(scales, rollout.observation)
        )
        return state._replace(weights=weights, step=state.step + rollout.reward.size), learned

    @abstractmethod
    def improve(self, state: PolicyState, rollout: Rollout) -> tuple[PolicyState, Learned]:
        """Learn from a rollout whose arrays begin [env, time]."""

    def blank_memory(self) -> Memory:
        return dict.fromkeys(["shared"] if self.settings.shared else ["actor", "critic"], ())

    def epsilon(self, step: ArrayLike) -> float | None:
        return None

    def actor(self, state: PolicyState) -> Weights:
        return state.weights

    def policy(self, state: PolicyState) -> Weights:
        return state.weights

    def unroll(
        self, weights: Weights, observation: Observation, memory: Memory, ended: Bool[Array, "time"]
    ) -> tuple[Distribution, Float[Array, "time"], Memory]:
        """The policy, the value and the memory after each step, from the memory at the first."""
        inputs = self.scaler.inputs(weights.scales, observation)
        outputs: Any = self.network.apply({"params": weights.network}, inputs, memory, ended)
        if self.task.continuous:
            log_std = jnp.broadcast_to(weights.network["log_std"], outputs.policy.shape)
            return Gaussian(outputs.policy, log_std), outputs.value, outputs.memory
        return Categorical(jax.nn.log_softmax(outputs.policy)), outputs.value, outputs.memory

    def consider(
        self, weights: Weights, observation: Observation, memory: Memory
    ) -> tuple[Distribution, Float[Array, ""], Memory]:
        """The same for a single step."""
        sequence = jax.tree.map(lambda x: x[None], observation)
        unrolled = self.unroll(weights, sequence, memory, jnp.zeros(1, bool))
        return jax.tree.map(lambda x: x[0], unrolled)

    def bootstrapped(self, weights: Weights, rollout: Rollout, lambda_: float) -> Experience:
        """Each environment's steps as a sequence, with generalised advantages."""
        policy, value, memory = self._unroll_all(weights, rollout)

        def values_after(first: int) -> Float[Array, "env _"]:
            later = jax.tree.map(lambda x: x[:, first:], (rollout.next_observation, memory))
            return jax.vmap(jax.vmap(partial(self.consider, weights)))(*later)[1]

        # A step leads to the next one's state, whose value is known, unless a time limit cut in.
        next_values = jax.lax.cond(
            (rollout.ended & ~rollout.terminated).any(),
            lambda: values_after(0),
            lambda: jnp.hstack([value[:, 1:], values_after(-1)]),
        )
        advantage = jax.vmap(
            partial(generalised_advantages, gamma=self.settings.gamma, lambda_=lambda_)
        )(
            rewards=rollout.reward / weights.scales.reward_unit(),
            values=value,
            next_values=next_values,
            terminated=rollout.terminated,
            ended=rollout.ended,
        )
        return Experience(
            observation=rollout.observation,
            memory=rollout.memory,
            action=rollout.action,
            ended=rollout.ended,
            valid=jnp.ones_like(rollout.ended),
            advantage=advantage,
            target=advantage + value,
            log_probability=policy.log_probability(rollout.action),
        )

    def objective(
        self, policy: Distribution, experience: Experience, step: Int[Array, ""]
    ) -> Float[Array, "sequence time"]:
        """What the actor maximises: its gradient is the policy gradient (Williams 1992)."""
        return policy.log_probability(experience.action) * experience.advantage

    def loss(
        self, parameters: Parameters, state: PolicyState, experience: Experience
    ) -> Float[Array, ""]:
        settings, valid = self.settings, experience.valid
        if settings.standardise:
            experience = experience._replace(advantage=standardised(experience.advantage, valid))
        policy, value, _ = self._unroll_all(state.weights._replace(network=parameters), experience)
        losses = (
            settings.value_weight * (experience.target - value) ** 2
            - self.objective(policy, experience, state.step)
            - settings.entropy_weight * policy.entropy()
        )
        return losses.sum(where=valid) if settings.sum_losses else losses.mean(where=valid)

    def descend(
        self,
        state: PolicyState,
        experience: Experience,
        *,
        taken_at: Parameters | None = None,
        rate_share: ArrayLike = 1,
    ) -> tuple[PolicyState, Float[Array, ""]]:
        """One update and its loss. The gradient is `taken_at` the current weights by default."""
        current = state.weights.network
        loss, gradient = jax.value_and_grad(self.loss)(taken_at or current, state, experience)
        network, optimiser = self.optimiser.step(
            current, state.optimiser, gradient, at=state.step, rate_share=rate_share
        )
        weights = state.weights._replace(network=network)
        return state._replace(weights=weights, optimiser=optimiser), loss

    def _unroll_all(
        self, weights: Weights, sequences: Rollout | Experience
    ) -> tuple[Distribution, Float[Array, "sequence time"], Memory]:
        first_memory = jax.tree.map(lambda x: x[:, 0], sequences.memory)
        unroll = jax.vmap(partial(self.unroll, weights))
        return unroll(sequences.observation, first_memory, sequences.ended)
