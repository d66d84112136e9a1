"""Calls of a small program, whose time goes mostly into handing over each array."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


class Packed:
    """A compiled function that returns NumPy's arrays, all of which come back as one.

    `bind` takes the arguments that stay the same for many calls.
    """

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self.function = function
        self.program = jax.jit(self._as_bytes, static_argnums=0, **options)
        self.layouts: dict[int, Any] = {}  # for each trace, the results' tree and their record

    def bind(self, *lasting: Any) -> Callable[..., Any]:
        """Return the function of the other arguments."""
        leaves, structure = jax.tree.flatten(lasting)

        def call(*rest: Any) -> Any:
            ((layout, packed),) = self.program(structure, leaves, *rest).items()
            results, record = self.layouts[layout]
            fields = np.asarray(packed).view(record)
            return results.unflatten([fields[name][0] for name in record.names])

        return call

    def _as_bytes(self, structure: Any, leaves: list[Any], *rest: Any) -> dict[int, jax.Array]:
        arrays, results = jax.tree.flatten(self.function(*structure.unflatten(leaves), *rest))
        record = np.dtype([("", each.dtype, each.shape) for each in arrays])
        self.layouts[key := len(self.layouts)] = results, record
        flat = (jnp.ravel(each).view(jnp.uint8) for each in arrays)
        return {key: jnp.concatenate(list(flat))}
