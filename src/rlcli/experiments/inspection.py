"""The layers of a saved policy: their weights, and what they make of a real observation."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np

from rlcli.errors import unknown
from rlcli.evaluation.evaluation import Evaluation
from rlcli.networks.convolution import Conv, filters_of
from rlcli.networks.dense import Dense
from rlcli.networks.image import Image
from rlcli.networks.torso import Branch, key_name


@dataclass
class Layer:
    """`activations` follow the nonlinearity. A convolution's are [filters, rows, columns]."""

    name: str
    weights: dict[str, np.ndarray] = field(default_factory=dict)
    activations: np.ndarray | None = None
    filters: np.ndarray | None = None  # the kernel as [filters, channels, height, width]

    def arrays(self) -> dict[str, np.ndarray]:
        parts = self.weights | {"filters": self.filters, "activations": self.activations}
        return {f"{self.name}.{part}": array for part, array in parts.items() if array is not None}


class Inspection(NamedTuple):
    """`inputs` holds each part of the observation, as its branch of the network is given it."""

    title: str
    step: int
    inputs: dict[str, np.ndarray]
    layers: list[Layer]

    def first_layers(self) -> list[Layer]:
        firsts = [layer for layer in self.layers if layer.name.endswith("convolution_0")]
        return firsts or self.layers[:1]

    def arrays(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        """Those of the named layers, or of all, beside the inputs."""
        layers = {layer.name: layer for layer in self.layers}
        arrays = {f"input.{name}": seen for name, seen in self.inputs.items()}
        for name in names or layers:
            if name not in layers:
                raise unknown("layer", name, layers)
            arrays |= layers[name].arrays()
        return arrays


def inspect(evaluation: Evaluation, step: int) -> Inspection:
    """At that step of the evaluation's first episode, or at its last if it is shorter."""
    policy, checkpoint = evaluation.policy, evaluation.checkpoint
    observation, step = _play_to(evaluation, step)
    weights: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for name, array in checkpoint.arrays.items():
        if name.startswith("network."):
            layer, dot, part = name.removeprefix("network.").partition(".cell.")  # an LSTM's gates
            if not dot:
                layer, _, part = layer.rpartition(".")
            weights[layer or "actions"][part] = array
    inputs, outputs, filters = {}, {}, {}

    def watch(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        result, name = call(*args, **kwargs), ".".join(context.module.path)
        match context.module:
            case Conv(layer=layer):
                outputs[name] = np.asarray(nn.relu(result[0])).transpose(2, 0, 1)
                filters[name] = np.asarray(filters_of(weights[name]["kernel"], layer))
            case Dense(settings=settings) if context.module.path[-1].startswith("hidden"):
                outputs[name] = np.asarray(getattr(nn, settings.activation)(result[0]))
            case Dense():
                outputs[name] = np.asarray(result[0])
            case Branch():
                seen = np.asarray(args[0].values() if isinstance(args[0], Image) else args[0])[0]
                inputs[context.module.path[-1]] = seen.reshape(-1, *seen.shape[2:])
        return result

    with nn.intercept_methods(watch):
        seen, key = policy.game.observe(observation), jax.random.key(0)
        memory = policy.agent.act(policy.weights, policy.memory, seen, key, 0, False).memory
    for path, cells in jax.tree.leaves_with_path(memory):  # of an LSTM, the output comes last
        outputs[f"{key_name(path[0])}.lstm"] = np.asarray(cells)
    layers = [
        Layer(name, weights.get(name, {}), outputs.get(name), filters.get(name))
        for name in dict.fromkeys([*outputs, *weights])
    ]
    title = f"{checkpoint.settings.agent} on {policy.game.name}, step {checkpoint.step:,}"
    return Inspection(title, step, inputs, layers)


def _play_to(evaluation: Evaluation, last: int) -> tuple[Any, int]:
    """What the policy sees after that many steps, with its memory as it then is."""
    with closing(evaluation.policy.make_env()) as env:
        evaluation.policy.reset(evaluation.seeds[0])
        observation, _ = env.reset(seed=evaluation.seeds[0])
        for step in range(min(last, evaluation.max_steps)):
            observation, _, terminated, truncated, _ = env.step(evaluation.policy.act(observation))
            if terminated or truncated:
                return observation, step + 1
    return observation, min(last, evaluation.max_steps)
