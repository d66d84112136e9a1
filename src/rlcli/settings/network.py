"""The settings that shape a network."""

import math
import re
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator

from rlcli.settings.fields import Count, Model, Positive, Real, items, setting

NETWORK = "Network"
MOST_LAYERS = 256
Images = Literal["all", "boards", "bounded", "none"]


class Convolution(NamedTuple):
    """One layer, written as the papers do: 32x8x8/4 is 32 filters of 8 by 8 at a stride of 4.

    `+pad` surrounds its input with zeros, and `+pool` follows it with max-pooling of 2 by 2.
    """

    filters: int
    height: int
    width: int
    stride: int
    pad: bool = False
    pool: bool = False

    @classmethod
    def parse(cls, text: Any) -> Self:
        size = r"([1-9]\d{0,3})"
        if not (match := re.fullmatch(rf"{size}x{size}x{size}/{size}(\+pad)?(\+pool)?", str(text))):
            raise ValueError(
                "a layer is FILTERSxHEIGHTxWIDTH/STRIDE[+pad][+pool], such as 32x8x8/4"
            )
        filters, height, width, stride = map(int, match.groups()[:4])
        if stride > min(height, width):
            raise ValueError(f"the stride of {text} is wider than its filter and skips pixels")
        return cls(filters, height, width, stride, pad=bool(match[5]), pool=bool(match[6]))

    @property
    def side(self) -> int:
        """Of the largest square that both a filter and its stride are made of."""
        return math.gcd(self.height, self.width, self.stride)

    def __str__(self) -> str:
        extras = "+pad" * self.pad + "+pool" * self.pool
        return f"{self.filters}x{self.height}x{self.width}/{self.stride}{extras}"


def _layers(value: Any) -> Any:
    if len(layers := items(value)) > MOST_LAYERS:
        raise ValueError(f"it has {len(layers):,} layers, and the most is {MOST_LAYERS}")
    return layers


def _convolutions(value: Any) -> Any:
    return value if value == "auto" else tuple(map(Convolution.parse, _layers(value)))


Convolutions = Annotated[
    tuple[Convolution, ...] | Literal["auto"],
    PlainValidator(_convolutions),
    PlainSerializer(lambda layers: layers if layers == "auto" else list(map(str, layers))),
]
Widths = Annotated[tuple[Annotated[Positive, Field(le=65_536)], ...], BeforeValidator(_layers)]


class NetworkSettings(Model):
    rarely_used: ClassVar = [
        *("convolutions", "images", "profiles", "frame_differences", "centre_steps", "input_gain"),
        *("branch", "initialiser", "biases", "layer_norm", "normalise_input", "input_floor"),
    ]

    convolutions: Convolutions = setting(
        "auto",
        NETWORK,
        "LAYERS",
        "For images: FILTERSxHEIGHTxWIDTH/STRIDE, with commas between; auto fits them to the size.",
    )
    images: Images = setting(
        "all",
        NETWORK,
        "all|boards|bounded|none",
        "Which arrays of an image's shape are taken as images. A small unbounded one makes it "
        "bounded, and a square with more planes than rows makes it boards.",
    )
    branch: Widths = setting(
        (), NETWORK, "WIDTHS", "Dense layers for each part of the observation that is no image."
    )
    hidden: Widths = setting(
        (64, 64), NETWORK, "WIDTHS", "Dense layers after the parts are joined, with commas between."
    )
    activation: Literal["relu", "tanh", "gelu", "elu", "silu"] = setting(
        "relu", NETWORK, "NAME", "relu, tanh, gelu, elu or silu. Convolutions always use ReLU."
    )
    initialiser: Literal["lecun", "xavier", "orthogonal", "normal"] = setting(
        "lecun", NETWORK, "NAME", "lecun, xavier, orthogonal, or normal (truncated, of 0.02)."
    )
    biases: bool = setting(True, NETWORK, "", "Give each layer a bias.")
    layer_norm: bool = setting(False, NETWORK, "", "Normalise each hidden dense layer (LayerNorm).")
    profiles: bool = setting(
        False, NETWORK, "", "Add the first convolution's row and column sums to the features."
    )
    frame_differences: bool = setting(
        False, NETWORK, "", "In a stack of frames, replace each older one by its change."
    )
    centre_steps: Count = setting(
        0, NETWORK, "STEPS", "Subtract from images their mean over this many first steps."
    )
    input_gain: Real = setting(
        1.0, NETWORK, "FACTOR", "Multiplies images, after bytes are scaled to 0..1.", gt=0
    )
    normalise_input: bool = setting(
        False, NETWORK, "", "Standardise vectors by their running mean and variance."
    )
    input_floor: Real = setting(
        0.1,
        NETWORK,
        "NUMBER",
        "The smallest deviation that it divides by, in the game's units.",
        ge=0,
    )
