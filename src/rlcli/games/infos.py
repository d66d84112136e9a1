"""A game's plain data as bytes, to send and to save: above all `info`, for hindsight replay."""

import base64
import functools
from collections import UserDict
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple, Self

import jax
import msgpack
import numpy as np

from rlcli.errors import UserError

UNKNOWN = b""  # an `info` that was not kept
SMALL = 256  # bytes of a value that is kept even if no rule was seen to read it
SCALAR, ARRAY, TUPLE, SET, LEFT_OUT = range(5)


class LeftOut(NamedTuple):
    """Stands for a value of this type that is not kept."""

    kind: str


class NotKeptError(UserError):
    """A rule has read what was not kept."""


class Info(UserDict[Any, Any], dict[Any, Any]):  # type: ignore[misc]
    """An `info` that notes which keys are `read`. It is unpacked only when a rule looks at it."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.packed, self.read = UNKNOWN, set[Any]()

    @classmethod
    def of(cls, packed: bytes) -> Self:
        info = cls.__new__(cls)
        info.packed, info.read = packed, set()
        return info

    @functools.cached_property
    def data(self) -> dict[Any, Any]:  # type: ignore[override]
        if self.packed == UNKNOWN:
            raise NotKeptError("This step's info is not known.")
        return unpack(self.packed)

    def __getitem__(self, key: Any) -> Any:
        self.read.add(key)
        if isinstance(value := self.data[key], LeftOut):
            raise NotKeptError(
                f"--hindsight cannot keep info[{key!r}], which is a {value.kind}, and the game's "
                "rules read it.\nMake it of numbers, text, arrays, lists, tuples, sets and dicts."
            )
        return value

    def trimmed(self) -> bytes:
        """Return it packed, without the large values that were not read, such as a picture."""
        if len(self.packed) <= SMALL:
            return self.packed
        values = unpack(self.packed)
        large = [key for key in values.keys() - self.read if len(pack(values[key])) > SMALL]
        return pack(values | dict.fromkeys(large, LeftOut("large value")))


class InfoLog:
    """The packed infos of the last `capacity` steps. A replay holds their numbers."""

    def __init__(self, capacity: int) -> None:
        self.ring, self.count = [UNKNOWN] * capacity, 0

    def add(self, infos: Sequence[bytes]) -> np.ndarray:
        """Keep infos over the oldest, and return their numbers."""
        numbers = range(self.count, self.count + len(infos))
        for number, packed in zip(numbers, infos, strict=True):
            self.ring[number % len(self.ring)] = packed
        self.count = numbers.stop
        return np.array(numbers, np.int32)

    def get(self, number: int) -> bytes:
        is_kept = max(self.count - len(self.ring), 0) <= number
        return self.ring[number % len(self.ring)] if is_kept else UNKNOWN

    def snapshot(self) -> bytes:
        return msgpack.packb([self.count, self.ring])

    def restore(self, saved: bytes) -> None:
        self.count, self.ring = msgpack.unpackb(saved)


def pack(value: Any) -> bytes:
    """Return plain data as MessagePack, with NumPy's types. Any other object is left out."""
    return msgpack.packb(value, default=_packable, strict_types=True)


def unpack(packed: bytes) -> Any:
    return msgpack.unpackb(packed, ext_hook=_unpacked, strict_map_key=False)


def as_text(value: Any) -> str:
    return base64.b64encode(pack(value)).decode()


def from_text(text: str) -> Any:
    return unpack(base64.b64decode(text))


def is_plain(value: Any) -> bool:
    """Return whether `pack` leaves nothing out."""
    leaves = jax.tree.leaves(unpack(pack(value)), is_leaf=lambda x: isinstance(x, LeftOut))
    return not any(isinstance(leaf, LeftOut) for leaf in leaves)


def _packable(value: Any) -> Any:
    match value:
        case np.generic() if value.dtype.kind in "biufc":
            return msgpack.ExtType(SCALAR, value.dtype.char.encode() + value.tobytes())
        case LeftOut():
            return msgpack.ExtType(LEFT_OUT, value.kind.encode())
        case tuple():
            return msgpack.ExtType(TUPLE, pack(list(value)))
        case set() | frozenset():
            return msgpack.ExtType(SET, pack(list(value)))
        case Enum() if isinstance(value, int | str):  # it is equal to its value
            return value.value
        case np.str_():
            return str(value)
        case Mapping():
            return dict(value)
        case np.ndarray() | jax.Array() if value.dtype.kind in "biufcSU":
            array = np.asarray(value)
            return msgpack.ExtType(ARRAY, pack([array.dtype.str, array.shape, array.tobytes()]))
    return _packable(LeftOut(type(value).__name__))


def _unpacked(code: int, data: bytes) -> Any:
    if code == SCALAR:
        return np.frombuffer(data[1:], chr(data[0]))[0]
    if code == ARRAY:
        dtype, shape, content = unpack(data)
        return np.frombuffer(content, dtype).reshape(shape).copy()
    if code == LEFT_OUT:
        return LeftOut(data.decode())
    return tuple(unpack(data)) if code == TUPLE else frozenset(unpack(data))
