"""Between an agent's weights and the named arrays of a checkpoint."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from rlcli.rl.agent import Agent, Weights
from rlcli.errors import UserError
from rlcli.networks.torso import key_name


def named(weights: Weights) -> dict[str, Any]:
    """Each array by its path, such as `network.value.output.kernel`."""
    return {
        ".".join(map(key_name, path)): leaf for path, leaf in jax.tree.leaves_with_path(weights)
    }


def fitted(arrays: Mapping[str, np.ndarray], agent: Agent, *, problem: str, remedy: str) -> Weights:
    """The arrays as this agent's weights. If they do not fit, the error names the first layer."""
    wanted = jax.eval_shape(lambda: agent.policy(agent.init(jax.random.key(0))))
    shapes = {name: leaf.shape for name, leaf in named(wanted).items()}
    # A kernel says more of a layer than its bias does.
    for name in sorted([*shapes, *arrays], key=lambda name: not name.endswith("kernel")):
        saved = f"has shape {arrays[name].shape}" if name in arrays else "is missing"
        here = f"has shape {shapes[name]}" if name in shapes else "is missing"
        if saved != here:
            raise UserError(f"{problem}: {name} {saved} there, and {here} here.\n{remedy}")
    return jax.tree.unflatten(jax.tree.structure(wanted), [arrays[name] for name in shapes])
