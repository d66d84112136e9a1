"""An ONNX graph under construction, as tensors that know how they are computed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from rlcli.errors import UserError

OPSET, IR_VERSION = 18, 8  # which onnxruntime has read since 1.14
INPUT, UNKNOWN = "<input>", "<unknown>"  # in place of an operator


@dataclass(frozen=True, eq=False)
class Tensor:
    """The result of an ONNX `operator`. An operand that is no `Tensor` is a constant."""

    operator: str
    operands: Sequence[Any] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def sources(self) -> list["Tensor"]:
        return [each for each in self.operands if isinstance(each, Tensor)]


def op(operator: str, *operands: Any, **attributes: Any) -> Tensor:
    return Tensor(operator, operands, attributes)


def integers(*values: int) -> np.ndarray:
    """Return a shape or axes, as ONNX takes them."""
    return np.array(values, np.int64)


def cast(x: Any, dtype: Any) -> Tensor:
    return op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def needed_for(*outputs: Tensor) -> list[Tensor]:
    """Return all the tensors that these depend on, each after its operands."""
    sources, waiting = dict[Tensor, list[Tensor]](), list(outputs)
    while waiting:
        if (tensor := waiting.pop()) not in sources:
            sources[tensor] = tensor.sources
            waiting += tensor.sources
    return list(TopologicalSorter(sources).static_order())


@dataclass(frozen=True)
class Port:
    """An input or an output of a model. Its `shape` leaves out the batch."""

    name: str
    tensor: Tensor
    dtype: Any
    shape: tuple[int, ...]

    def declared(self) -> onnx.ValueInfoProto:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        return helper.make_tensor_value_info(self.name, element, ["batch", *self.shape])


def model_of(inputs: Sequence[Port], outputs: Sequence[Port]) -> onnx.ModelProto:
    """Return the model that computes the outputs. Raise `UserError` if ONNX cannot."""
    tensors = needed_for(*(port.tensor for port in outputs))
    if unknown := sorted({each.attributes["what"] for each in tensors if each.operator == UNKNOWN}):
        raise UserError(
            f"The policy uses JAX's {', '.join(unknown)}, which rlcli cannot write as ONNX.\n"
            "docs/export.md lists what it can. `rlcli.load` runs any policy, with JAX."
        )
    names = {tensor: f"tensor_{number}" for number, tensor in enumerate(tensors)}
    names |= {port.tensor: port.name for port in (*inputs, *outputs)}
    constants: list[onnx.TensorProto] = []

    def operand_names(tensor: Tensor) -> Iterator[str]:
        for each in tensor.operands:
            if not isinstance(each, Tensor):
                constants.append(numpy_helper.from_array(each, f"constant_{len(constants)}"))
            yield names[each] if isinstance(each, Tensor) else constants[-1].name

    nodes = [
        helper.make_node(each.operator, [*operand_names(each)], [names[each]], **each.attributes)
        for each in tensors
        if each.operator != INPUT
    ]
    declared_inputs, declared_outputs = ([x.declared() for x in xs] for xs in (inputs, outputs))
    graph = helper.make_graph(nodes, "policy", declared_inputs, declared_outputs, constants)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
