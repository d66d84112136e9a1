"""Finding the game that a name, a class or a function stands for, and making it."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from inspect import Parameter, signature
from typing import Any, NamedTuple

import gymnasium
from gymnasium.vector import VectorEnv, VectorWrapper

from rlcli import plugins
from rlcli.errors import UserError, require_extra, unknown
from rlcli.games import arguments, registry, turns
from rlcli.games.adapters import atari, gymnax, pettingzoo, pgx
from rlcli.games.adapters.gym import GymGame, WrappedGame
from rlcli.games.adapters.vector import VectorGame
from rlcli.games.game import Game
from rlcli.games.jax_game import JaxGame
from rlcli.games.no_game import NoGame
from rlcli.games.registration import BUILT_IN, PLUGGED_IN
from rlcli.plugins import Plugin, is_portable
from rlcli.plugins.importing import canonical, import_user_module
from rlcli.plugins.tracebacks import user_code
from rlcli.plugins.trust import UntrustedRun
from rlcli.settings.common import NO_GAME
from rlcli.settings.layers import underscored
from rlcli.spaces.observations import usual_images

KINDS = (gymnasium.Env, VectorEnv, JaxGame, Game)


class FoundGame(NamedTuple):
    """A game before it is made. `source` is its registration, or its class with any arguments.

    Presets have tables for its class's `family`, and for its `title`, which Pong and ALE/Pong-v5
    share.
    """

    name: str
    title: str
    source: registry.Registration | Plugin
    given: str | None = None  # the name of a function, which `name` only describes

    @property
    def cls(self) -> type[Game]:
        if isinstance(self.source, Plugin):
            return self.source.target
        return GymGame if self.source.entry_point else VectorGame

    @property
    def default_args(self) -> Mapping[str, Any]:
        """The arguments that it was registered with, over the defaults of what makes it."""
        if isinstance(self.source, Plugin):
            return self.source.kwargs
        parameters: Mapping[str, Parameter] = {}
        with suppress(TypeError, ValueError):  # not all that is callable tells its signature
            parameters = signature(registry.maker_of(self.source)).parameters
        tables = {name: x.default for name, x in parameters.items() if isinstance(x.default, dict)}
        return tables | self.source.kwargs

    def make(
        self,
        args: Mapping[str, Any],
        metrics: Sequence[str] = (),
        wrappers: Sequence[Plugin] = (),
        as_is: bool = False,
    ) -> Game:
        game = self._made(args, metrics, wrappers, as_is)
        if isinstance(game, GymGame):
            game.describe()
        # An id that a script registers has no name that holds in another process.
        is_found_anywhere = plugins.is_name(self.name) or not getattr(game, "is_registered", False)
        by_name = self.given or (self.name if is_found_anywhere else "<>")
        names = [each.portable for each in wrappers]
        game.remake = partial(
            _remade, by_name if is_portable(by_name) else self, args, names, as_is
        )
        return game

    def _made(
        self,
        args: Mapping[str, Any],
        metrics: Sequence[str],
        wrappers: Sequence[Plugin],
        as_is: bool,
    ) -> Game:
        if not isinstance(self.source, Plugin):
            cls = GymGame if self.source.entry_point else VectorGame
            return cls(self.name, self.source, args, metrics, wrappers, as_is)
        if metrics:
            raise UserError(
                f"--metrics is for Gymnasium's games.\n{self.name}'s own are always logged."
            )
        if wrappers and not self.cls.wrappable:
            raise UserError(f"{self.name} takes no --wrapper: its environments work together.")
        with user_code(self.name, "as it was made"):
            game = self.source(args)
        game.name = self.name
        return WrappedGame(game, wrappers, as_is) if wrappers else game


def _remade(game: Any, args: Mapping[str, Any], wrappers: Sequence[Any], as_is: bool) -> Game:
    """Build a game in a worker, from names wherever it has them."""
    found = find_game(game) if isinstance(game, str) else game
    return found._made(args, (), find_wrappers(wrappers), as_is)


def find_game(given: Any, received: UntrustedRun | None = None) -> FoundGame:
    """Return the game that the user gave. A stored name comes with `received`."""
    if isinstance(given, gymnasium.Env):
        name = f"<{type(given.unwrapped).__name__}>"
        return _own(Plugin(name, lambda: deepcopy(given)))
    if isinstance(given, VectorEnv):
        raise UserError(
            "The game is one vector environment, and training and validation each need their own.\n"
            "Give its class, or a function that takes num_envs."
        )
    if not isinstance(given, str):
        return _own(plugins.load(given, "game"))
    if given == NO_GAME:
        return FoundGame(given, given, Plugin(given, NoGame))
    for suite in (pgx, gymnax):
        if given.lower().startswith(suite.PREFIX):
            plugin = suite.find(given, received)
            source = replace(registry.registration_of(plugin), id=plugin.name)
            return FoundGame(plugin.name, plugin.name, source)
    if found := atari.find(given):
        return FoundGame(*found, Plugin(found.name, atari.Atari, (found,)))
    letters = re.sub(r"[-_ ]", "", given).lower()
    for title, entry_point in PLUGGED_IN.items():
        if letters == title.lower():
            return FoundGame(title, title, plugins.load(entry_point, "game"))
    for title, id_ in BUILT_IN.items():
        if letters == title.lower() or given.lower() in (id_.lower(), f"rlcli/{title}".lower()):
            return FoundGame(title, title, gymnasium.registry[id_])
    if plugins.is_name(given):
        return _in_module(given, received)
    if registered := registry.find(given):
        return FoundGame(registered.id, registered.id, registered)
    raise unknown(
        "game",
        given,
        known_names(given),
        "`rlcli list games` lists them all. For your own, write module:Id-v0 or file.py:Class.",
    )


def find_wrappers(given: Sequence[Any], received: UntrustedRun | None = None) -> list[Plugin]:
    """Return the wrappers that names, classes or functions stand for."""
    wrappers = [plugins.load(each, "wrapper", received) for each in given]
    for each in wrappers:
        is_function = callable(each.target) and not isinstance(each.target, type)
        if not (is_function or each.is_class_of((gymnasium.Wrapper, VectorWrapper))):
            raise UserError(f"The wrapper {each.name} is not a subclass of gymnasium.Wrapper.")
    return wrappers


def known_names(like: str) -> list[str]:
    """Return the name of every game that needs no module, Atari's in the form of `like`."""
    return [*atari.spellings(like), *BUILT_IN, *PLUGGED_IN, *registry.ids(), *pgx.NAMES]


def _in_module(name: str, received: UntrustedRun | None) -> FoundGame:
    """Find `module:Name`: an id that the module registers or, failing that, its class."""
    if name.startswith("<") or name.endswith(")"):
        return _own(plugins.load(name, "game", received))
    where, _, wanted = name.rpartition(":")
    if where in pettingzoo.PACKAGES:
        require_extra("pettingzoo", name, where)
    module = import_user_module(where, received)
    if plugin := pettingzoo.find(canonical(where), wanted):
        source = replace(registry.registration_of(plugin), id=plugin.name.rpartition(":")[2])
        return FoundGame(plugin.name, source.id, source)
    is_defined = hasattr(module, wanted.partition(".")[0])
    registered = registry.find(wanted, prefix=f"{where}:")
    if is_defined and (not registered or registry.is_gymnasiums(registered)):
        return _own(plugins.load(name, "game", received))
    if not registered:
        choices = [*registry.ids(), *dir(module)]
        remedy = f"{where} must pass it to gymnasium.register, or define a class of that name."
        raise unknown("id", wanted, choices, remedy)
    name = f"{canonical(where)}:{registered.id}"
    return FoundGame(name, registered.id, registered)


def _own(plugin: Plugin) -> FoundGame:
    if not plugin.is_class_of(KINDS) and gymnax.has_interface(plugin.target):
        plugin = gymnax.adapt(plugin)
    is_function = callable(plugin.target) and not isinstance(plugin.target, type)
    if not (is_function or plugin.is_class_of((*KINDS, *turns.kinds()))):
        raise UserError(
            f"The game {plugin.name} is not a subclass of gymnasium.Env.\n"
            "Give an id, such a class or, in Python, a function that makes an environment."
        )
    name = plugin.name
    if not name.endswith((")", ">")) and registry.find(name.rpartition(":")[2]):
        name += "()"  # so that it is not later taken for the id of that name
    source = plugin if plugin.is_class_of(Game) else registry.registration_of(plugin)
    return FoundGame(name, name, source, plugin.given if name.startswith("<") else None)


def game_as_given(given: Any, args: Mapping[str, Any], wrappers: Sequence[Any]) -> Game:
    """Return a game outside any run, as a new run would observe it."""
    found = find_game(given)
    args = arguments.changed({}, underscored(args), found.default_args)
    game = found.make(args, (), find_wrappers(wrappers))
    game.observe_as(images=usual_images(game.observation_space), masked=game.has_mask)
    game.sides = game.relations.sides
    return game
