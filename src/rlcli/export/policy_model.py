"""A policy as an ONNX model, from the game's own observations to its own actions."""

import json
import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from gymnasium.spaces import Discrete, MultiDiscrete
from jax.flatten_util import ravel_pytree

from rlcli import __version__
from rlcli.errors import UserError
from rlcli.evaluation.actor import EvalMode
from rlcli.evaluation.evaluation import Evaluation
from rlcli.evaluation.policy import Policy
from rlcli.export.tensors import INPUT, Port, Tensor, cast, model_of, needed_for, op
from rlcli.export.translation import translate
from rlcli.plugins.tracebacks import user_code
from rlcli.runs.sharing import shareable, shareable_protocol
from rlcli.spaces.actions import action_spec
from rlcli.spaces.observations import map_parts, observed_spaces
from rlcli.spaces.players import MASK_PART, PLAYER

MASK, STATE, ACTION, NEXT_STATE = "mask", "state", "action", "next_state"
PROBABILITIES = "probabilities"  # to draw from, where a player must not be predictable


class Interface(NamedTuple):
    """A model's spaces: the game's or, of several players, those of one or of all alike."""

    observation_space: Any
    action_space: Any
    takes_mask: bool
    takes_player: bool = False

    @classmethod
    def of(cls, policy: Policy) -> Self:
        spec, players = policy.spec, policy.spec.players
        if not players:
            return cls(spec.observation_space, spec.action_space, spec.masked > spec.observes_mask)
        if policy.player is None and any(players.policies):
            raise UserError(
                "The players' spaces differ, and so do their policies.\n"
                f"Name one with --player: {', '.join(players.names)}."
            )
        number = policy.player or 0
        takes_mask = spec.masked and players.have_masks and not players.observes_mask(number)
        spaces = players.observation_spaces[number], players.action_spaces[number]
        return cls(*spaces, takes_mask, policy.player is None)


def policy_model(evaluation: Evaluation) -> onnx.ModelProto:
    policy = evaluation.policy
    own, agent = Interface.of(policy), policy.actor.agent
    actions, spaces = action_spec(own.action_space), observed_spaces(own.observation_space)
    parts = {name: _input(name, space.dtype, space.shape) for name, space in spaces.items()}
    mask, player = _input(MASK, bool, (actions.size,)), _input(PLAYER, np.int64, ())
    state = _input(STATE, np.float32, initial_state(policy).shape)
    # Pixels are floats from the start: ONNX cannot move bytes as words, as our convolutions do.
    types = ["i4" if isinstance(x, Discrete | MultiDiscrete) else "f4" for x in spaces.values()]
    ports, types = [*parts.values(), mask, player, state], [*types, "bool", "i4", "f4"]
    with user_code(agent.kind.name, "in act()"):
        action, next_state, scores = translate(
            lambda *arrays: _decide(policy, own, *arrays),
            [np.zeros(port.shape, dtype) for port, dtype in zip(ports, types, strict=True)],
            [cast(port.tensor, dtype) for port, dtype in zip(ports, types, strict=True)],
        )
    with jax.enable_x64():  # the network has 32 bits, and the action space may have 64
        example = np.zeros(actions.zeros().shape, "f4" if actions.continuous else "i8")
        (action,) = translate(actions.to_env, [example], [cast(action, example.dtype)])
    inputs = [*parts.values(), *[mask] * own.takes_mask, *[player] * own.takes_player]
    outputs = [_output(ACTION, action, own.action_space.dtype, own.action_space.shape)]
    if policy.spec.players and agent.settings.samples_in_test and not actions.continuous:
        outputs.append(_output(PROBABILITIES, scores, np.float32, (actions.size,)))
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


def _decide(policy: Policy, own: Interface, *arrays: jax.Array) -> tuple[jax.Array, ...]:
    """Return the greedy action, the next state and the scores, for one example of each input."""
    spec, (*parts, mask, player, state) = policy.spec, arrays

    def as_batch(x: jax.Array, space: Any) -> jax.Array:
        x = x - space.start if isinstance(space, Discrete | MultiDiscrete) else x
        return x[None] if spec.frames else x[None, None]

    leaves = map(as_batch, parts, observed_spaces(own.observation_space).values())
    batch = jax.tree.unflatten(jax.tree.structure(map_parts(id, own.observation_space)), leaves)
    if players := spec.players:
        number = policy.player or 0
        if players.observes_mask(number):
            mask = batch[MASK_PART].ravel() != 0
        elif not own.takes_mask:
            mask = jnp.ones(mask.shape, bool)
        mask = jnp.concatenate([mask, jnp.zeros(spec.actions.size - len(mask), bool)])
        blank = jax.tree.map(
            lambda x: jnp.zeros((1, 1, *x.shape), "i4" if x.choices else "f4"), spec.parts
        )
        player = (player if own.takes_player else jnp.int32(number))[None, None]
        batch = blank | {players.part_of(number): batch, PLAYER: player}
    if spec.masked:
        masks = spec.observed_mask(batch) != 0 if spec.observes_mask else mask[None]
        batch = spec.with_mask(batch, masks)
    carry, zero = ravel_pytree(policy.actor.agent.initial_carry(1))[1](state), jnp.zeros(1, "u4")
    decision = policy.actor.decide_traced(policy.weights, batch, carry, zero, zero, EvalMode())
    action = decision.action[0]
    action = action[: math.prod(own.action_space.shape)] if spec.actions.continuous else action
    return (
        action,
        ravel_pytree(decision.carry)[0],
        decision.scores[0, : action_spec(own.action_space).size],
    )


def _input(name: str, dtype: Any, shape: Any) -> Port:
    return Port(name, op(INPUT), dtype, shape)


def _output(name: str, tensor: Tensor, dtype: Any, shape: Any) -> Port:
    return Port(name, cast(tensor, dtype), dtype, shape)


def _metadata(evaluation: Evaluation) -> dict[str, str]:
    assert evaluation.saved
    settings, game = evaluation.saved.settings, evaluation.policy.game
    own, (_, *columns) = Interface.of(evaluation.policy), settings.log_source or (None, (), ())
    listed = {
        PLAYER: game.players and game.players.names,
        "observation_columns": columns[0],
        "action_columns": columns[1],
    }
    return {
        "agent": shareable(settings.agent),
        "step": str(evaluation.saved.checkpoint.step),
        "game": shareable(settings.game),
        "game_args": json.dumps(shareable(game.args), default=str),
        "wrappers": json.dumps(shareable(settings.wrappers)),
        "preprocessing": shareable_protocol(game),
        "observation_space": str(own.observation_space),
        "action_space": str(own.action_space),
    } | {key: json.dumps(names) for key, names in listed.items() if names}
