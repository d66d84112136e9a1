"""From a name to a game."""

from collections.abc import Mapping
from typing import Any

from rlcli.errors import unknown
from rlcli.games import atari
from rlcli.games.interface import Game, GameName


def find(name: str) -> GameName:
    if found := atari.find(name):
        return found
    raise unknown("game", name, atari.spellings(name), "`rlcli list games` lists them all.")


def make_game(name: str, args: Mapping[str, Any]) -> Game:
    return atari.Atari(find(name), args)
