"""From the names that a run stored to its agent, torso and game, by the rule for a stranger's run.

A stored name is called only if it is a class of the kind expected, and imported only if it is
trusted. What the user names again is theirs, and takes the stored one's place.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from rlcli.agents.adapter import AgentAdapter
from rlcli.agents.registry import AGENTS, AgentKind, find_agent
from rlcli.errors import UserError
from rlcli.games import arguments
from rlcli.games.game import Game
from rlcli.games.lookup import find_game, find_wrappers
from rlcli.networks import Torso
from rlcli.networks.torso import load_torso
from rlcli.plugins import (
    Plugin,
    are_same_parts,
    is_same_part,
    named_by_run,
    remember_stored,
    stored_form,
)
from rlcli.plugins.trust import UntrustedRun
from rlcli.runs import folder, migrations
from rlcli.settings import layers
from rlcli.settings.common import Settings
from rlcli.spaces.spec import EnvSpec


class Parts(NamedTuple):
    """What the user gave, as names or as objects. None leaves a part to the run.

    `callbacks` are for training. With `trust`, the run's own names are imported wherever they lie.
    """

    agent: Any = None
    game: Any = None
    wrappers: Sequence[Any] | None = None
    torso: Any = None
    game_args: Mapping[str, Any] | None = None
    callbacks: Sequence[Any] | None = None
    trust: bool = False


class AnySettings(Settings, extra="allow"):
    """The settings of a user's agent, read without importing it."""


_NAME_OF: dict[str, Callable[[Any], str]] = {
    "agent": lambda given: find_agent(given).name,
    "game": lambda given: find_game(given).name,
    "torso": lambda given: load_torso(given)[0],
}
# The parts with which this process trained each folder: the user need not name those again.
_trained_here: dict[Path, tuple[list[Any], Parts]] = {}


def remember(root: Path, settings: Settings, parts: Parts) -> None:
    """Note the parts that a folder is trained with. Files get full paths: the user may `chdir`."""

    def lasting(part: Any) -> Any:
        if isinstance(part, list | tuple) and not isinstance(part, Plugin):
            return list(map(lasting, part))
        return stored_form(part) if isinstance(part, str) else part

    parts = Parts(*map(lasting, parts._replace(game_args=None, trust=False)))
    for name in (settings.agent, settings.game, *settings.wrappers, settings.torso or ""):
        remember_stored(name)
    _trained_here[root.resolve()] = _names(settings.model_dump(mode="json")), parts


def settings_of(run: Path) -> Settings:
    """Return a run's settings, without importing anything that they name."""
    values = folder.stored_settings(run)
    kind = AGENTS.get(str(values.get("agent")))
    try:
        return _parsed(kind, values) if kind else AnySettings.validated(values)
    except UserError as error:
        raise UserError(f"{run / folder.CONFIG} is damaged.\n{error}") from error


def check_stored(values: Mapping[str, Any], received: UntrustedRun, given: Parts) -> None:
    """Raise `UserError` unless every stored name that is not `given` again may be called."""
    if values.get("callbacks"):
        raise UserError("Callbacks are not taken from a run.\nName them with --callback.")
    _check_agent_and_torso(values, received, given)
    _check_game(values, received, given)


def check_overrides(values: Mapping[str, Any], given: Parts) -> None:
    """Raise `UserError` if what is `given` would make another run of it, and not the same again.

    A part of the user's own may come from another file, since that may have moved.
    """
    for part, name_of in _NAME_OF.items():
        new = getattr(given, part)
        if new is not None and not is_same_part(str(values.get(part)), name_of(new)):
            raise _differs(f"--{part}")
    if given.wrappers is not None:
        old = list(map(str, layers.as_list(values.get("wrappers", ()))))
        new = [wrapper.name for wrapper in find_wrappers(given.wrappers)]
        if not are_same_parts(old, new):
            raise _differs("--wrapper")


class StoredRun:
    """The parts of the run or the checkpoint at `path`, whose settings have these `values`.

    The game is made only when it is asked for. `within` is the folder that the user named, and
    `damaged` begins the message for settings that are not valid.
    """

    def __init__(
        self,
        path: Path,
        values: Mapping[str, Any],
        given: Parts,
        damaged: str,
        within: Path | None = None,
    ) -> None:
        self.path = path.absolute()
        self.received = folder.received(path, within or path, trust=given.trust)
        self.given = given = _with_remembered(path, values, given)
        _check_agent_and_torso(values, self.received, given)
        self.kind = find_agent(*self._chosen(given.agent, values.get("agent", "")))
        try:
            self.stored = _parsed(self.kind, values)
        except UserError as error:
            raise UserError(f"{damaged}\n{error}") from error
        torso, received = self._chosen(given.torso, self.stored.torso)
        name, module = load_torso(torso, received) if torso else (None, None)
        self.torso_module = module
        self.settings = self.stored.changed(agent=self.kind.name, torso=name)

    def agent(self, spec: EnvSpec, settings: Settings | None = None) -> AgentAdapter:
        settings = settings or self.settings
        return AgentAdapter(
            self.kind, settings, Torso.from_settings(settings, spec, self.torso_module)
        )

    @cached_property
    def game(self) -> Game:
        """The game as validation had it, with the arguments that the user gave over those."""
        return self.make_game(self.stored.validation_game_args, self.given.game_args or {})

    def same_game(self) -> Game:
        """Return the game as the run had it. Arguments may be named again, but not changed."""
        given = layers.underscored(self.given.game_args or {})
        args = self.make_game(given).args if given else {}
        for key in given:
            name = key if key in args else key.partition(".")[0]
            if args.get(name) != self.stored.game_args.get(name):
                raise _differs(f"--game-arg {key}")
        return self.make_game()

    def make_game(self, *changes: Mapping[str, Any]) -> Game:
        stored, given = self.stored, self.given
        _check_game(stored.model_dump(mode="json"), self.received, given)
        wrappers = find_wrappers(*self._chosen(given.wrappers, stored.wrappers))
        found = find_game(*self._chosen(given.game, stored.game))
        args, changes = stored.game_args, tuple(map(layers.underscored, changes))
        for each in changes:
            args = arguments.changed(args, each, found.default_args)
        game = found.make(args, stored.metrics, wrappers, stored.game_as_is)
        game.observe_as(images=stored.images, masked=stored.action_masks)
        game.sides = stored.sides
        is_checkpoint = not folder.is_run(self.path)
        runs = [self.path.parent.parent] if is_checkpoint else folder.runs_in(self.path)
        game.use_copies(runs, {key for each in changes for key in each})
        self.settings = self.settings.changed(
            game=found.name, wrappers=[wrapper.name for wrapper in wrappers]
        )
        return game

    def _chosen(self, given: Any, stored: Any) -> tuple[Any, UntrustedRun | None]:
        return (stored, self.received) if given is None else (given, None)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "game"}


def _parsed(kind: AgentKind, stored: Mapping[str, Any]) -> Settings:
    return kind.settings.parse(migrations.settings(stored, kind.settings.model_fields))


def _differs(flag: str) -> UserError:
    return UserError(
        f"{flag} differs from what the run has in its {folder.CONFIG}.\n"
        "A run goes on as it began. For a change, start a new one with `train --init-from`."
    )


def _names(values: Mapping[str, Any]) -> list[Any]:
    return [values.get(key) or None for key in ("agent", "game", "wrappers", "torso")]


def _with_remembered(path: Path, values: Mapping[str, Any], given: Parts) -> Parts:
    for place in (path.resolve(), *path.resolve().parents):
        if place in _trained_here and _trained_here[place][0] == _names(values):
            again = {key: value for key, value in given._asdict().items() if value is not None}
            return _trained_here[place][1]._replace(**again)
    return given


def _check_agent_and_torso(values: Mapping[str, Any], received: UntrustedRun, given: Parts) -> None:
    if given.agent is None and "agent" in values:
        with named_by_run("agent", "--agent file.py:Name", "agent="):
            find_agent(str(values["agent"]), received)
    if given.torso is None and values.get("torso"):
        with named_by_run("torso", "--torso file.py:Name", "torso="):
            load_torso(str(values["torso"]), received)


def _check_game(values: Mapping[str, Any], received: UntrustedRun, given: Parts) -> None:
    if given.wrappers is None:
        with named_by_run("wrappers", "--wrapper file.py:Name for each", "wrappers="):
            find_wrappers(list(map(str, layers.as_list(values.get("wrappers", ())))), received)
    if given.game is not None:
        found = find_game(given.game)
    elif "game" in values:
        with named_by_run("game", "--game file.py:Name", "game="):
            found = find_game(str(values["game"]), received)
    else:
        return
    overrides = layers.underscored(given.game_args or {})
    for key in ("game_args", "validation_game_args"):
        stored = layers.merge({"game_args": values.get(key, {})})["game_args"]
        found.cls.check_stored({k: v for k, v in stored.items() if k not in overrides}, received)
