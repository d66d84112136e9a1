"""A policy and a state's value from an observation, with or without an LSTM."""

import math
from dataclasses import replace
from typing import Any, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, ScalarLike

from rlcli import rl
from rlcli.networks.dense import Dense, hidden_layers
from rlcli.networks.torso import Inputs, Torso
from rlcli.rl import Carry, Distribution, EnvSpec
from rlcli.settings.policy import PolicySettings
from rlcli.spaces.actions import ActionSpec


class Outputs(NamedTuple):
    """`carry` is the LSTMs' state after each step."""

    policy: Distribution
    value: Float[Array, "batch"]
    carry: Carry


class ActorCritic(nn.Module):
    """A policy head and a value head, on one `shared` trunk or on one each.

    A continuous policy is a Gaussian whose deviation starts at `initial_std`, is learned, and does
    not depend on the state. An `lstm_size` above 0 ends each trunk with an LSTM. A discrete policy
    gives no probability to what an action mask forbids. A `central` critic also sees the state of a
    game for several players (Yu et al. 2022).
    """

    torso: Torso
    actions: ActionSpec
    hidden: tuple[int, ...]
    critic_hidden: tuple[int, ...] | None = None
    shared: bool = False
    initial_std: float = 1.0
    lstm_size: int = 0
    central: bool = False

    @classmethod
    def from_settings(
        cls, settings: PolicySettings, spec: EnvSpec, torso: Torso, **others: Any
    ) -> Self:
        widths = settings.hidden, settings.critic_hidden
        return cls(
            torso, spec.actions, *widths, settings.shared, central=settings.has_teams, **others
        )

    @nn.nowrap
    def initial_carry(self, envs: int) -> Carry:
        """Return the LSTMs' state at the start of an episode."""
        zeros = jnp.zeros((envs, self.lstm_size))
        return dict.fromkeys(self._trunks(), (zeros, zeros)) if self.lstm_size else ()

    @nn.compact
    def __call__(
        self,
        inputs: Inputs,
        train: bool = False,
        carry: Carry = None,
        done: Bool[Array, "time env"] | None = None,
    ) -> Outputs:
        """With `done`, the batch is a flattened [time, env], and `carry` is that of its first step.

        Without it, each row is a single step, from its own row of `carry`.
        """
        features, after, layers = [], {}, self.torso.layers
        for name, hidden in self._trunks().items():
            torso = replace(self.torso, sees_state=self.central and name == "critic")
            trunk = Trunk(torso, hidden, self.lstm_size, name=name)
            x, after[name] = trunk(inputs, train, carry[name] if carry else None, done)
            features.append(x)
        logits = Dense(self.actions.size, layers, gain=0.01, name="policy")(features[0])
        value = Dense(1, layers, gain=1, name="value")(features[-1])[:, 0]
        policy = self._policy(rl.apply_mask(logits, rl.mask_of(inputs)))
        return Outputs(policy, value, after if self.lstm_size else ())

    @nn.nowrap
    def over_rollout(
        self, weights: rl.Weights, rollout: rl.Rollout
    ) -> tuple[Distribution, Float[Array, "time env"], Float[Array, "time env"]]:
        """Return the policy and the value at each step, and the value of the state it led to."""
        policy, value, next_carry = rl.forward(
            self, weights, rollout.observation, carry=rl.take(rollout.carry, 0), done=rollout.done
        )
        return policy, value, self.next_values(weights, rollout, value, next_carry)

    @nn.nowrap
    def next_values(
        self,
        weights: rl.Weights,
        rollout: rl.Rollout,
        value: Float[Array, "time env"],
        carry: Carry,
    ) -> Float[Array, "time env"]:
        """Return the value of the state that each step led to. `carry` is that after the step."""

        def value_of(state: tuple[rl.Observation, Carry]) -> Array:
            return rl.forward(self, weights, state[0], carry=state[1]).value

        return rl.next_values(value_of, (rollout.next_observation, carry), value, rollout.truncated)

    @nn.nowrap
    def held_back(self, after: rl.Weights, before: rl.Weights, share: ScalarLike) -> rl.Weights:
        """Return the weights `after` a gradient step, of which the policy's keep only a `share`."""
        critics = {name: after.params[name] for name in after.params.keys() & {"critic", "value"}}
        return after.with_params(rl.soft_update(after.params, before.params, share) | critics)

    @nn.nowrap
    def _trunks(self) -> dict[str, tuple[int, ...]]:
        """Return the widths of each trunk's dense layers, the actor's first."""
        critic = self.hidden if self.critic_hidden is None else self.critic_hidden
        return {"shared": self.hidden} if self.shared else {"actor": self.hidden, "critic": critic}

    @nn.nowrap
    def _policy(self, logits: Float[Array, "batch actions"]) -> Distribution:
        if isinstance(self.actions, rl.DiscreteActions):
            return rl.Categorical.from_logits(logits)
        if isinstance(self.actions, rl.MultiDiscreteActions):
            return rl.MultiCategorical.from_logits(logits, self.actions.choices)
        start = nn.initializers.constant(math.log(self.initial_std))
        log_std = self.param("log_std", start, (self.actions.size,))
        return rl.Gaussian(mean=logits, log_std=jnp.broadcast_to(log_std, logits.shape))


class Trunk(nn.Module):
    """A torso, dense layers, and perhaps an LSTM. It returns features, and the carry after them."""

    torso: Torso
    hidden: tuple[int, ...]
    lstm_size: int

    @nn.compact
    def __call__(
        self, inputs: Inputs, train: bool, carry: Carry, done: Bool[Array, "time env"] | None
    ) -> tuple[Float[Array, "batch features"], Carry]:
        x = hidden_layers(self.torso(inputs, train), self.hidden, self.torso.layers)
        if not self.lstm_size:
            return x, ()
        done = jnp.zeros((1, len(x)), bool) if done is None else done
        shape = (done.shape[1], self.lstm_size)
        carry = tuple(state.reshape(shape) for state in carry or (jnp.zeros(shape),) * 2)
        lstm = nn.scan(ResettingLSTM, variable_broadcast="params", split_rngs={"params": False})
        _, states = lstm(self.lstm_size, name="lstm")(carry, x.reshape(*done.shape, -1), done)
        cell, hidden = (state.reshape(len(x), -1) for state in states)
        return hidden, (cell, hidden)


class ResettingLSTM(nn.Module):
    """One step of an LSTM, which hands on zeros where an episode is done."""

    size: int

    @nn.compact
    def __call__(self, carry: Carry, x: Array, done: Bool[Array, "env"]) -> tuple[Carry, Carry]:
        after, _ = nn.OptimizedLSTMCell(self.size, name="cell")(carry, x)
        return jax.tree.map(lambda state: jnp.where(done[:, None], 0, state), after), after
