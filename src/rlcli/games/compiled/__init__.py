"""Games written in JAX, which compile with the agent into one program."""

from typing import Any

from rlcli.games.compiled.env import JaxEnv
from rlcli.games.compiled.flappy_bird import FlappyBird
from rlcli.games.compiled.forage import Avoid, Catch
from rlcli.games.compiled.interface import JaxGame
from rlcli.games.compiled.traffic import Traffic

GAMES: dict[str, type[JaxGame]] = {
    game.__name__: game for game in (Traffic, FlappyBird, Catch, Avoid)
}


def make_env(title: str, **args: Any) -> JaxEnv:
    return GAMES[title].as_env(**args)
