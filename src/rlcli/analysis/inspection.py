"""A saved policy's layers: their weights, and their activations at one step of an episode."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from rlcli import plugins, rl
from rlcli.errors import UserError, unknown
from rlcli.evaluation.actor import EvalMode
from rlcli.evaluation.evaluation import Evaluation
from rlcli.evaluation.loading import SavedPolicy
from rlcli.evaluation.policy import Policy
from rlcli.evaluation.settings import InspectSettings
from rlcli.networks.convolution import Conv, filters_of
from rlcli.networks.dense import Dense
from rlcli.networks.torso import branch_name, key_name
from rlcli.plugins.tracebacks import user_code
from rlcli.rl.normalisers import LARGEST_INPUT, Moments

Arrays = dict[str, np.ndarray]
NO_LAYERS = ("normaliser.", "dropout_seed")  # the rest of a checkpoint's arrays


@dataclass
class Layer:
    """`statistics` are BatchNorm's. `activations` that are maps are [filters, rows, columns]."""

    name: str
    weights: Arrays = field(default_factory=dict)
    statistics: Arrays = field(default_factory=dict)
    activations: np.ndarray | None = None
    filters: np.ndarray | None = None  # a convolution's kernel, [filters, channels, height, width]
    matrix: np.ndarray | None = None  # a dense layer's kernel, [units, inputs]

    def arrays(self) -> Arrays:
        """Return its arrays under their keys in the `.npz`."""
        derived = {"filters": self.filters, "activations": self.activations}
        parts = {**self.weights, **self.statistics, **derived}
        return {f"{self.name}.{part}": array for part, array in parts.items() if array is not None}


class Inspection(NamedTuple):
    """`inputs` holds each part of the observation at `step`, as the network is given it.

    If the game cannot be played, `problem` says why, and there are no inputs and no activations.
    """

    title: str
    layers: list[Layer]
    inputs: Arrays
    normaliser: Arrays
    evaluation: Evaluation | None = None
    step: int = 0
    problem: str = ""

    def first_layers(self) -> list[Layer]:
        """Return the first convolution of each branch or, with none, the first with a kernel."""
        firsts = [layer for layer in self.layers if layer.name.endswith("convolution_0")]
        drawable = [x for x in self.layers if x.filters is not None or x.matrix is not None]
        return [layer for layer in firsts if layer.filters is not None] or drawable[:1]

    def arrays(self, names: Sequence[str]) -> Arrays:
        """Return the inputs, the normaliser, and the arrays of the named layers or of all."""
        layers = {layer.name: layer for layer in self.layers}
        arrays = {f"input.{name}": array for name, array in self.inputs.items()} | self.normaliser
        for name in names or layers:
            if name not in layers:
                raise unknown("layer", name, layers)
            arrays |= layers[name].arrays()
        return arrays


def inspect(saved: SavedPolicy, settings: InspectSettings) -> Inspection:
    """Return the layers at a step of the episode that `test` plays first, or at its last step."""
    stored, given = saved.checkpoint.arrays, saved.run.given
    agent, game = map(plugins.short, (saved.settings.agent, saved.settings.game))
    title = f"{agent} on {game}, step {saved.checkpoint.step:,}"
    if (players := saved.policy().spec.players) and any(players.policies):
        raise UserError("`inspect` shows one network, and these players have several.")
    try:
        evaluation = Evaluation.of(saved, settings)
        batch, step = _play_to(evaluation, settings.step)
    except UserError as error:
        if given.game or given.wrappers or given.game_args:  # the user asked for that game
            raise
        policy = saved.policy()
        layers = _trace_layers(policy, stored, policy.spec.zero_observation(1))
        layers = [replace(layer, activations=None) for layer in layers]
        return Inspection(title, layers, {}, _normaliser_arrays(policy), problem=str(error))
    policy = evaluation.policy
    layers = _trace_layers(policy, stored, batch)
    inputs, normaliser = _network_inputs(policy, batch), _normaliser_arrays(policy)
    return Inspection(title, layers, inputs, normaliser, evaluation, step)


def _play_to(evaluation: Evaluation, last: int) -> tuple[rl.Observation, int]:
    """Return what is seen after so many steps, and their number. The policy keeps its carry."""
    with closing(evaluation.scenes(for_screen=False)) as scenes:
        scene = next(each for each in scenes if each.over or each.episode.length > last)
    assert scene.inputs
    observation, carry = scene.inputs
    evaluation.policy.carry = carry[0] if evaluation.policy.game.has_opponents else carry
    return observation, scene.episode.length - 1


def _trace_layers(
    policy: Policy, stored: Mapping[str, np.ndarray], batch: rl.Observation
) -> list[Layer]:
    """Run the policy on a batch of one, and return its layers in the order in which they ran."""
    layers, ran = _layers_in(stored), dict[str, Layer]()

    def watch(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        output = call(*args, **kwargs)
        name = ".".join(context.module.path)
        if context.method_name == "__call__" and name in layers:
            ran[name] = layers[name]
            _describe(layers[name], context.module, output)
        return output

    actor, zeros = policy.actor, jnp.zeros(1, jnp.uint32)
    carry = actor.agent.initial_carry(1) if policy.carry is None else policy.carry
    with user_code(actor.agent.kind.name, "in act()"), nn.intercept_methods(watch):
        decision = actor.decide_traced(policy.weights, batch, carry, zeros, zeros, EvalMode())
    for path, state in jax.tree.leaves_with_path(decision.carry):  # an LSTM's output comes last
        if path and (name := f"{key_name(path[0])}.lstm") in layers:
            ran[name] = ran.pop(name, layers[name])
            ran[name].activations = np.asarray(state[0])
    return list((ran | layers).values())


def _network_inputs(policy: Policy, batch: rl.Observation) -> Arrays:
    """Return each part of an observation, scaled as the network gets it, by its branch's name."""
    if not isinstance(policy.weights, rl.Weights):
        return {}
    inputs, scaled = {}, policy.weights.normaliser.observations(batch)
    for path, part in jax.tree.leaves_with_path(scaled, lambda x: isinstance(x, rl.Image)):
        if isinstance(part, rl.Image):
            image = np.asarray(part.channels_first().values())
            array = image.reshape(-1, *image.shape[-2:])
        else:
            array = np.asarray(part).ravel()
        inputs[branch_name(path)] = array
    return inputs


def _normaliser_arrays(policy: Policy) -> Arrays:
    """Return for each branch what makes its input: clip((x - mean) * scale, -limit, limit)."""
    if not isinstance(policy.weights, rl.Weights):
        return {}
    normaliser, arrays = policy.weights.normaliser, {}
    parts = jax.tree.leaves_with_path(policy.spec.parts)
    moments = jax.tree.leaves(normaliser.inputs, lambda x: isinstance(x, Moments))
    for (path, part), seen in zip(parts, moments, strict=True):
        if part.kind == "image":
            values = seen.mean, normaliser.input_gain / part.full_scale, np.inf
        elif normaliser.normalise_input:
            values = seen.mean, 1 / seen.std(normaliser.input_floor), LARGEST_INPUT
        else:
            values = np.zeros(part.shape), 1 / part.full_scale, np.inf
        if part.kind != "category":
            for name, value in zip(("mean", "scale", "limit"), values, strict=True):
                arrays[f"normaliser.{branch_name(path)}.{name}"] = np.asarray(value, np.float32)
    return arrays


def _layers_in(stored: Mapping[str, np.ndarray]) -> dict[str, Layer]:
    """Sort a checkpoint's arrays into layers."""
    layers: dict[str, Layer] = {}
    for key, array in stored.items():
        if not key.startswith(NO_LAYERS):
            path = key.removeprefix("network.").removeprefix("batch_stats.")
            name, is_cell, part = path.partition(".cell.")  # an LSTM's gates are one layer
            if not is_cell:
                name, _, part = path.rpartition(".")
            name = name or "actions"  # as with a Gaussian's log_std
            layer = layers.setdefault(name, Layer(name))
            (layer.statistics if key.startswith("batch_stats.") else layer.weights)[part] = array
    return layers


def _describe(layer: Layer, module: nn.Module, output: Any) -> None:
    """Fill in what only the module knows. A user's nonlinearity is a function, and is not seen."""
    kernel: Any = layer.weights.get("kernel")
    match module:
        case Conv():
            output, layer.filters = nn.relu(output), np.asarray(filters_of(kernel, module.layer))
        case Dense():
            layer.matrix = kernel
            if module.path[-1].startswith("hidden"):
                output = getattr(nn, module.config.activation)(output)
        case nn.Conv() if kernel.ndim == 4:
            layer.filters = kernel.transpose(3, 2, 0, 1)
        case nn.Dense():
            layer.matrix = kernel.T
    # Inside `nn.scan` or `nn.vmap` there is only a tracer.
    if isinstance(output, jax.Array) and not isinstance(output, jax.core.Tracer) and output.ndim:
        values = np.asarray(output[0] if output.ndim > 1 and len(output) == 1 else output)
        layer.activations = np.moveaxis(values, -1, 0) if values.ndim == 3 else values
