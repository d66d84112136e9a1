"""From what the user asked for to a run's settings and parts. Nothing here needs this machine."""

from collections.abc import Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple, cast

import flax.linen as nn
import jax

from rlcli import plugins
from rlcli.agents.registry import AGENTS, AgentKind, find_agent
from rlcli.errors import UserError, require_extra, unknown
from rlcli.games import arguments
from rlcli.games.adapters.gym import GymGame
from rlcli.games.game import Game
from rlcli.games.lookup import FoundGame, find_game, find_wrappers
from rlcli.networks.torso import load_torso
from rlcli.plugins import Plugin
from rlcli.runs import folder, migrations
from rlcli.runs.parts import Parts, check_stored
from rlcli.settings import layers
from rlcli.settings.columns import column_of
from rlcli.settings.common import Settings
from rlcli.spaces.goals import has_goals
from rlcli.spaces.observations import usual_images
from rlcli.system.devices import keep_compiled_programs, start_only
from rlcli.training.callbacks import load_callbacks
from rlcli.training.start import Start


class Resolved(NamedTuple):
    """`torso` is the user's module, if any. `parts` are the user's own names and objects.

    `chosen` has the values that the user gave.
    """

    settings: Settings
    kind: AgentKind
    game: Game
    torso: nn.Module | None
    start: Start | None
    callbacks: Sequence[Plugin]
    parts: Parts
    chosen: layers.Values = MappingProxyType({})


def resolve(agent: Any, flags: layers.Values, config: Path | None = None) -> Resolved:
    """Lay the flags over the `config` file and the preset. A flag that is None was not given."""
    keep_compiled_programs()
    kind = find_agent(agent)
    remedy = f"`rlcli train {plugins.short(kind.name)} --help` lists the settings."
    flags = dict(flags)
    trust = bool(flags.pop("trust", False))
    chosen = layers.merge(layers.checked(kind.settings, flags, remedy))
    if config:
        given = _parts(agent, chosen)._replace(trust=trust)
        chosen = layers.merge(_read_config(config, kind, remedy, given), chosen)
    start_only(chosen.get("device"))
    if "game" not in chosen:
        raise UserError("Name a game, as in --game Pong.\n`rlcli list games` lists them all.")
    callbacks, found = load_callbacks(chosen.pop("callbacks", ())), find_game(chosen["game"])
    wrappers = find_wrappers(chosen.get("wrappers", ()))
    torso_name, torso = load_torso(chosen["torso"]) if chosen.get("torso") else (None, None)
    names = {
        "agent": kind.name,
        "game": found.name,
        "wrappers": [wrapper.name for wrapper in wrappers],
        "torso": torso_name,
    }

    # The preset has a say in the game, whose spaces then have a say in the preset.
    first = kind.settings.parse(_over_preset(chosen | names, kind, found, traits=()))
    for tracker in first.track:
        require_extra(tracker, f"--track {tracker}", tracker)
    start = None if first.init_from is None else Start.open(Path(first.init_from))
    kept = start.inherited_args(found, chosen["game_args"]) if start else {}
    args = arguments.changed({}, first.game_args | kept, found.default_args)
    metrics = _metrics(first, found)
    game = found.make(args, metrics, wrappers)
    _check_actions(kind, game)
    _check_best_by(first, game)
    values: dict[str, Any] = (
        (start.inherited(kind.settings.model_fields) if start else {}) | chosen | names
    )
    usual = usual_images(game.observation_space) if first.images == "all" else first.images
    game.observe_as(images=values.setdefault("images", usual), masked=first.action_masks)
    traits = _traits(game, first) if found.cls.family == Game.family else ()
    settings = kind.settings.parse(
        _over_preset(values, kind, found, traits) | {"game_args": game.args, "metrics": metrics}
    )
    game.observe_as(images=settings.images, masked=settings.action_masks)
    parts = _parts(agent, chosen)._replace(game_args=None, callbacks=callbacks)
    return Resolved(settings, kind, game, torso, start, callbacks, parts, chosen)


def _parts(agent: Any, values: layers.Values) -> Parts:
    named = {key: values.get(key) for key in ("game", "wrappers", "torso", "game_args")}
    return Parts(agent)._replace(**cast(Any, named))


def _read_config(path: Path, kind: AgentKind, remedy: str, given: Parts) -> dict[str, Any]:
    """Read a file of settings. One in a run's folder may be a stranger's, as that run may."""
    values = layers.read_toml(path)
    if plugins.stored_form(str(meant := values.pop("agent", kind.name))) != kind.name:
        raise UserError(f"{path} is for the agent {meant}, not for {kind.name}.")
    if runs := folder.runs_around(path).folders:
        values = migrations.settings(values, kind.settings.model_fields)
    values = layers.checked(kind.settings, values, f"It stands in {path}. {remedy}")
    if runs:
        check_stored(values, folder.received(*runs, trust=given.trust), given)
    return values


def _over_preset(
    chosen: layers.Values, kind: AgentKind, game: FoundGame, traits: Sequence[str]
) -> dict[str, Any]:
    name, title = str(chosen.get("preset", "default")), game.title
    scopes = [game.cls.family, *traits, title, *(f"{title} {trait}" for trait in traits)]
    preset = layers.merge(
        layers.preset(kind.presets, name, scopes), game.cls.preset(kind.name, name)
    )
    if "steps" in chosen:  # a length that the user chose is not cut short by the preset
        preset.pop("max_seconds", None)
    return layers.merge(preset, chosen)


def _metrics(settings: Settings, game: FoundGame) -> tuple[str, ...]:
    """Return the keys of `info` to log. That of `--best-by` need not be named twice."""
    if settings.best_by is None or game.cls is not GymGame:
        return settings.metrics
    return tuple(dict.fromkeys([*settings.metrics, settings.best_by.removeprefix("-")]))


def _check_best_by(settings: Settings, game: Game) -> None:
    name = (settings.best_by or "").removeprefix("-")
    if name and column_of(name) not in game.metric_names:
        raise unknown("metric", name, game.metric_names)


def _traits(game: Game, settings: Settings) -> list[str]:
    """Return the words for a game's spaces, its simulator and the network that presets know."""
    traits = {
        "mujoco": game.simulator == "mujoco",  # first, so that images keep their smaller replay
        "images": any(part.kind == "image" for part in jax.tree.leaves(game.spec.parts)),
        "continuous": game.spec.actions.continuous,
        "goals": has_goals(game.observation_space),
        "lstm": getattr(settings, "network", None) == "lstm",
    }
    return [trait for trait, applies in traits.items() if applies]


def _check_actions(kind: AgentKind, game: Game) -> None:
    if not kind.takes(game.spec.actions):
        needed = " or ".join(each.description for each in kind.load().action_spaces)
        if (most := kind.most_combinations) and not game.spec.actions.continuous:
            needed += f" of up to {most} combinations"
        able = [name for name, each in reversed(AGENTS.items()) if each.takes(game.spec.actions)]
        raise UserError(
            f"{plugins.short(kind.name)} needs {needed}, and {game.name} takes "
            f"{game.action_space}.\nUse {' or '.join(able)}."
        )
