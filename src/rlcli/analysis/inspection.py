"""A saved policy's layers, with their activations at one step of an episode."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import jax

from rlcli import plugins, rl
from rlcli.analysis.layers import Arrays, Layer, network_inputs, normaliser_arrays, trace_layers
from rlcli.errors import UserError, unknown
from rlcli.evaluation.evaluation import Evaluation
from rlcli.evaluation.loading import SavedPolicy
from rlcli.evaluation.settings import InspectSettings
from rlcli.games.global_random import seed_globals, seeded_globals
from rlcli.games.masks import mask_if_used


class Inspection(NamedTuple):
    """`inputs` holds each part of the observation at `step`, as the network is given it.

    If the game cannot be played, `problem` says why, and there are no inputs and no activations.
    """

    title: str
    layers: list[Layer]
    inputs: Arrays
    normaliser: Arrays
    evaluation: Evaluation | None = None
    step: int = 0
    problem: str = ""

    def first_layers(self) -> list[Layer]:
        """Return the first convolution of each branch or, with none, the first with a kernel."""
        firsts = [layer for layer in self.layers if layer.name.endswith("convolution_0")]
        drawable = [x for x in self.layers if x.filters is not None or x.matrix is not None]
        return [layer for layer in firsts if layer.filters is not None] or drawable[:1]

    def arrays(self, names: Sequence[str]) -> Arrays:
        """Return the inputs, the normaliser, and the arrays of the named layers or of all."""
        layers = {layer.name: layer for layer in self.layers}
        arrays = {f"input.{name}": array for name, array in self.inputs.items()} | self.normaliser
        for name in names or layers:
            if name not in layers:
                raise unknown("layer", name, layers)
            arrays |= layers[name].arrays()
        return arrays


def inspect(saved: SavedPolicy, settings: InspectSettings) -> Inspection:
    """Return the layers at a step of the episode that `test` plays first, or at its last step."""
    stored, given = saved.checkpoint.arrays, saved.run.given
    agent, game = map(plugins.short, (saved.settings.agent, saved.settings.game))
    title = f"{agent} on {game}, step {saved.checkpoint.step:,}"
    try:
        evaluation = Evaluation.of(saved, settings)
        observation, step = _play_to(evaluation, settings.step)
    except UserError as error:
        if given.game or given.wrappers or given.game_args:  # the user asked for that game
            raise
        policy = saved.policy()
        layers = trace_layers(policy, stored, policy.spec.zero_observation(1))
        layers = [replace(layer, activations=None) for layer in layers]
        return Inspection(title, layers, {}, normaliser_arrays(policy), problem=str(error))
    policy = evaluation.policy
    batch = jax.tree.map(lambda x: x[None], observation)
    layers = trace_layers(policy, stored, batch)
    inputs, normaliser = network_inputs(policy, batch), normaliser_arrays(policy)
    return Inspection(title, layers, inputs, normaliser, evaluation, step)


def _play_to(evaluation: Evaluation, last: int) -> tuple[rl.Observation, int]:
    """Return the observation after that many steps, and their number. The policy's carry stays."""
    policy, seed, last = evaluation.policy, evaluation.seeds[0], min(last, evaluation.max_steps)
    with seeded_globals(seed), closing(policy.make_env()) as env:
        policy.reset(seed)
        seed_globals(seed)
        (observation, info), step, ended = env.reset(seed=seed), 0, False
        while step < last and not ended:
            action = policy.act(observation, mask=mask_if_used(env, info, policy.spec))
            observation, _, terminated, truncated, info = env.step(action)
            step, ended = step + 1, terminated or truncated
    return policy.spec.from_env(observation), step
