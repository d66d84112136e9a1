"""What stands for the game in a run that has only a log."""

from typing import Any

from gymnasium.spaces import Discrete

from rlcli.errors import UserError
from rlcli.games.batch import Env
from rlcli.games.game import Game
from rlcli.spaces.spec import EnvSpec

NOTHING_TO_PLAY = (
    "This policy learned from a log, and has no game to play.\n"
    "Name one whose shapes fit, with --game."
)


class NoGame(Game):
    """It has the log's spaces, and cannot be played."""

    observation_space: Any = Discrete(1)
    action_space: Any = Discrete(1)
    wrappable = False

    def take_on(self, name: str, spec: EnvSpec) -> None:
        self.name, self.spec = name, spec
        self.observation_space, self.action_space = spec.observation_space, spec.action_space

    @property
    def protocol(self) -> str:
        return "no game"

    def make_env(self, render_mode: str | None = None) -> Env:
        raise UserError(NOTHING_TO_PLAY)
