"""What an agent's updates report, as means over its gradient steps."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import ArrayLike, Float

from rlcli import rl


class Metrics(struct.PyTreeNode):
    """For each of the `names`, its sum over gradient steps and their number.

    It is one array, so a compiled program hands it over at little cost.
    """

    names: tuple[str, ...] = struct.field(pytree_node=False, default=())
    sums: Float[ArrayLike, "*rollouts names 2"] = ()  # type: ignore[assignment]

    @classmethod
    def of(cls, figures: rl.Figures) -> Self:
        names = tuple(sorted(figures.keys() - {"updates"}))
        means = jnp.array([jnp.mean(figures[name]) for name in names], jnp.float32)
        updates = jnp.full_like(means, figures.get("updates", 1))
        return cls(names, jnp.stack([jnp.where(updates > 0, means * updates, 0), updates], axis=1))

    @classmethod
    def from_json(cls, stored: Mapping[str, Sequence[float]]) -> Self:
        return cls(tuple(stored), np.array(list(stored.values())))

    def as_json(self) -> dict[str, list[float]]:
        """Return the sums over all rollouts. One that is not finite is left out."""
        sums = np.asarray(self.sums, float).reshape(-1, len(self.names) or 1, 2)
        totals = np.where(np.isfinite(sums[..., :1]), sums, 0).sum(axis=0)
        return dict(zip(self.names, totals.tolist(), strict=False))

    def __add__(self, other: "Metrics") -> "Metrics":
        if not other.names:
            return self
        sums = self.as_json()
        for name, (total, updates) in other.as_json().items():
            before = sums.get(name, (0.0, 0.0))
            sums[name] = [before[0] + total, before[1] + updates]
        return self.from_json(sums)

    def means(self) -> dict[str, float | None]:
        """Return each one's mean, or None if there was no gradient step."""
        return {name: total / n if n else None for name, (total, n) in self.as_json().items()}

    def loss(self) -> Any:
        sums: Any = self.sums
        return sums[self.names.index("loss"), 0] if "loss" in self.names else 0.0
