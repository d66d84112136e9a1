"""From a batch of observations to features: a branch for each part, or the user's own module."""

import dataclasses
import inspect
import math
import re
import sys
from functools import partial
from typing import Any, Literal, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from gymnasium import Space
from gymnasium.spaces import Dict, Tuple
from jaxtyping import Array, Float

from rlcli import plugins
from rlcli.errors import UserError
from rlcli.networks.convolution import Conv, Maps, differences
from rlcli.networks.dense import LayerConfig, hidden_layers
from rlcli.plugins.tracebacks import user_code
from rlcli.plugins.trust import UntrustedRun
from rlcli.rl import EnvSpec, Image
from rlcli.settings.network import Convolution, NetworkSettings
from rlcli.spaces.masks import without_mask
from rlcli.spaces.players import STATE

Inputs = Any  # what `Normaliser.observations` returns


@dataclasses.dataclass(frozen=True, eq=False)
class Torso:
    """The layers before an agent's heads. Call it inside a compact method of a Flax module.

    They are the user's `module`, if `--torso` names one, and else those that the settings describe.
    `layers` says how rlcli's dense layers are made, for heads that are to match. In a game for
    several players, only a central critic's `sees_state`.
    """

    spec: EnvSpec
    layers: LayerConfig
    convolutions: tuple[Convolution, ...] | Literal["auto"]
    branch: tuple[int, ...]
    profiles: bool
    frame_differences: bool
    module: nn.Module | None = None
    sees_state: bool = False

    @classmethod
    def from_settings(
        cls, settings: NetworkSettings, spec: EnvSpec, module: nn.Module | None = None
    ) -> Self:
        layers = LayerConfig(
            settings.activation, settings.initialiser, settings.biases, settings.layer_norm
        )
        images = settings.profiles, settings.frame_differences
        return cls(spec, layers, settings.convolutions, settings.branch, *images, module)

    def __call__(self, inputs: Inputs, train: bool = False) -> Float[Array, "batch features"]:
        inputs = without_mask(inputs)
        if self.spec.players and not self.sees_state:
            inputs = {key: part for key, part in inputs.items() if key != STATE}
        if self.module is not None:
            return _call_own(self.module, _as_observed(self.spec.observation_space, inputs), train)
        features = [
            Branch(self, name=branch_name(path))(part)
            for path, part in jax.tree.leaves_with_path(inputs, lambda x: isinstance(x, Image))
        ]
        return jnp.concatenate(features, axis=1)


class Branch(nn.Module):
    """The features of one part of an observation: convolutions for an image, else dense layers."""

    torso: Torso

    @nn.compact
    def __call__(self, part: Image | Float[Array, "batch *shape"]) -> Float[Array, "batch _"]:
        torso = self.torso
        if not isinstance(part, Image):
            return hidden_layers(part.reshape(len(part), -1), torso.branch, torso.layers)
        image = part.channels_first()
        batch, *_, height, width = image.pixels.shape
        auto = torso.convolutions == "auto"
        layers: Any = auto_convolutions(max(height, width)) if auto else torso.convolutions
        if not layers:
            values = differences(image.values()) if torso.frame_differences else image.values()
            return values.reshape(batch, -1)
        x: Any = image
        beside = []
        for index, layer in enumerate(layers):
            conv = Conv(layer, torso.layers, torso.frame_differences, name=f"convolution_{index}")
            x = nn.relu(conv(x))
            x = max_pool(x) if layer.pool else x
            if torso.profiles and index == 0:
                beside.append(profiles(x))
        return jnp.concatenate([x.reshape(batch, -1), *beside], axis=1)


def auto_convolutions(side: int) -> list[Convolution]:
    """Return layers that bring an image's longer side down to 12 or less, most of it cheaply."""
    layers: list[Convolution] = []
    while side > 12:
        stride = 4 if side > 32 else 2
        layers.append(Convolution(32 if layers else 16, 4, 4, stride))
        side = math.ceil((side - 4) / stride) + 1
    return layers or [Convolution(16, 3, 3, 1, pad=True)]


def profiles(maps: Maps) -> Float[Array, "batch features"]:
    """Sum each filter's response down every column and along every row.

    A flattened map gives every place its own weights, so what is learned of a ball at one height
    must be learned again at the next. A profile says "in this column" with one number.
    """
    sums = jnp.concatenate([maps.sum(axis=1), maps.sum(axis=2)], axis=1)
    return sums.reshape(len(maps), -1) / 2


def max_pool(maps: Maps) -> Float[Array, "batch _ _ filters"]:
    """Keep the largest of each 2 by 2. Maps follow a ReLU, so zeros can fill out an odd side."""
    batch, rows, columns, filters = maps.shape
    maps = jnp.pad(maps, ((0, 0), (0, rows % 2), (0, columns % 2), (0, 0)))
    return maps.reshape(batch, (rows + 1) // 2, 2, (columns + 1) // 2, 2, filters).max(axis=(2, 4))


def branch_name(path: Any) -> str:
    """A branch is named for the place of its part, as in `torso-camera`."""
    return "-".join(["torso", *map(key_name, path)])


def key_name(key: Any) -> str:
    """Return a step of a pytree's path, fit for a file's name: a user's key may hold anything."""
    text = jax.tree_util.keystr((key,), simple=True)
    return re.sub(r"[^\w-]", lambda odd: f"-{ord(odd[0]):x}-", text, flags=re.ASCII)


def _as_observed(space: Space[Any], inputs: Inputs) -> Any:
    """Return plain arrays, nested as the game nests its observations. A part left out is None."""
    match space:
        case _ if inputs is None:
            return None
        case Dict():
            return {key: _as_observed(part, inputs.get(str(key))) for key, part in space.items()}
        case Tuple():
            return tuple(_as_observed(part, inputs.get(str(n))) for n, part in enumerate(space))
    return inputs.values() if isinstance(inputs, Image) else inputs


def _call_own(module: nn.Module, observation: Any, train: bool) -> Float[Array, "batch features"]:
    """Call a user's module, with the flag `train` or `training` if it takes one."""
    flags = inspect.signature(module.__call__).parameters.keys() & {"train", "training"}
    with user_code(f"The torso {type(module).__name__}", "on a batch of observations"):
        features = module.copy(name="torso")(observation, **dict.fromkeys(flags, train))
    batch, shape = len(jax.tree.leaves(observation)[0]), getattr(features, "shape", ())
    if shape[:-1] != (batch,):
        raise UserError(
            f"The torso {type(module).__name__} must return an array of [batch, features]. "
            f"For a batch of {batch} it gave {shape or type(features).__name__}.\n"
            "Flatten its output: x.reshape(len(x), -1)."
        )
    return features


def load_torso(given: Any, received: UntrustedRun | None = None) -> tuple[str, nn.Module]:
    """Return the name to store, and the module, for a name, a Flax class or an instance of one."""
    if isinstance(given, nn.Module):
        fields = [
            f for f in dataclasses.fields(given) if f.init and f.name not in ("parent", "name")
        ]
        values = {f.name: v for f in fields if (v := getattr(given, f.name)) is not f.default}
        return plugins.load(partial(type(given), **values), "torso").name, given
    plugin = plugins.load(given, "torso", received)
    if isinstance(plugin.target, nn.Module):
        return plugin.name, plugin.target
    if not plugin.is_class_of(nn.Module):
        is_nnx = (nnx := sys.modules.get("flax.nnx")) and plugin.is_class_of(nnx.Module)
        what = "an NNX module, and" if is_nnx else "not a Flax module:"
        raise UserError(f"The torso {plugin.name} is {what} a torso is a flax.linen.Module.")
    with user_code(plugin.name, "as it was made"):
        return plugin.name, plugin()
