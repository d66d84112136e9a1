"""From a name to a game."""

from collections.abc import Mapping, Sequence
from typing import Any

from rlcli.errors import UserError, unknown
from rlcli.games import atari, registry
from rlcli.games.gym import GymGame
from rlcli.games.interface import Game, GameName


def find(name: str) -> GameName:
    if found := atari.find(name):
        return found
    if registered := registry.find(name):
        return GameName(registered, family="gymnasium", title=registered)
    raise unknown(
        "game",
        name,
        [*atari.spellings(name), *registry.ids()],
        "`rlcli list games` lists them all. For one that a module registers, write module:Id-v0.",
    )


def make_game(name: str, args: Mapping[str, Any], metrics: Sequence[str] = ()) -> Game:
    if (found := find(name)).family == "gymnasium":
        return GymGame(found, args, metrics)
    if metrics:
        raise UserError("--metrics is for Gymnasium's games.\nAtari's own are always logged.")
    return atari.Atari(found, args)
