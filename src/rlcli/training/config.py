"""From what the user asked for to a run's frozen configuration. Nothing here changes a file."""

import math
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple, cast

import flax.linen as nn
import jax

from rlcli import plugins, rl
from rlcli.agents.adapter import AgentAdapter
from rlcli.agents.check import check_agent
from rlcli.agents.registry import AGENTS, AgentKind, find_agent
from rlcli.data import loading
from rlcli.data.dataset import Dataset
from rlcli.errors import UserError, require_extra, unknown
from rlcli.evaluation.evaluator import ENDLESS_STEPS
from rlcli.games import arguments
from rlcli.games.adapters.gym import GymGame
from rlcli.games.game import Game
from rlcli.games.goals import goals_of
from rlcli.games.lookup import FoundGame, find_game, find_wrappers
from rlcli.networks import Torso
from rlcli.networks.torso import load_torso
from rlcli.plugins import Plugin
from rlcli.plugins.sources import source_digests
from rlcli.rollout.random_play import first_ending, random_steps
from rlcli.runs import folder, migrations
from rlcli.runs.parts import Parts, check_stored
from rlcli.settings import layers
from rlcli.settings.columns import column_of
from rlcli.settings.common import NO_GAME, Settings
from rlcli.settings.data import DataSettings
from rlcli.spaces.actions import check_bounds
from rlcli.spaces.goals import has_goals
from rlcli.spaces.observations import usual_images
from rlcli.system.devices import keep_compiled_programs, refuse_64_bits, start_only
from rlcli.system.paths import home
from rlcli.training import remedies
from rlcli.training.callbacks import load_callbacks, reaches_envs
from rlcli.training.imitation import imitating
from rlcli.training.start import Start

UNENDING_STEPS = 2_000  # of a validation, in a game that was not seen to end
SHORT_EPISODE, LONG_EPISODE, FEW_INPUTS, MANY_JOINTS = 150, 500, 6, 8
LARGEST_BOARD, TINY_GAME = 19, 32  # a side; inputs
DATA = "the data"  # among a run's sources
BEGAN_WITH = "began with"  # a key of the flags: settings that take the place of the preset's
PROBE_SHARE = 0.02  # of a budget of seconds, for a random episode
MOST_STEPS = 1_900_000_000  # that the counters hold
AS_GIVEN = {"steps_limit": 0, "fit_seconds": False, "last_step": None}  # beside a user's steps


class RunConfig(NamedTuple):
    """`torso` is the user's module, if any. `parts` are the user's own names and objects.

    `chosen` has the values that the user gave.
    """

    settings: Settings
    kind: AgentKind
    game: Game
    validation_game: Game
    torso: nn.Module | None
    start: Start | None
    callbacks: Sequence[Plugin]
    parts: Parts
    chosen: layers.Values = MappingProxyType({})
    traits: Sequence[str] = ()  # the words for the game, for which presets have tables
    data: Dataset | None = None

    @property
    def is_compiled(self) -> bool:
        """Whether training plays the game in JAX."""
        return self.plays_compiled and not self.settings.is_offline

    @property
    def plays_compiled(self) -> bool:
        """Whether validation does."""
        return bool(self.game.compiled) and self.settings.compiled and not self.settings.workers

    def sources(self) -> dict[str, int]:
        """Return digests of the user's files."""
        code = [type(self.game), self.kind.load(), *(each.target for each in self.callbacks)]
        digests = source_digests(code + [type(self.torso)] * bool(self.torso))
        return {**self.game.sources, **digests, **({DATA: self.data.digest} if self.data else {})}

    def first_weights(self, agent: AgentAdapter) -> rl.Weights | None:
        """Return those that `--init-from` gives."""
        if self.start and self.start.is_clone_for(self.kind):
            return imitating(self.start.clone_in(self.game, agent), agent, self.settings.seed)
        return self.start and self.start.weights(agent)

    def agent(self) -> AgentAdapter:
        """Build the agent, and try it, so that a mistake is named before a run begins."""
        settings, game = self.settings, self.game
        refuse_64_bits()
        if settings.uses_hindsight:
            game.spec.goals = goals_of(game, partial(random_steps, game, 0))
        agent = AgentAdapter(
            self.kind, settings, Torso.from_settings(settings, game.spec, self.torso)
        )
        if game.players:
            _check_takes_players(agent)
        if game.has_fillers and not agent.takes_valid:
            raise UserError(
                f"{game.name} resets on the next step, and {self.kind.name} does not say that it "
                "skips such steps.\nHave it read rollout.valid, and set `takes_valid = True`."
            )
        if self.torso is not None or not self.kind.is_built_in:
            alone = agent
            if game.players:
                alone = AgentAdapter(self.kind, settings.changed(sides=()), agent.torso)
            check_agent(alone, alone.state_shapes)
        if self.data:
            transitions, maximises = not settings.only_imitates, not self.kind.is_offline
            agent.log = self.data.log(game.spec, transitions=transitions, maximises=maximises)
        if agent.log and settings.reward == "clip":
            steps = agent.log.steps
            agent.log = agent.log._replace(steps=steps._replace(reward=steps.reward.clip(-1, 1)))
        if self.start and self.start.is_clone_for(self.kind):
            self.start.clone_in(game, agent)
        elif self.start:
            self.start.weights(agent)
        return agent


def resolve(
    agent: Any,
    flags: layers.Values,
    config: Path | None = None,
    traits: Sequence[str] | None = None,
) -> RunConfig:
    """Lay the flags over the `config` file and the preset. A flag that is None was not given.

    `traits` are the game's, if an earlier `RunConfig` has them.
    """
    keep_compiled_programs()
    kind = find_agent(agent)
    remedy = f"`rlcli train {plugins.short(kind.name)} --help` lists the settings."
    flags = dict(flags)
    trust, began_with = bool(flags.pop("trust", False)), flags.pop(BEGAN_WITH, {})
    chosen = layers.merge(layers.checked(kind.settings, flags, remedy))
    if config:
        given = _parts(agent, chosen)._replace(trust=trust)
        fixed = AS_GIVEN if "steps" in chosen else {}
        chosen = layers.merge(_read_config(config, kind, remedy, given), fixed, chosen)
    start_only(chosen.get("device"))
    chosen |= _for_data(kind, chosen)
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
    first = kind.settings.parse(_over_preset(began_with | chosen | names, kind, found, traits=()))
    for tracker in first.track:
        require_extra(tracker, f"--track {tracker}", tracker)
    start = None if first.init_from is None else Start.open(home() / first.init_from)
    kept = start.inherited_args(found, chosen["game_args"]) if start else {}
    args = arguments.changed({}, first.game_args | kept, found.default_args)
    metrics = _metrics(first, found)
    game = found.make(args, metrics, wrappers, first.game_as_is)
    data = loading.load(game, *first.log_source) if first.log_source else None
    _check_actions(kind, game)
    _check_best_by(first, game)
    is_cloned = bool(start and start.is_clone_for(kind))
    inherited = start.inherited(kind.settings.model_fields) if start and not is_cloned else {}
    values: dict[str, Any] = inherited | _shown_by(game, kind, first, callbacks) | began_with
    values |= chosen | names
    values |= {"game_args": game.args, "metrics": metrics}
    if data and data.roles:
        values |= {f"{role}_columns": data.columns(role) for role in ("observation", "action")}
    values["sides"] = game.sides = _sides(game, first)
    usual = usual_images(game.observation_space) if first.images == "all" else first.images
    game.observe_as(images=values.setdefault("images", usual), masked=game.has_mask)
    if traits is None:
        traits = _traits(game, first, data) if found.cls.family == Game.family else ()
    traits = [*traits, *["lstm"] * (first.is_recurrent and found.cls.family == Game.family)]
    traits += ["data"] * bool(data) + ["cloned"] * is_cloned
    settings = kind.settings.parse(
        _over_preset(values, kind, found, traits) | {"game_args": game.args}
    )
    game.observe_as(images=settings.images, masked=settings.action_masks)
    needed = dict(remedies.for_length(settings, game))
    if isinstance(game, GymGame) and game.is_users and not game.compiled:
        needed |= remedies.for_units(settings, game)
    allowed = (needed.keys() & kind.settings.model_fields) - {*chosen, *inherited, *began_with}
    settings = settings.changed(**{key: needed[key] for key in allowed})

    validation_game = game
    if changes := layers.underscored(settings.validation_game_args):
        args = arguments.changed(game.args, changes, found.default_args)
        validation_game = found.make(args, metrics, wrappers, settings.game_as_is)
        validation_game.observe_as(images=settings.images, masked=settings.action_masks)
        validation_game.sides = game.sides
        if not game.spec.fits(validation_game.spec):
            raise UserError(
                f"Training has {game.spec}, and --validation-game-arg gives "
                f"{validation_game.spec}.\nLeave out the arguments that change a space."
            )
        settings = settings.changed(validation_game_args=arguments.storable(changes))
    if settings.validation_episodes and not settings.validation_max_steps:
        settings = settings.changed(validation_max_steps=_whole_episode(validation_game, settings))
    parts = _parts(agent, chosen)._replace(game_args=None, callbacks=callbacks)
    return RunConfig(
        settings, kind, game, validation_game, torso, start, callbacks, parts, chosen, traits, data
    )


def _for_data(kind: AgentKind, chosen: layers.Values) -> dict[str, Any]:
    """Return the values that follow from `--data`, or from there being no game."""
    name, values = plugins.short(kind.name), dict[str, Any]()
    if issubclass(kind.settings, DataSettings) and (data := chosen.get("data")):
        if not getattr(kind.load(), "takes_data", False):
            raise UserError(f"{name} does not say that it draws from --data.\nLeave that out.")
        values["data"] = (
            loading.stored_name(os.fspath(data)) if isinstance(data, str | Path) else data
        )
    elif kind.is_offline:
        raise UserError(
            f"{name} learns from a log.\nName a CSV file or a Minari data set with --data."
        )
    if chosen.get("game", NO_GAME) != NO_GAME:
        return values
    if not kind.is_offline:
        raise UserError("Name a game, as in --game Pong.\n`rlcli list games` lists them all.")
    for key in ("validation_episodes", "stop_at", "best_by", "game_args", "wrappers"):
        if chosen.get(key):
            raise UserError(f"{key} needs a game to play.\nName one with --game, or leave it out.")
    return values | {"game": NO_GAME, "validation_episodes": 0}


def _shown_by(
    game: Game, kind: AgentKind, preset: Settings, callbacks: Sequence[Plugin]
) -> dict[str, Any]:
    """Return the settings that follow from the game. They lie between the preset and the user's."""
    obeys = preset.action_masks and getattr(kind.load(), "takes_masks", False)
    values: dict[str, Any] = {"action_masks": obeys and game.has_mask}
    if "observation" in game.normalisers:
        values |= {"normalise_input": True, "input_floor": 0}
        if any(x.kind == "image" and x.full_scale == 1 for x in jax.tree.leaves(game.spec.parts)):
            values["images"] = "none"  # only vectors are normalised
    if "reward" in game.normalisers:
        values["reward"] = "normalise"
    if game.compiled and any(reaches_envs(each.target) for each in callbacks):
        values["compiled"] = False
    return values


def _sides(game: Game, settings: Settings) -> tuple[int, ...]:
    """Return each player's side, counted from 0: as the user says, or as the game shows."""
    sides = settings.sides or game.relations.sides
    if len(sides) != len(game.players or ()):
        players = ", ".join(game.players.names) if game.players else "it has one"
        raise UserError(f"--sides needs a number for each of several players: {players}.")
    return tuple(map(sorted(set(sides)).index, sides))


def _check_takes_players(agent: AgentAdapter) -> None:
    settings, name = agent.settings, plugins.short(agent.kind.name)
    faults = {
        f"{name} does not say that it skips rows that are not valid": not agent.takes_valid,
        f"{name} learns from whole episodes here": settings.learns_whole_episodes,
        f"{name} has a memory here": bool(jax.tree.leaves(agent.initial_carry(1))),
        "--hindsight needs one player's goals": settings.uses_hindsight,
    }
    for fault in (fault for fault, applies in faults.items() if applies):
        raise UserError(
            f"{fault}, so it cannot play a game for several.\n"
            "Use ppo, a2c, a3c, dqn, dddqn, sac or td3, with their feed-forward networks."
        )


def _whole_episode(game: Game, settings: Settings) -> int:
    """Return a length that cuts no episode of a game that ends by itself, as random play shows."""
    if game.max_steps:
        return game.max_steps
    most = max(settings.steps, 20_000)
    steps, seconds = (0, _probe_seconds(settings)) if settings.fit_seconds else (20_000, 5)
    episode = first_ending(game, steps=steps, most_steps=most, seconds=seconds)
    return max(ENDLESS_STEPS, 4 * episode.length) if episode else UNENDING_STEPS


def _episode_steps(game: Game, settings: Settings) -> int | None:
    """Return the game's time limit, or what random play shows of one that it does not declare.

    A game that random play loses early says nothing of how long a good episode lasts.
    """
    if game.max_steps:
        return game.max_steps
    steps, seconds = 0 if settings.fit_seconds else LONG_EPISODE, _probe_seconds(settings)
    try:
        episode = first_ending(game, steps=steps, most_steps=LONG_EPISODE, seconds=seconds)
    except UserError:  # the run meets that fault too, and has saved by then
        return None
    return (episode.length if episode.truncated else None) if episode else LONG_EPISODE


def _probe_seconds(settings: Settings) -> float:
    return min(PROBE_SHARE * (settings.max_seconds or 0), 5)


def _parts(agent: Any, values: layers.Values) -> Parts:
    named = {key: values.get(key) for key in ("game", "wrappers", "torso", "game_args")}
    return Parts(agent)._replace(**cast(Any, named))


def _read_config(path: Path, kind: AgentKind, remedy: str, given: Parts) -> dict[str, Any]:
    """Read a file of settings. One in a run's folder may be a stranger's, as that run may."""
    values = layers.read_toml(path)
    if plugins.stored_form(str(meant := values.pop("agent", kind.name))) != kind.name:
        raise UserError(f"{path} is for the agent {meant}, not for {kind.name}.")
    runs = folder.runs_around(path).folders
    if runs or (path.parent / folder.EXPERIMENT_LOCK).exists():  # such as a search's best.toml
        values = migrations.config_file(values, kind.settings)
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
    if "steps" in chosen:  # a length that the user chose is neither cut short nor drawn out
        preset |= {"max_seconds": None, "steps_limit": 0}
    elif name == "default" and _is_budget(chosen, kind):
        preset |= {"steps": MOST_STEPS, "steps_limit": 0, "fit_seconds": True}
    return layers.merge(preset, chosen)


def _is_budget(chosen: layers.Values, kind: AgentKind) -> bool:
    """Return whether seconds alone give the length, to an agent whose schedules can follow."""
    is_alone = chosen.get("max_seconds") and "steps_limit" not in chosen
    return bool(is_alone) and "steps" in getattr(kind.load(), "hyperparameters", ())


def _metrics(settings: Settings, game: FoundGame) -> tuple[str, ...]:
    """Return the keys of `info` to log. That of `--best-by` need not be named twice."""
    if settings.best_by is None or not issubclass(game.cls, GymGame):
        return settings.metrics
    return tuple(dict.fromkeys([*settings.metrics, settings.best_by.removeprefix("-")]))


def _check_best_by(settings: Settings, game: Game) -> None:
    name = (settings.best_by or "").removeprefix("-")
    if name and column_of(name) not in game.metric_names:
        raise unknown("metric", name, game.metric_names)


def _traits(game: Game, settings: Settings, data: Dataset | None) -> list[str]:
    """Return the words that presets know for a game's episodes, spaces and simulator."""
    parts = jax.tree.leaves(game.spec.parts)
    inputs = sum(math.prod(x.shape) * sum(x.choices or [1]) for x in parts)
    images = [part for part in parts if part.kind == "image"]
    if game.players:
        is_board = all(sorted(part.shape)[-2] <= LARGEST_BOARD for part in images)
        is_compiled = game.compiled and settings.compiled and not settings.workers
        is_tiny = inputs <= TINY_GAME and game.has_opponents
        turns = None if game.has_opponents else _episode_steps(game, settings)
        traits: dict[str, Any] = {  # a later one's table lies over an earlier one's
            "continuous": game.spec.actions.continuous,
            "short": turns and turns <= SHORT_EPISODE * len(game.players),
            "players": True,
            "opponents": game.has_opponents,
            "compiled": is_compiled,
            "images": images and not is_board,
            "boards": images and is_board,
            "tiny": is_tiny,
            "tiny_compiled": is_tiny and is_compiled,
            "hidden": game.has_opponents and game.relations.hides_information,
        }
    else:
        length = (
            data.lengths.max() if data and not settings.has_game else _episode_steps(game, settings)
        )
        is_robot, goals = game.simulator == "mujoco", has_goals(game.observation_space)
        traits = {
            "long": length and length >= LONG_EPISODE,
            "small": inputs <= FEW_INPUTS,
            "continuous": game.spec.actions.continuous,
            "short": length and length <= SHORT_EPISODE,
            "mujoco": is_robot,
            "many_joints": is_robot and not goals and game.spec.actions.size >= MANY_JOINTS,
            "images": images,
            "goals": goals,
        }
    return [trait for trait, applies in traits.items() if applies]


def _check_actions(kind: AgentKind, game: Game) -> None:
    check_bounds(game.action_space)
    if not kind.takes(game.spec.actions):
        needed = " or ".join(each.description for each in kind.load().action_spaces)
        if (most := kind.most_combinations) and not game.spec.actions.continuous:
            needed += f" of up to {most} combinations"
        online = (each for each in reversed(AGENTS.values()) if not each.is_offline)
        able = [each.name for each in online if each.takes(game.spec.actions)]
        raise UserError(
            f"{plugins.short(kind.name)} needs {needed}, and {game.name} takes "
            f"{game.action_space}.\nUse {' or '.join(able)}."
        )
