"""The checkpoint that `--init-from` names."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from pydantic.fields import FieldInfo

from rlcli import rl
from rlcli.agents.adapter import AgentAdapter
from rlcli.agents.registry import AGENTS, AgentKind
from rlcli.errors import UserError
from rlcli.evaluation.evaluation import Evaluation
from rlcli.evaluation.evaluator import ENDLESS_STEPS
from rlcli.games.game import Game
from rlcli.games.lookup import FoundGame
from rlcli.rl.normalisers import Moments
from rlcli.runs import checkpoints
from rlcli.runs.checkpoints import fitted
from rlcli.runs.folder import received
from rlcli.settings.columns import column_key
from rlcli.spaces.observations import ObservationPart
from rlcli.spaces.stored import spec_from_json

# They change what the weights compute, and no shape would show it.
INHERITED = (
    *("activation", "input_gain", "frame_differences", "centre_steps", "normalise_input"),
    "value_limit",
)
# A checkpoint that does not name these has a network without them, which a preset must not change.
OPTIONAL_LAYERS = (
    *("layer_norm", "shared_streams", "value_bins", "value_symlog", "images", "input_floor"),
)


class Start(NamedTuple):
    folder: Path
    checkpoint: checkpoints.Checkpoint

    @classmethod
    def open(cls, path: Path) -> Self:
        return cls(*checkpoints.find(path))

    def is_clone_for(self, kind: AgentKind) -> bool:
        """Return whether it learned from a log, and an agent that plays is to go on from it."""
        old = AGENTS.get(self.checkpoint.settings["agent"])
        return bool(old and old.is_offline and not kind.is_offline)

    def clone_in(self, game: Game, agent: AgentAdapter) -> Evaluation:
        if agent.value_based:
            raise UserError(
                f"{agent.kind.name} has values, and cannot start from a cloned policy.\n"
                "Give it the log, with --data."
            )
        cap = game.max_steps or ENDLESS_STEPS
        return Evaluation.on(self.folder, game, [], cap, agent.settings.envs)

    def inherited(self, known: Mapping[str, FieldInfo]) -> dict[str, Any]:
        """Return a layer of settings, which lies between the preset's and the user's."""
        stored = self.checkpoint.settings
        keys = known.keys() & {*OPTIONAL_LAYERS, *(stored.keys() & INHERITED)}
        return {key: stored.get(key, known[key].default) for key in keys}

    def inherited_args(self, game: FoundGame, chosen: Collection[str]) -> dict[str, Any]:
        """Return the game arguments that the policy's spaces depend on, less those `chosen`."""
        stored = self.checkpoint.settings
        args = stored.get("game_args", {}) if stored["game"] == game.name else {}
        kept = {key: args[key] for key in game.cls.inherited_args if key in args.keys() - chosen}
        game.cls.check_stored(kept, received(self.folder))
        return kept

    def weights(self, agent: AgentAdapter) -> rl.Weights:
        """Return the weights for a new run, with the statistics that still hold for it.

        On the same rewards, those of the returns stay: the critic's values are in their units.
        """
        old, new = self.checkpoint.settings, agent.settings
        torso = f", with --torso {old['torso']}" if old.get("torso") else ""
        like = jax.eval_shape(agent.eval_weights, agent.state_shapes)
        zeros = np.zeros(like.normaliser.running_return.shape, np.float32)
        no_episode_yet = {"normaliser.running_return": zeros}
        weights: rl.Weights = fitted(
            {**self.checkpoint.arrays, **no_episode_yet},
            like,
            problem=f"The weights in {self.folder} do not fit",
            remedy=f"They are of {old['agent']} on {old['game']}{torso}. "
            f"Use the same spaces, and the network settings in its {checkpoints.POLICY}.",
        )
        if new.is_offline:
            self._check_same_terms(agent)
        normaliser = weights.normaliser
        if new.game != old["game"]:
            inputs = jax.tree.map(_without_background, agent.spec.parts, normaliser.inputs)
            normaliser = normaliser.replace(inputs=inputs)
        if (new.game, new.reward) != (old["game"], old.get("reward")):
            none: Any = np.zeros_like(normaliser.reward_scale)
            normaliser = normaliser.replace(
                returns=Moments(none, none, none + 1), reward_scale=none
            )
        return weights._replace(normaliser=normaliser)

    def _check_same_terms(self, agent: AgentAdapter) -> None:
        """A log's range of actions and its order of columns decide what the weights mean."""
        actions = spec_from_json(self.checkpoint.spaces or {}).action_space
        old, new = self.checkpoint.settings.get("observation_columns"), agent.settings.log_source
        if actions != agent.spec.action_space or repr(actions) != repr(agent.spec.action_space):
            raise UserError(
                f"{self.folder} has actions of {actions}, and this run {agent.spec.action_space}.\n"
                "Train both with the same --game, or leave out --init-from."
            )
        if old and new and new[1] and [*map(column_key, old)] != [*map(column_key, new[1])]:
            raise UserError(
                f"{self.folder} observes the columns {', '.join(old)}.\n"
                "Name those with --observation-columns."
            )


def _without_background(part: ObservationPart, moments: Moments) -> Moments:
    """Have an image's mean frame measured anew, since another game has another background."""
    unseen: Any = np.zeros_like(moments.seen)
    return moments._replace(seen=unseen) if part.kind == "image" else moments
