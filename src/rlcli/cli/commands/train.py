"""`rlcli train AGENT`: a command for each agent, with that agent's flags alone."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from rlcli.cli.flags import GameArgs, flags_of, parse_game_args
from rlcli.settings import layers
from rlcli.settings.agents import AGENTS

app = typer.Typer(help="Train an agent on a game.", no_args_is_help=True)


def _game_names(incomplete: str) -> list[str]:
    from rlcli.games import atari, registry
    from rlcli.registration import BUILT_IN

    return [*atari.spellings(incomplete), *BUILT_IN, "Synthesis", *registry.ids()]


def command_for(agent: str) -> Callable[..., None]:
    def train(
        game: Annotated[
            str | None,
            typer.Option(
                metavar="NAME",
                help="Pong, ALE/Pong-v5, Traffic, CartPole-v1, or module:Id-v0 for your own.",
                autocompletion=_game_names,
            ),
        ] = None,
        game_arg: GameArgs = None,
        preset: Annotated[
            str | None, typer.Option(metavar="NAME", help="One of `rlcli list presets`.")
        ] = None,
        config: Annotated[
            Path | None,
            typer.Option(metavar="FILE.toml", help="Settings over the preset's; flags win."),
        ] = None,
        out: Annotated[
            Path | None,
            typer.Option(metavar="DIR", help="The run's folder. (runs/<game>-<agent>-<time>)"),
        ] = None,
        seeds: Annotated[
            str | None,
            typer.Option(
                metavar="COUNT", help="Train this many seeds from --seed on, in DIR/seed-N."
            ),
        ] = None,
        **settings: Any,
    ) -> None:
        flags = {"game": game, "preset": preset, "game_args": parse_game_args(game_arg), **settings}
        from rlcli.cli.views.training import follow
        from rlcli.training.plan import make_plan
        from rlcli.training.run import run

        plan = make_plan(agent, flags, out=out, config=config, seeds=seeds)
        raise typer.Exit(follow(plan, run(plan)))

    # Typer reads a command's flags from its signature: put one for each setting in for **settings.
    *own, _ = inspect.signature(train).parameters.values()
    presets = (layers.preset(agent, "default", [family]) for family in ("gymnasium", "atari"))
    generated = flags_of(AGENTS[agent].settings, *presets)
    train.__signature__ = inspect.Signature([*own, *generated])  # type: ignore[attr-defined]
    return train


for name, kind in AGENTS.items():
    note = "In brackets: the default preset's values. `rlcli list presets` names tuned games."
    app.command(name, help=f"{kind.summary}\n\n{note}", short_help=kind.summary)(command_for(name))
