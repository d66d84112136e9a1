"""From a checkpoint on disk to a policy."""

from collections.abc import Callable
from copy import copy
from functools import partial
from operator import attrgetter
from pathlib import Path

import jax

from rlcli.errors import UserError
from rlcli.evaluation.actor import Actor, EvalMode
from rlcli.evaluation.policy import Policy
from rlcli.evaluation.transfer import InGame
from rlcli.games.game import Game
from rlcli.games.no_game import NOTHING_TO_PLAY, NoGame
from rlcli.runs import checkpoints
from rlcli.runs.checkpoints import fitted
from rlcli.runs.parts import Parts, StoredRun
from rlcli.settings.common import Settings
from rlcli.spaces.spec import EnvSpec
from rlcli.spaces.stored import spec_from_json
from rlcli.system.devices import keep_compiled_programs


class SavedPolicy:
    """A checkpoint, or the best one of a run, with the parts that it names or the user gives."""

    def __init__(self, path: Path, given: Parts) -> None:
        keep_compiled_programs()
        self.folder, self.checkpoint = checkpoints.find(path)
        damaged = f"The checkpoint {self.folder} is damaged: its settings are not valid."
        self.run = StoredRun(self.folder, self.checkpoint.settings, given, damaged, within=path)

    @property
    def settings(self) -> Settings:
        return self.run.settings

    def policy(self, *, for_game: bool = False) -> Policy:
        """Return the policy for the spaces that it was trained on, or `for_game` as that now is."""
        spec = self._trained_on()
        if for_game and not self.run.stored.has_game:
            return self.policy_on(self.run.game)
        if for_game or self.run.given.game_args:
            game = self.run.game
            if not spec.fits(game.spec):
                cause, remedy = (
                    ("these game arguments give", "Leave out those that change a space.")
                    if self.run.given.game_args
                    else (f"{game.name} now has", "Use the game and wrappers that it learned on.")
                )
                raise UserError(f"The policy is for {spec}, and {cause} {game.spec}.\n{remedy}")
            spec = game.spec
        return self._policy(spec, partial(attrgetter("game"), self.run))

    def policy_on(self, game: Game) -> Policy:
        """Return the policy for another game, whose spaces must fit."""
        if isinstance(game := copy(game), NoGame):
            raise UserError(NOTHING_TO_PLAY)
        if len(game.sides) != len(self.settings.sides):
            raise UserError(f"{self.folder} is for another number of players than {game.name}.")
        spec, had_game = self._trained_on(), self.run.stored.has_game
        obeys = self.settings.action_masks or not had_game
        game.observe_as(images=self.settings.images, masked=obeys and game.has_mask)
        if had_game and spec.fits(game.spec):
            return self._policy(game.spec, lambda: game)
        if not had_game:
            policy = self._policy(spec, lambda: game)
            if (in_game := InGame(policy.actor.agent, game.spec)).fits():
                policy.actor = Actor(in_game)  # type: ignore[arg-type]
                return policy
        raise UserError(f"{self.folder} is for {spec}, and {game.name} has {game.spec}.")

    def _policy(self, spec: EnvSpec, game_of: Callable[[], Game]) -> Policy:
        agent = self.run.agent(spec)
        weights = fitted(
            self.checkpoint.arrays,
            jax.eval_shape(agent.eval_weights, agent.state_shapes),
            problem="The checkpoint's weights do not fit its game and settings",
            remedy=f"If its game, its network or its {checkpoints.POLICY} has changed, undo that.",
        )
        return Policy(agent, jax.device_put(weights), EvalMode.of(self.settings), game_of)

    def _trained_on(self) -> EnvSpec:
        if self.checkpoint.spaces is None:  # format 1 did not store them
            changed = self.run.given.game_args
            return (self.run.make_game() if changed else self.run.game).spec
        try:
            spec = spec_from_json(self.checkpoint.spaces)
        except (AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise checkpoints.damaged(self.folder, "its spaces are not valid.") from error
        return spec.under(images=self.settings.images, masked=self.settings.action_masks)
