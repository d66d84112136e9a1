"""The checkpoint that `--init-from` names."""

from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from rlcli.rl.agent import Agent, Weights
from rlcli.rl.normalisers import Moments, Scales
from rlcli.rl.specs import Part, Task
from rlcli.runs import checkpoints
from rlcli.runs.weights import fitted
from rlcli.settings.common import Settings

# They change what the weights compute, and no shape would show it.
INHERITED = ("activation", "input_gain", "frame_differences", "centre_steps", "normalise_input")


class Start(NamedTuple):
    folder: Path
    checkpoint: checkpoints.Checkpoint

    @classmethod
    def open(cls, path: Path) -> Self:
        return cls(*checkpoints.find(path))

    def inherited(self) -> dict[str, Any]:
        """A layer of settings between the preset's and the user's."""
        return {name: getattr(self.checkpoint.settings, name) for name in INHERITED}

    def weights(self, agent: Agent, task: Task, new: Settings) -> Weights:
        settings = self.checkpoint.settings
        network, scales = fitted(
            self.checkpoint.arrays,
            agent,
            problem=f"The weights in {self.folder} do not fit",
            remedy=f"They are of {settings.agent} on {settings.game}. "
            f"Use the same spaces, and the network settings in its {checkpoints.POLICY}.",
        )

        def kept(part: Part, moments: Moments) -> Moments:
            """Another game has another background, so its mean frame is measured anew."""
            stale = part.kind == "image" and new.game != settings.game
            return moments._replace(seen=np.zeros_like(moments.seen)) if stale else moments  # type: ignore[arg-type]

        same_rewards = (new.game, new.reward) == (settings.game, settings.reward)
        inputs = jax.tree.map(kept, task.parts, scales.inputs)
        return Weights(network, Scales(inputs, scales.reward * same_rewards))
