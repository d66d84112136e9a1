"""`rlcli list`."""

from enum import StrEnum
from typing import Annotated

import typer
from rich.columns import Columns

from rlcli.cli.console import console, number, table
from rlcli.settings import layers
from rlcli.settings.agents import AGENTS, presets_of
from rlcli.settings.atari import AtariArgs
from rlcli.settings.fields import as_flag_value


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
    from rlcli.games import atari

    console.print("Atari, in any letter case. ALE/<name>-v5 adds sticky actions.\n", style="bold")
    console.print(Columns(atari.roms(), column_first=True))
    defaults = layers.preset("dddqn", "default", ["atari"])["game_args"]
    args = table("--game-arg", "default", "meaning")
    for arg in AtariArgs.settings():
        args.add_row(arg.name, as_flag_value(defaults.get(arg.name, arg.default)), arg.description)
    console.print(args)


def _presets() -> None:
    for agent, kind in AGENTS.items():
        presets = presets_of(agent)
        for name, preset in presets.items():
            console.print(f"{agent} --preset {name}: {preset['summary']}")
        columns = [layers.preset(agent, name, ["atari"]) for name in presets]
        values = table("on Atari", *presets)
        for setting in kind.settings.settings():
            if any(setting.name in column for column in columns):
                cells = (column.get(setting.name, setting.default) for column in columns)
                values.add_row(setting.name, *map(as_flag_value, cells))
        for arg in AtariArgs.settings():
            if any(arg.name in column["game_args"] for column in columns):
                cells = (column["game_args"].get(arg.name, arg.default) for column in columns)
                values.add_row(f"game arg {arg.name}", *map(as_flag_value, cells))
        console.print(values)


def _runs() -> None:
    from rlcli.runs.folder import RUNS, all_runs

    runs = table("run", "agent", "game", "state", "step", "best")
    for folder, record in all_runs().items():
        words = (str(record.get(key, "-")) for key in ("agent", "game", "state"))
        figures = (number(record.get(key)) for key in ("step", "best_validation_reward"))
        runs.add_row(str(folder), *words, *figures)
    console.print(runs if runs.rows else f"There is no run under ./{RUNS}.")
