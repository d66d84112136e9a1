"""A policy as an ONNX model, from the game's own observations to its own actions."""

import json
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from gymnasium.spaces import Discrete, MultiDiscrete
from jax.flatten_util import ravel_pytree

from rlcli import __version__
from rlcli.evaluation.actor import EvalMode
from rlcli.evaluation.evaluation import Evaluation
from rlcli.evaluation.policy import Policy
from rlcli.export.tensors import INPUT, Port, Tensor, cast, model_of, needed_for, op
from rlcli.export.translation import translate
from rlcli.plugins.tracebacks import user_code
from rlcli.runs.sharing import shareable, shareable_protocol
from rlcli.spaces.observations import observed_spaces

MASK, STATE, ACTION, NEXT_STATE = "mask", "state", "action", "next_state"


def policy_model(evaluation: Evaluation) -> onnx.ModelProto:
    policy = evaluation.policy
    spec, agent = policy.spec, policy.actor.agent
    spaces = observed_spaces(spec.observation_space)
    parts = {name: _input(name, space.dtype, space.shape) for name, space in spaces.items()}
    mask = _input(MASK, bool, (spec.actions.size,))
    state = _input(STATE, np.float32, initial_state(policy).shape)
    # Pixels are floats from the start: ONNX cannot move bytes as words, as our convolutions do.
    types = ["i4" if part.kind == "category" else "f4" for part in jax.tree.leaves(spec.parts)]
    ports, types = [*parts.values(), mask, state], [*types, "bool", "f4"]
    with user_code(agent.kind.name, "in act()"):
        action, next_state = translate(
            lambda *arrays: _decide(policy, *arrays),
            [np.zeros(port.shape, dtype) for port, dtype in zip(ports, types, strict=True)],
            [cast(port.tensor, dtype) for port, dtype in zip(ports, types, strict=True)],
        )
    with jax.enable_x64():  # the network has 32 bits, and the action space may have 64
        example = np.zeros(spec.actions.zeros().shape, "f4" if spec.actions.continuous else "i8")
        (action,) = translate(spec.actions.to_env, [example], [cast(action, example.dtype)])
    inputs = [*parts.values(), *[mask] * (spec.masked and not spec.observes_mask)]
    outputs = [_output(ACTION, action, spec.action_space.dtype, spec.action_space.shape)]
    metadata = _metadata(evaluation)
    if state.tensor in needed_for(action):
        inputs.append(state)
        outputs.append(_output(NEXT_STATE, next_state, state.dtype, state.shape))
        metadata["initial_state"] = json.dumps(initial_state(policy).tolist())
    model = model_of(inputs, outputs)
    model.producer_name, model.producer_version = "rlcli", __version__
    onnx.helper.set_model_props(model, metadata)
    return model


def initial_state(policy: Policy) -> np.ndarray:
    return as_state(policy.actor.agent.initial_carry(1))


def as_state(carry: Any) -> np.ndarray:
    """Return one episode's carry as one vector."""
    return np.asarray(ravel_pytree(carry)[0], np.float32)


def _decide(policy: Policy, *arrays: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the agent's greedy action and the next state, for one example of each input."""
    spec, (*parts, mask, state) = policy.spec, arrays

    def as_batch(x: jax.Array, space: Any) -> jax.Array:
        x = x - space.start if isinstance(space, Discrete | MultiDiscrete) else x
        return x[None] if spec.frames else x[None, None]

    leaves = map(as_batch, parts, observed_spaces(spec.observation_space).values())
    batch = jax.tree.unflatten(jax.tree.structure(spec.parts), leaves)
    if spec.masked:
        masks = spec.observed_mask(batch) != 0 if spec.observes_mask else mask[None]
        batch = spec.with_mask(batch, masks)
    carry, zero = ravel_pytree(policy.actor.agent.initial_carry(1))[1](state), jnp.zeros(1, "u4")
    decision = policy.actor.decide_traced(policy.weights, batch, carry, zero, zero, EvalMode())
    return decision.action[0], ravel_pytree(decision.carry)[0]


def _input(name: str, dtype: Any, shape: Any) -> Port:
    return Port(name, op(INPUT), dtype, shape)


def _output(name: str, tensor: Tensor, dtype: Any, shape: Any) -> Port:
    return Port(name, cast(tensor, dtype), dtype, shape)


def _metadata(evaluation: Evaluation) -> dict[str, str]:
    assert evaluation.saved
    settings, game = evaluation.saved.settings, evaluation.policy.game
    return {
        "agent": shareable(settings.agent),
        "step": str(evaluation.saved.checkpoint.step),
        "game": shareable(settings.game),
        "game_args": json.dumps(shareable(game.args), default=str),
        "wrappers": json.dumps(shareable(settings.wrappers)),
        "preprocessing": shareable_protocol(game),
        "observation_space": str(game.observation_space),
        "action_space": str(game.action_space),
    }
