"""Fully connected layers."""

from collections.abc import Callable, Sequence

import flax.linen as nn
from jaxtyping import Array, Float

from rlcli.settings.network import NetworkSettings

INITIALISERS: dict[str, Callable[[float], nn.initializers.Initializer]] = {
    "lecun": lambda _: nn.initializers.lecun_normal(in_axis=1, out_axis=0),
    "xavier": lambda _: nn.initializers.xavier_uniform(),
    "orthogonal": nn.initializers.orthogonal,
    "normal": lambda _: nn.initializers.truncated_normal(0.02),
}


def dense(
    x: Float[Array, "*batch inputs"],
    outputs: int,
    settings: NetworkSettings,
    name: str,
    gain: float = 2**0.5,
) -> Float[Array, "*batch outputs"]:
    """`nn.Dense` with its kernel stored as [outputs, inputs]. `gain` scales an orthogonal start.

    On a CPU, XLA finds the gradient of this layout about twice as fast in the narrow layers that
    convolutions make.
    """
    inputs = x.shape[-1]
    layer = nn.Einsum(
        (outputs, inputs),
        "bi,oi->bo",
        use_bias=settings.biases,
        kernel_init=INITIALISERS[settings.initialiser](gain),
        name=name,
    )
    return layer(x.reshape(-1, inputs)).reshape(*x.shape[:-1], outputs)


def hidden_layers(
    x: Float[Array, "batch inputs"], widths: Sequence[int], settings: NetworkSettings
) -> Float[Array, "batch features"]:
    for index, width in enumerate(widths):
        x = getattr(nn, settings.activation)(dense(x, width, settings, f"hidden_{index}"))
    return x


class MLP(nn.Module):
    settings: NetworkSettings
    outputs: int

    @nn.compact
    def __call__(self, x: Float[Array, "batch features"]) -> Float[Array, "batch outputs"]:
        x = hidden_layers(x, self.settings.hidden, self.settings)
        return dense(x, self.outputs, self.settings, "output", gain=1)
