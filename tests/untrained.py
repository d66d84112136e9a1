"""Checkpoints of random weights, which take no training and no compiling to make."""

import jax
import numpy as np

from rlcli.runs import checkpoints
from rlcli.runs.checkpoints import named
from rlcli.spaces.stored import spec_to_json
from rlcli.training.config import resolve


def untrained(folder, agent, game, **settings):
    """Return a checkpoint's path. Its biases and its normaliser are random too."""
    config = resolve(agent, {"game": game, **settings})
    agent = config.agent()
    chance = np.random.default_rng(0)

    def random(name, like):
        if name.endswith(("var", "variance", "seen", "scale", "seed")):
            return chance.uniform(0.5, 2, like.shape).astype(like.dtype)
        inputs = max(like.shape, default=1) if name.endswith("kernel") else 10
        return chance.normal(0, (2 / inputs) ** 0.5, like.shape).astype(like.dtype)

    shapes = named(jax.eval_shape(agent.eval_weights, agent.state_shapes))
    arrays = {name: random(name, like) for name, like in shapes.items()}
    stored = config.settings.model_dump(mode="json"), 0, arrays, spec_to_json(config.game.spec)
    checkpoints.save(checkpoints.Checkpoint(*stored), folder, ["last"])
    return folder / "checkpoints" / "last"
