"""`rlcli list`."""

from enum import StrEnum
from typing import Annotated

import typer
from rich.columns import Columns

from rlcli.cli.views.console import console, number, table
from rlcli.games.atari.settings import AtariArgs
from rlcli.games.compiled.settings import GAME_ARGS
from rlcli.settings import layers
from rlcli.settings.agents import AGENTS, presets_of
from rlcli.settings.fields import Model, as_flag_value
from rlcli.synthesis.settings import SynthesisArgs

SCOPES = {"any": "any game", "atari": "Atari", "gymnasium": "", "images": "", "continuous": ""}


class Topic(StrEnum):
    agents = "agents"
    games = "games"
    presets = "presets"
    runs = "runs"


def list_(
    topic: Annotated[Topic | None, typer.Argument(help="All four if left out.")] = None,
) -> None:
    """List the agents, the games, the presets, or the runs under ./runs."""
    for name, show in zip(Topic, (_agents, _games, _presets, _runs), strict=True):
        if topic in (name, None):
            show()


def _agents() -> None:
    agents = table("agent", "what it is", "presets")
    for name, kind in AGENTS.items():
        agents.add_row(name, kind.summary, ", ".join(presets_of(name)))
    console.print(agents)


def _games() -> None:
    from rlcli.games import atari, registry

    console.print("Atari, in any letter case. ALE/<name>-v5 adds sticky actions.\n", style="bold")
    console.print(Columns(atari.roms(), column_first=True))
    _game_args(AtariArgs, layers.preset("dddqn", "default", ["atari"])["game_args"])
    console.print("Built in, and compiled with the agent.", style="bold")
    args = table("game", "--game-arg", "default", "meaning")
    for game, model in GAME_ARGS.items():
        for arg in model.settings():
            args.add_row(game, arg.name, as_flag_value(arg.default), arg.description)
    console.print(args)
    console.print("Synthesis, which optimises a circuit with ABC.", style="bold")
    _game_args(SynthesisArgs, {})
    console.print(
        "Gymnasium, or module:Id-v0. A --game-arg goes to gymnasium.make.\n", style="bold"
    )
    console.print(Columns(registry.ids(), column_first=True))


def _game_args(model: type[Model], preset: layers.Values) -> None:
    args = table("--game-arg", "default", "meaning")
    for arg in model.settings():
        args.add_row(arg.name, as_flag_value(preset.get(arg.name, arg.default)), arg.description)
    console.print(args)


def _presets() -> None:
    presets = table("agent", "--preset", "what it is", "has values for")
    for agent in AGENTS:
        for name, preset in presets_of(agent).items():
            scopes = (SCOPES.get(scope, scope.split()[0]) for scope in preset if scope != "summary")
            presets.add_row(
                agent, name, preset["summary"], ", ".join(filter(None, dict.fromkeys(scopes)))
            )
    console.print(presets)
    console.print("A run's config.toml holds every value that it used.")


def _runs() -> None:
    from rlcli.runs.folder import RUNS, all_runs

    runs = table("run", "agent", "game", "state", "step", "best")
    for folder, record in all_runs().items():
        words = (str(record.get(key, "-")) for key in ("agent", "game", "state"))
        figures = (number(record.get(key)) for key in ("step", "best_validation_reward"))
        runs.add_row(str(folder), *words, *figures)
    console.print(runs if runs.rows else f"There is no run under ./{RUNS}.")
