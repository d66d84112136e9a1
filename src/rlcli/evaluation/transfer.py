"""A policy that learned from a log alone, in a game whose spaces are not quite the log's.

A CSV file's observations are one flat vector, and its actions span only the values that it has.
"""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from rlcli import rl
from rlcli.agents.adapter import AgentAdapter
from rlcli.spaces.masks import without_mask
from rlcli.spaces.observations import flattening_order, observed_spaces


class InGame:
    """Stands for the agent in an `Actor`. Its decisions are in the terms of the game's `spec`.

    Actions keep their units. A continuous one is clipped, and rounded for a discrete game.
    """

    def __init__(self, inner: AgentAdapter, spec: rl.EnvSpec) -> None:
        self.inner, self.own, self.spec = inner, inner.spec, spec
        self.kind, self.settings, self.value_based = inner.kind, inner.settings, inner.value_based
        self.initial_carry = inner.initial_carry

    @property
    def agent(self) -> Self:
        return self

    def fits(self) -> bool:
        own, spec = self.own, self.spec
        size = sum(
            math.prod(x.shape or ()) for x in observed_spaces(spec.observation_space).values()
        )
        is_flat = own.observation_space.shape == (size,) and own.parts.dtype == "float32"
        if not (is_flat or (own.parts, own.stack) == (spec.parts, spec.stack)):
            return False
        if math.prod(own.action_space.shape or ()) != math.prod(spec.action_space.shape or ()):
            return False
        if own.actions.continuous:
            return True
        (low, high), each = _ends(spec.actions), _values(own.actions)
        return all(low[n] <= x[0] and x[-1] <= high[n] for n, x in enumerate(each))

    def act(self, weights: rl.Weights, observation: rl.Observation, *rest: Any, **mode: Any) -> Any:
        own, mask = self.own.actions, rl.mask_of(observation)
        actions: Any = self.spec.actions
        seen, places = self._flat(without_mask(observation)), None
        if not (own.continuous or actions.continuous):
            firsts = np.cumsum([0, *actions.choices[:-1]]) - _ends(actions)[0]
            places = np.concatenate([x + at for x, at in zip(_values(own), firsts, strict=True)])
            seen = self.own.with_mask(seen, None if mask is None else mask[:, places])
        decision = self.inner.agent.act(weights, seen, *rest, **mode)
        values = jax.vmap(own.to_env)(decision.action).reshape(len(decision.value), -1)
        low, high = (jnp.asarray(x)[None] for x in _ends(actions))
        if actions.continuous:
            action = jnp.clip(
                (2 * values - low - high) / jnp.where(high > low, high - low, 1), -1, 1
            )
            return decision._replace(action=action, scores=action)
        action = (jnp.clip(jnp.round(values), low, high) - low).astype(jnp.int32)
        action = action.reshape(actions.zeros(len(values)).shape)
        if mask is not None:  # the log may have none of the actions that are allowed here
            is_allowed = jax.vmap(lambda row, x: row[actions.positions(x)].all())(mask, action)
            action = jax.vmap(jnp.where)(
                is_allowed, action, jax.vmap(actions.sample)(rest[1], mask)
            )
        scores = jnp.zeros((len(values), actions.size))
        if places is not None:
            scores = scores.at[:, places].set(jnp.nan_to_num(decision.scores))
        return decision._replace(action=action, scores=scores)

    def _flat(self, observation: rl.Observation) -> rl.Observation:
        if (self.own.parts, self.own.stack) == (self.spec.parts, self.spec.stack):
            return observation
        space = self.spec.observation_space
        parts = dict(zip(observed_spaces(space), jax.tree.leaves(observation), strict=True))
        columns = (
            parts[name].reshape(len(parts[name]), 1, -1)
            + np.reshape(getattr(leaf, "start", 0), (1, 1, -1))
            for name, leaf in flattening_order(space)
        )
        return jnp.concatenate([each.astype(jnp.float32) for each in columns], axis=-1)


def _values(actions: Any) -> list[np.ndarray]:
    """Return what each part of a discrete action may be."""
    if isinstance(actions, rl.DiscreteActions):
        return [actions.to_env(np.arange(actions.size)).astype(int)]
    return [np.arange(n) + start for n, start in zip(actions.choices, actions.start, strict=True)]


def _ends(actions: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest and the highest value of each part of an action."""
    if actions.continuous:
        return actions.space.low.ravel(), actions.space.high.ravel()
    each = _values(actions)
    return np.array([x[0] for x in each]), np.array([x[-1] for x in each])
