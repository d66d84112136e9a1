"""A policy and a value from the observations of one environment, in order."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from rlcli.networks.dense import Dense, hidden_layers
from rlcli.networks.torso import Inputs, torso
from rlcli.settings.actor_critic import ActorCriticSettings

Carry = tuple[Float[Array, "cells"], ...]  # an LSTM's two states, or nothing


class Outputs(NamedTuple):
    """`policy` holds logits, or the means of continuous actions. `memory` follows each step."""

    policy: Float[Array, "time actions"]
    value: Float[Array, "time"]
    memory: Any


class ForgetfulLSTM(nn.Module):
    """One step of an LSTM, which hands on a blank state where an episode has ended."""

    @nn.compact
    def __call__(self, carry: Carry, x: Array, ended: Bool[Array, ""]) -> tuple[Carry, Carry]:
        after, _ = nn.OptimizedLSTMCell(len(carry[0]), name="cell")(carry, x)  # type: ignore[arg-type]
        return jax.tree.map(lambda state: jnp.where(ended, 0, state), after), after


class Tower(nn.Module):
    settings: ActorCriticSettings
    widths: tuple[int, ...]

    @nn.compact
    def __call__(
        self, inputs: Inputs, carry: Carry, ended: Bool[Array, "time"]
    ) -> tuple[Float[Array, "time features"], Carry]:
        x = hidden_layers(torso(inputs, self.settings), self.widths, self.settings)
        if not carry:
            return x, ()
        lstm = nn.scan(ForgetfulLSTM, variable_broadcast="params", split_rngs={"params": False})
        _, (cell, hidden) = lstm(name="lstm")(carry, x, ended)
        return hidden, (cell, hidden)


class ActorCriticNetwork(nn.Module):
    settings: ActorCriticSettings
    actions: int

    @nn.compact
    def __call__(
        self, inputs: Inputs, memory: dict[str, Carry], ended: Bool[Array, "time"]
    ) -> Outputs:
        """`memory` has a carry for each tower: `shared`, or `actor` and `critic`."""
        settings, features, after = self.settings, {}, {}
        for name, carry in memory.items():
            own = settings.critic_hidden if name == "critic" else None
            tower = Tower(settings, settings.hidden if own is None else own, name=name)
            features[name], after[name] = tower(inputs, carry, ended)
        actor, critic = (features["shared" if settings.shared else n] for n in ("actor", "critic"))
        policy = Dense(self.actions, settings, gain=0.01, name="policy")(actor)
        return Outputs(policy, Dense(1, settings, gain=1, name="value")(critic)[:, 0], after)
