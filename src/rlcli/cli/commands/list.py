"""`rlcli list`."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer
from rich.columns import Columns

from rlcli import plugins
from rlcli.agents.registry import AGENTS
from rlcli.cli.views.console import console, table
from rlcli.errors import UserError
from rlcli.settings import layers
from rlcli.settings.fields import Model, as_flag_value, number

if TYPE_CHECKING:
    from rlcli.games.game import Game

SCOPES = {"any": "any game", "atari": "Atari", "mujoco": "MuJoCo", "goals": "goal games"}
SCOPES |= dict.fromkeys(("gymnasium", "images", "continuous", "short", "long", "small"), "")
SCOPES |= {"players": "several players"}
SCOPES |= dict.fromkeys(("opponents", "compiled", "tiny", "tiny_compiled", "hidden", "boards"), "")
SCOPES |= dict.fromkeys(("many_joints", "data", "cloned"), "")


def list_(
    topic: Annotated[
        Literal["agents", "games", "presets", "runs"] | None,
        typer.Argument(help="agents, games, presets or runs. (all four)"),
    ] = None,
) -> None:
    """List the agents, the games, the presets, or the runs under ./runs."""
    topics = {"agents": _agents, "games": _games, "presets": _presets, "runs": _runs}
    for name, show in topics.items():
        if topic in (name, None):
            show()


def _agents() -> None:
    agents = table("agent", "what it is", "presets")
    for name, kind in AGENTS.items():
        agents.add_row(name, kind.summary, ", ".join(kind.presets))
    console.print(agents)


def _games() -> None:
    from rlcli.games import registry
    from rlcli.games.adapters import atari, gymnax, pgx
    from rlcli.games.adapters.atari_args import AtariArgs
    from rlcli.games.built_in.settings import GAME_ARGS

    console.print("Atari, in any letter case. ALE/<name>-v5 adds sticky actions.\n", style="bold")
    console.print(Columns(atari.roms(), column_first=True))
    usual = next(iter(AGENTS.values())).presets
    _game_args(AtariArgs, layers.preset(usual, "default", [atari.Atari.family])["game_args"])
    console.print("Built in, and compiled with the agent.", style="bold")
    args = table("game", "--game-arg", "default", "meaning")
    for game, model in GAME_ARGS.items():
        for arg in model.settings():
            args.add_row(game, arg.name, as_flag_value(arg.default), arg.description)
    console.print(args)
    console.print("Pgx, compiled with the agent. It needs the extra `pgx`.\n", style="bold")
    console.print(Columns(pgx.NAMES, column_first=True))
    console.print("\nPettingZoo, as pettingzoo:ID or mpe2:ID, with the extra.", style="bold")
    console.print("\nGymnax, compiled with the agent.\n", style="bold")
    try:
        console.print(Columns(gymnax.names(), column_first=True), "")
    except UserError as error:
        console.print(f"{error}\n", markup=False)
    for title, cls in _plugged_in().items():
        summary = (cls.__doc__ or "").strip().partition("\n")[0]
        console.print(f"{title}. {summary}", style="bold")
        if cls.Args:
            _game_args(cls.Args, cls.preset("", "default").get("game_args", {}))
    console.print(
        "Gymnasium, module:Id-v0 or file.py:Class. A --game-arg goes to gymnasium.make.\n",
        style="bold",
    )
    console.print(Columns(registry.ids(), column_first=True))


def _plugged_in() -> dict[str, type["Game"]]:
    from rlcli.games.registration import PLUGGED_IN

    return {title: plugins.load(name, "game").target for title, name in PLUGGED_IN.items()}


def _game_args(model: type[Model], preset: layers.Values) -> None:
    args = table("--game-arg", "default", "meaning")
    for arg in model.settings():
        args.add_row(arg.name, as_flag_value(preset.get(arg.name, arg.default)), arg.description)
    console.print(args)


def _presets() -> None:
    presets = table("agent", "--preset", "what it is", "has values for")
    games = _plugged_in()
    for agent, kind in AGENTS.items():
        for name, preset in kind.presets.items():
            scopes = [SCOPES.get(scope, scope.split()[0]) for scope in preset if scope != "summary"]
            scopes += [title for title, cls in games.items() if cls.preset(agent, name)]
            presets.add_row(
                agent, name, preset["summary"], ", ".join(filter(None, dict.fromkeys(scopes)))
            )
    console.print(presets)
    console.print("A run's config.toml holds every value that it used.")


def _runs() -> None:
    from rlcli.runs.folder import RUNS, all_runs

    runs = table("run", "agent", "game", "state", "step", "best")
    for folder, record in all_runs().items():
        words = (plugins.short(str(record.get(key, "-"))) for key in ("agent", "game", "state"))
        figures = (number(record.get(key)) for key in ("step", "best_validation_reward"))
        runs.add_row(str(folder), *words, *figures)
    console.print(runs if runs.rows else f"There is no run under ./{RUNS}.")
