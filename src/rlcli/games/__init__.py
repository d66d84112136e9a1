"""From a name to a game."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from rlcli.errors import UserError, unknown
from rlcli.games import atari, registry
from rlcli.games.gym import GymGame
from rlcli.games.interface import Game, GameName
from rlcli.synthesis import Synthesis
from rlcli.registration import BUILT_IN


def find(name: str) -> GameName:
    if found := atari.find(name):
        return found
    letters = re.sub(r"[-_ ]", "", name).lower()
    if letters == Synthesis.name.lower():
        return GameName(Synthesis.name, family="synthesis", title=Synthesis.name)
    for title, id_ in BUILT_IN.items():
        if letters == title.lower() or name.lower() in (id_.lower(), f"rlcli/{title}".lower()):
            return GameName(title, family="gymnasium", title=title)
    if registered := registry.find(name):
        return GameName(registered, family="gymnasium", title=registered)
    raise unknown(
        "game",
        name,
        [*atari.spellings(name), *BUILT_IN, Synthesis.name, *registry.ids()],
        "`rlcli list games` lists them all. For one that a module registers, write module:Id-v0.",
    )


def make_game(name: str, args: Mapping[str, Any], metrics: Sequence[str] = ()) -> Game:
    if (found := find(name)).family == "gymnasium":
        return GymGame(found, args, metrics)
    if metrics:
        raise UserError(f"--metrics is for Gymnasium's games.\n{name}'s own are always logged.")
    return atari.Atari(found, args) if found.family == "atari" else Synthesis(args)
