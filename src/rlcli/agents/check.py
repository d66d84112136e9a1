"""Tracing a user's agent or torso once, so that a mistake in it is named before a run begins."""

from typing import Any

import jax
import jax.numpy as jnp

from rlcli import rl
from rlcli.agents.adapter import AgentAdapter, traced_code
from rlcli.errors import UserError
from rlcli.rl.agent import State
from rlcli.spaces.goals import GoalSteps


def check_agent(agent: AgentAdapter, state: State) -> None:
    """Raise `UserError` unless `act` and `update` work on a `state` of these shapes."""
    name, envs, spec = agent.kind.name, agent.settings.envs, agent.spec
    shape = (agent.settings.rollout_steps, envs)

    def act(hyperparameters: Any, weights: rl.Weights, step: Any) -> tuple[Any, Any]:
        observation, carry = spec.zero_observation(envs), agent.training_carry(envs)
        key = jax.random.key(0)
        scores, value = jnp.zeros((envs, spec.actions.size)), jnp.zeros(envs)
        wanted = rl.Decision(spec.actions.zeros(envs), scores, value, carry)
        return agent.explore(hyperparameters, weights, observation, carry, key, step), wanted

    def update(hyperparameters: Any, state: State, extras: Any, valid: Any, step: Any) -> State:
        observation, zeros = spec.zero_observation(*shape), jnp.zeros(shape)
        kept = agent.training_carry(envs), extras
        carry, extras = jax.tree.map(lambda x: jnp.repeat(x[None], shape[0], axis=0), kept)
        action, no = spec.actions.zeros(*shape), jnp.zeros(shape, bool)
        rollout = rl.Rollout(observation, action, zeros, no, no, zeros, observation, carry)
        rollout = rollout._replace(valid=valid, extras=extras)
        if agent.settings.is_offline:
            batch = rl.Transitions(observation, action, zeros, zeros, observation)
            return agent.update(hyperparameters, state, rl.take(batch, 0), step)[0]
        if spec.goals:
            info = jax.tree.map(lambda x: jnp.full(shape, x), spec.goals.no_info)
            rollout = rollout._replace(goals=GoalSteps(info, zeros, zeros, zeros))
        return agent.update(hyperparameters, state, rollout, step)[0]

    step = jax.ShapeDtypeStruct((), jnp.int32)
    with traced_code(name, "in act()"):
        decision, wanted = jax.eval_shape(act, agent.hyperparameters, state.weights, step)
    if not isinstance(decision, rl.Decision):
        raise UserError(f"{name}.act must return an rl.Decision(action, scores, value).")
    rows = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((envs, *x.shape[1:]), x.dtype), decision.extras
    )
    rule = f"{name}.act must return an rl.Decision for {envs} observations"
    _compare(decision, wanted._replace(extras=rows), rule)
    valid = jax.ShapeDtypeStruct(shape, bool) if agent.takes_valid else None
    with traced_code(name, "in update()"):
        updated = jax.eval_shape(update, agent.hyperparameters, state, rows, valid, step)
    _compare(updated, state, f"{name}.update must return a state like the one that it was given")


def _compare(given: Any, wanted: Any, rule: str) -> None:
    """Raise `UserError` with the `rule`, and the first array whose type or shape breaks it."""

    def described(tree: Any) -> dict[str, str]:
        leaves = jax.tree.leaves_with_path(tree)
        return {jax.tree_util.keystr(path): f"{x.dtype}{list(x.shape)}" for path, x in leaves}

    ours, theirs = described(wanted), described(given)
    for path in ours | theirs:
        if ours.get(path) != theirs.get(path):
            found, needed = theirs.get(path, "missing"), ours.get(path, "nothing")
            raise UserError(f"{rule}: {path.lstrip('.')} is {found}, where {needed} belongs.")
