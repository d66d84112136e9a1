"""Running one seed's program for many seeds, spread over devices."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import jax

from rlcli import rl

SEEDS = jax.P("seed")
# Its first argument has an axis of seeds, as has all that it returns. They share the second.
OverSeeds = Callable[[Any, Any], Any]


def shared_out(function: OverSeeds, mesh: jax.sharding.Mesh) -> OverSeeds:
    """Have each device run a function on its share of the seeds, waiting for no other."""
    return jax.shard_map(
        function, mesh=mesh, in_specs=(SEEDS, jax.P()), out_specs=SEEDS, check_vma=False
    )


def for_each_seed(function: Callable[[Any, Any], Any]) -> OverSeeds:
    """Map a function of one seed. A lone one is spared `vmap`, which runs both sides of a branch.

    The step is among what the seeds share, so the loops that it bounds stay as they are.
    """

    @wraps(function)
    def mapped(own: Any, shared: Any) -> Any:
        if len(jax.tree.leaves(own)[0]) > 1:
            return jax.vmap(function, in_axes=(0, None))(own, shared)
        return jax.tree.map(lambda x: x[None], function(rl.take(own, 0), shared))

    return mapped
