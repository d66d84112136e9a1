"""Fully connected layers."""

import flax.linen as nn
from jaxtyping import Array, Float


def dense(
    x: Float[Array, "*batch inputs"], outputs: int, name: str
) -> Float[Array, "*batch outputs"]:
    """`nn.Dense` with its kernel stored as [outputs, inputs].

    On a CPU, XLA finds the gradient of this layout about twice as fast in the narrow layers that
    convolutions make.
    """
    inputs = x.shape[-1]
    initial = nn.initializers.lecun_normal(in_axis=1, out_axis=0)
    layer = nn.Einsum((outputs, inputs), "bi,oi->bo", kernel_init=initial, name=name)
    return layer(x.reshape(-1, inputs)).reshape(*x.shape[:-1], outputs)


class MLP(nn.Module):
    hidden: tuple[int, ...]
    outputs: int

    @nn.compact
    def __call__(self, x: Float[Array, "batch features"]) -> Float[Array, "batch outputs"]:
        for index, width in enumerate(self.hidden):
            x = nn.relu(dense(x, width, name=f"hidden_{index}"))
        return dense(x, self.outputs, name="output")
