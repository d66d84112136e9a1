"""From a JAX function of one example to the ONNX tensors that compute it for a batch.

The function is traced with fixed shapes, and each tensor gets a leading axis for the batch. What
does not depend on the inputs, such as a reshaped kernel, is computed here and becomes a constant.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import core

from rlcli.export.primitives import RULES, Equation, Value, for_each_row
from rlcli.export.tensors import UNKNOWN, Tensor, op

CALLS = {  # primitives that only call a function, with the parameter that holds it
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}


def translate(
    function: Callable[..., Any], examples: Sequence[Any], inputs: Sequence[Tensor]
) -> list[Tensor]:
    """Return a tensor for each array that `function(*examples)` returns.

    One that cannot be translated is marked so. That is no fault until an output needs it.
    """
    translator = _Translator(inputs[0])
    results = translator.call(jax.make_jaxpr(function)(*examples), inputs)
    return [for_each_row(result, translator.batch_size) for result in results]


class _Translator:
    def __init__(self, any_input: Tensor) -> None:
        self.batch_size = op("Shape", any_input, end=1)

    def call(self, function: Any, arguments: Sequence[Value]) -> list[Value]:
        jaxpr, constants = getattr(function, "jaxpr", function), getattr(function, "consts", ())
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def value_of(variable: Any) -> Value:
            if isinstance(variable, core.Literal):
                kind: Any = variable.aval
                return jax.numpy.asarray(variable.val, kind.dtype)
            return values[variable]

        for equation in jaxpr.eqns:
            results = self._apply(equation, list(map(value_of, equation.invars)))
            values.update(zip(equation.outvars, results, strict=True))
        return list(map(value_of, jaxpr.outvars))

    def _apply(self, equation: core.JaxprEqn, operands: list[Value]) -> Sequence[Value]:
        primitive, params = equation.primitive, equation.params
        name, is_constant = primitive.name, [not isinstance(x, Tensor) for x in operands]
        if name in CALLS:
            return self.call(params[CALLS[name]], operands)
        if name == "cond" and is_constant[0]:
            return self.call(params["branches"][int(operands[0])], operands[1:])
        if name == "scan" and params["length"] == 1:
            return self._one_step(params["jaxpr"], equation, operands)
        if all(is_constant):
            results = primitive.bind(*operands, **params)
        else:
            try:
                if name not in RULES:
                    raise NotImplementedError(name)
                results = RULES[name](Equation(equation, operands, self.batch_size), **params)
            except NotImplementedError as error:
                return [op(UNKNOWN, *operands, what=str(error))] * len(equation.outvars)
        return results if primitive.multiple_results else [results]

    def _one_step(self, body: Any, scan: Any, operands: list[Value]) -> list[Value]:
        """Translate a scan over a single step, as an LSTM makes in acting."""

        def without_loop(*arguments: Any) -> list[Any]:
            step = (x.reshape(y.shape) for x, y in zip(arguments, body.in_avals, strict=True))
            results = core.jaxpr_as_fun(body)(*step)
            return [x.reshape(y.aval.shape) for x, y in zip(results, scan.outvars, strict=True)]

        return self.call(jax.make_jaxpr(without_loop)(*(x.aval for x in scan.invars)), operands)
