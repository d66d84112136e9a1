"""JAX's primitives as ONNX operators. A rule takes an equation and the primitive's parameters.

Each tensor has an axis more than JAX's array has: the batch, which comes first.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jax.extend import core

from rlcli.export.tensors import Tensor, cast, integers, op

Value = Any  # a `Tensor`, or an array that is the same for the whole batch


class Equation(NamedTuple):
    """A primitive's use, with the values of its `operands`."""

    of_jax: core.JaxprEqn
    operands: Sequence[Value]
    batch_size: Tensor

    @property
    def result(self) -> Any:
        """The shape and type of its result."""
        return self.of_jax.outvars[0].aval

    def type_of(self, number: int) -> Any:
        return self.of_jax.invars[number].aval

    def operand(self, number: int) -> Value:
        """Return an operand with a batch's axis, which for a constant has the length 1."""
        value = self.operands[number]
        return value if isinstance(value, Tensor) else np.asarray(value)[None]

    def aligned(self) -> list[Value]:
        """Return the operands of an elementwise primitive, where a scalar may meet an array."""
        rank = self.result.ndim
        return [
            _reshape(self.operand(n), [1] * rank)
            if self.type_of(n).ndim < rank
            else self.operand(n)
            for n in range(len(self.operands))
        ]

    def number(self, value: float) -> np.ndarray:
        return np.array(value, self.result.dtype)


def for_each_row(value: Value, batch_size: Tensor) -> Tensor:
    """Return a value as a tensor, with a constant repeated along the batch."""
    if isinstance(value, Tensor):
        return value
    shape = op("Concat", batch_size, integers(*value.shape), axis=0)
    return op("Expand", np.asarray(value), shape)


def _reshape(x: Value, shape: Sequence[int]) -> Value:
    is_tensor = isinstance(x, Tensor)
    return op("Reshape", x, integers(-1, *shape)) if is_tensor else x.reshape(-1, *shape)


def _transpose(x: Value, axes: Sequence[int]) -> Value:
    order = [0, *(int(axis) + 1 for axis in axes)]
    if order == sorted(order):
        return x
    return op("Transpose", x, perm=order) if isinstance(x, Tensor) else x.transpose(order)


def _axes(axes: Sequence[int]) -> np.ndarray:
    return integers(*axes) + 1


# Elementwise


def _elementwise(formula: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda equation, **_: formula(*equation.aligned())


def _logical(operator: str, equation: Equation, **_: Any) -> Tensor:
    if equation.result.dtype != bool:
        raise NotImplementedError(f"bitwise {operator.lower()}")
    return op(operator, *equation.aligned())


def _select(equation: Equation) -> Value:
    which, *cases = equation.aligned()
    if not isinstance(which, Tensor) and which.min() == which.max():
        return equation.operands[1 + int(which.min())]
    if equation.type_of(0).dtype != bool:
        raise NotImplementedError("select_n among several cases")
    if equation.result.dtype == bool:  # onnxruntime has no Where for these
        return cast(op("Where", which, cast(cases[1], "i4"), cast(cases[0], "i4")), bool)
    return op("Where", which, cases[1], cases[0])


def _integer_pow(equation: Equation, y: int) -> Tensor:
    return op("Pow", equation.operand(0), equation.number(y))


# Moving values


def _to_result_shape(equation: Equation, **params: Any) -> Tensor:
    x, order = equation.operand(0), params.get("dimensions")
    is_reordered = equation.of_jax.primitive.name == "reshape" and order
    return _reshape(_transpose(x, order or ()) if is_reordered else x, equation.result.shape)


def _broadcast(equation: Equation, broadcast_dimensions: Sequence[int], **_: Any) -> Tensor:
    sizes = dict(zip(broadcast_dimensions, equation.type_of(0).shape, strict=True))
    shape = tuple(sizes.get(axis, 1) for axis in range(equation.result.ndim))
    x = _reshape(equation.operand(0), shape)
    wanted = equation.result.shape
    return x if shape == wanted else op("Expand", x, integers(1, *wanted))


def _slice(
    equation: Equation, start_indices: Any, limit_indices: Any, strides: Any = None
) -> Tensor:
    axes = _axes(range(len(start_indices)))
    bounds = integers(*start_indices), integers(*limit_indices)
    steps = strides or [1] * len(axes)
    return op("Slice", equation.operand(0), *bounds, axes, integers(*steps))


def _split(equation: Equation, sizes: Sequence[int], axis: int) -> list[Tensor]:
    ends = np.cumsum(sizes)
    return [
        op("Slice", equation.operand(0), integers(end - size), integers(end), _axes([axis]))
        for size, end in zip(sizes, ends, strict=True)
    ]


def _concatenate(equation: Equation, dimension: int) -> Tensor:
    parts = [for_each_row(each, equation.batch_size) for each in equation.operands]
    return op("Concat", *parts, axis=dimension + 1)


def _stack(equation: Equation, axis: int) -> Tensor:
    parts = [for_each_row(each, equation.batch_size) for each in equation.operands]
    return op("Concat", *(op("Unsqueeze", x, _axes([axis])) for x in parts), axis=axis + 1)


def _pad(equation: Equation, padding_config: Sequence[tuple[int, int, int]]) -> Tensor:
    before, after, between = zip(*padding_config, strict=True)
    if any(between) or isinstance(filling := equation.operands[1], Tensor):
        raise NotImplementedError("pad between the entries, or with a computed value")
    if not any(before + after):
        return equation.operand(0)
    return op("Pad", equation.operand(0), integers(0, *before, 0, *after), np.asarray(filling))


def _pick(equation: Equation, **params: Any) -> Tensor:
    """Translate any primitive that picks fixed entries, by letting it pick from their positions."""
    primitive, shape = equation.of_jax.primitive, equation.type_of(0).shape
    _, *indices = equation.operands
    if any(isinstance(each, Tensor) for each in indices):
        raise NotImplementedError(f"{primitive.name} with computed indices")
    size = math.prod(shape)
    params |= {"fill_value": size} if "fill_value" in params else {}
    picked = np.asarray(
        primitive.bind(np.arange(size, dtype="i4").reshape(shape), *indices, **params)
    )
    if (picked == size).any():
        raise NotImplementedError(f"{primitive.name} outside its array")
    return op("Gather", _reshape(equation.operand(0), [size]), picked.astype("i8"), axis=1)


# Sums and products


def _as_numbers(equation: Equation) -> Value:
    """Return the first operand. onnxruntime reduces no booleans."""
    x = equation.operand(0)
    return cast(x, "i4") if equation.type_of(0).dtype == bool else x


def _reduce(operator: str, equation: Equation, axes: Sequence[int], **_: Any) -> Tensor:
    x = op(operator, _as_numbers(equation), _axes(axes), keepdims=0, noop_with_empty_axes=1)
    return cast(x, bool) if equation.result.dtype == bool else x


def _position_of(operator: str, equation: Equation, axes: Sequence[int], **_: Any) -> Tensor:
    x = op(operator, _as_numbers(equation), axis=axes[0] + 1, keepdims=0)
    return cast(x, equation.result.dtype)


def _dot(equation: Equation, dimension_numbers: Any, **_: Any) -> Tensor:
    def as_matrices(number: int) -> Value:
        """Return an operand as [batch, shared, free, summed]."""
        summed, shared = (axes[number] for axes in dimension_numbers)
        shape = equation.type_of(number).shape
        groups = shared, [n for n in range(len(shape)) if n not in (*summed, *shared)], summed
        x = _transpose(equation.operand(number), [axis for group in groups for axis in group])
        return _reshape(x, [math.prod(shape[axis] for axis in group) for group in groups])

    def product(left: Value, right: Value) -> Tensor:
        right = _transpose(right, (0, 2, 1))
        is_one_kernel = not isinstance(right, Tensor) and right.shape[1] == 1
        return op("MatMul", left, right[0, 0] if is_one_kernel else right)

    left, right = as_matrices(0), as_matrices(1)
    if isinstance(left, Tensor):
        return _reshape(product(left, right), equation.result.shape)
    # onnxruntime is quickest with the weights on the right.
    return _reshape(_transpose(product(right, left), (0, 2, 1)), equation.result.shape)


def _convolution(equation: Equation, dimension_numbers: Any, padding: Any, **params: Any) -> Tensor:
    (image_axes, kernel_axes, result_axes), kernel = dimension_numbers, equation.operands[1]
    if isinstance(kernel, Tensor) or max(*params["lhs_dilation"], params["batch_group_count"]) > 1:
        raise NotImplementedError("convolution that is transposed, or has a computed kernel")
    image_shape = [equation.type_of(0).shape[axis] for axis in image_axes]
    maps = op(
        "Conv",
        _reshape(_transpose(equation.operand(0), image_axes), image_shape[1:]),
        np.asarray(kernel).transpose(kernel_axes),
        strides=params["window_strides"],
        pads=np.transpose(padding).ravel().tolist(),
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    maps = _reshape(maps, [equation.result.shape[axis] for axis in result_axes])
    return _transpose(maps, np.argsort(result_axes).tolist())


def _pool(operator: str, equation: Equation, window_dimensions: Any, **params: Any) -> Tensor:
    """Translate pooling, with the axes that no window runs along taken as channels."""
    if max(*params["base_dilation"], *params["window_dilation"]) > 1:
        raise NotImplementedError("dilated pooling")
    shape, strides, padding = equation.type_of(0).shape, params["window_strides"], params["padding"]
    pooled = [n for n in range(len(shape)) if max(window_dimensions[n], strides[n]) > 1]
    if not pooled:
        return equation.operand(0)
    order = [n for n in range(len(shape)) if n not in pooled] + pooled
    channels = math.prod(shape) // math.prod(shape[n] for n in pooled)
    maps = op(
        operator,
        _reshape(_transpose(equation.operand(0), order), [channels, *(shape[n] for n in pooled)]),
        kernel_shape=[window_dimensions[n] for n in pooled],
        strides=[strides[n] for n in pooled],
        pads=[padding[n][side] for side in (0, 1) for n in pooled],
        **{"count_include_pad": 1} if operator == "AveragePool" else {},
    )
    if operator == "AveragePool":  # JAX's primitive is the sum
        maps = op("Mul", maps, equation.number(math.prod(window_dimensions)))
    maps = _reshape(maps, [equation.result.shape[n] for n in order])
    return _transpose(maps, np.argsort(order).tolist())


ONE = np.ones((), np.float32)
SAME_NAME = "abs add ceil cos div erf exp floor log max min mul neg pow sign sin sqrt sub tanh"
FORMULAS: dict[str, Callable[..., Tensor]] = {
    **{name: partial(op, name.capitalize()) for name in SAME_NAME.split()},
    "add_any": partial(op, "Add"),
    "clamp": lambda low, x, high: op("Min", op("Max", x, low), high),
    "eq": partial(op, "Equal"),
    "erfc": lambda x: op("Sub", ONE, op("Erf", x)),
    "expm1": lambda x: op("Sub", op("Exp", x), ONE),
    "ge": partial(op, "GreaterOrEqual"),
    "gt": partial(op, "Greater"),
    "is_finite": lambda x: op("Not", op("Or", op("IsInf", x), op("IsNaN", x))),
    "le": partial(op, "LessOrEqual"),
    "log1p": lambda x: op("Log", op("Add", x, ONE)),
    "logistic": partial(op, "Sigmoid"),
    "lt": partial(op, "Less"),
    "ne": lambda x, y: op("Not", op("Equal", x, y)),
    "rem": partial(op, "Mod", fmod=1),
    "rsqrt": lambda x: op("Reciprocal", op("Sqrt", x)),
    "square": lambda x: op("Mul", x, x),
}
RULES: dict[str, Callable[..., Any]] = {
    **{name: _elementwise(formula) for name, formula in FORMULAS.items()},
    **{name: partial(_logical, name.capitalize()) for name in ("and", "not", "or", "xor")},
    **dict.fromkeys(("copy", "stop_gradient"), lambda equation: equation.operands[0]),
    **dict.fromkeys(("reshape", "squeeze"), _to_result_shape),
    **dict.fromkeys(("dynamic_slice", "gather", "rev", "tile"), _pick),
    "argmax": partial(_position_of, "ArgMax"),
    "argmin": partial(_position_of, "ArgMin"),
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "conv_general_dilated": _convolution,
    "convert_element_type": lambda equation, new_dtype, **_: cast(equation.operand(0), new_dtype),
    "dot_general": _dot,
    "integer_pow": _integer_pow,
    "optimization_barrier": lambda equation: equation.operands,
    "pad": _pad,
    "reduce_and": partial(_reduce, "ReduceMin"),
    "reduce_max": partial(_reduce, "ReduceMax"),
    "reduce_min": partial(_reduce, "ReduceMin"),
    "reduce_or": partial(_reduce, "ReduceMax"),
    "reduce_sum": partial(_reduce, "ReduceSum"),
    "reduce_window_max": partial(_pool, "MaxPool"),
    "reduce_window_sum": partial(_pool, "AveragePool"),
    "select_n": _select,
    "slice": _slice,
    "split": _split,
    "stack": _stack,
    "transpose": lambda equation, permutation: _transpose(equation.operand(0), permutation),
}
