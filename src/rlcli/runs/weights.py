"""Between an agent's weights and the named arrays of a checkpoint."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from rlcli.errors import UserError
from rlcli.networks.torso import key_name


def named(weights: Any) -> dict[str, Any]:
    """Return each array by its path. Parameters are `network.*`, as in `network.value.kernel`."""
    paths = (
        (".".join(map(key_name, path)), leaf) for path, leaf in jax.tree.leaves_with_path(weights)
    )
    return {
        name.replace("variables.params.", "network.", 1).removeprefix("variables."): leaf
        for name, leaf in paths
    }


def fitted(arrays: Mapping[str, np.ndarray], like: Any, *, problem: str, remedy: str) -> Any:
    """Return the arrays as weights `like` those. If they do not fit, name the first layer."""
    shapes = {name: leaf.shape for name, leaf in named(like).items()}
    # A kernel says more of a layer than its bias does.
    for name in sorted([*shapes, *arrays], key=lambda name: not name.endswith("kernel")):
        saved = f"has shape {arrays[name].shape}" if name in arrays else "is missing"
        here = f"has shape {shapes[name]}" if name in shapes else "is missing"
        if saved != here:
            raise UserError(f"{problem}: {name} {saved} there, and {here} here.\n{remedy}")
    return jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in shapes])
