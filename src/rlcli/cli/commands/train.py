"""`rlcli train AGENT`: a command for each agent, with that agent's flags alone."""

import inspect
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from rlcli import plugins, process
from rlcli.agents.registry import AGENTS, AgentKind, find_agent
from rlcli.cli.command import Command, Group
from rlcli.cli.flags import GAME, Callbacks, GameArgs, Wrappers, flags_of, parse_game_args
from rlcli.errors import UserError
from rlcli.settings import layers

MOST_USED = (
    "game",
    "steps",
    "seed",
    "seeds",
    "out",
    "config",
    "envs",
    "learning_rate",
    "gamma",
    "hidden",
)
EXAMPLES = """\b
Examples:
  rlcli train dddqn --game Pong --stop-at 18
  rlcli train ppo --game LunarLander-v3 --seeds 3 --out runs/lander
  rlcli train sac --game HalfCheetah-v5 --steps 500000
  rlcli train ppo --game maze.py:Maze --game-arg size=8 --action-masks
  rlcli train ppo --help
"""

Torso = Annotated[
    str | None,
    Option(metavar="FILE.py:NAME", help="Your own Flax module, from observations to features."),
]
Preset = Annotated[str | None, Option(metavar="NAME", help="One of `rlcli list presets`.")]
Config = Annotated[
    Path | None, Option(metavar="FILE.toml", help="Settings over the preset's; flags win.")
]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="The run's folder. (runs/<game>-<agent>-<time>)")
]
Seeds = Annotated[
    str | None, Option(metavar="COUNT", help="Train this many seeds from --seed on, in DIR/seed-N.")
]


def _add_command(app: typer.Typer, name: str, kind: AgentKind) -> None:
    def train(
        game: Annotated[str | None, GAME] = None,
        game_arg: GameArgs = None,
        wrapper: Wrappers = None,
        torso: Torso = None,
        callback: Callbacks = None,
        preset: Preset = None,
        config: Config = None,
        out: Out = None,
        seeds: Seeds = None,
        **settings: Any,
    ) -> None:
        flags = {"game": game, "game_args": parse_game_args(game_arg), "preset": preset}
        parts = {"wrappers": wrapper or None, "torso": torso, "callbacks": callback or None}
        process.trains_one_run.set()
        from rlcli.cli.views.training import follow_to_exit
        from rlcli.training.plan import make_plan
        from rlcli.training.run import run

        plan = make_plan(name, flags | parts | settings, out=out, config=config, seeds=seeds)
        plan = plan._replace(keeps_traces=True)
        raise typer.Exit(follow_to_exit(plan, run(plan)))

    # Typer reads a command's flags from its signature: put one for each setting in for **settings.
    *own, _ = inspect.signature(train).parameters.values()
    if taken := {each.name for each in kind.settings.settings()} & {each.name for each in own}:
        raise UserError(f"{name} has a setting {min(taken)}, which is rlcli's flag.\nRename it.")
    presets = (layers.preset(kind.presets, "default", [each]) for each in ("gymnasium", "atari"))
    generated = flags_of(kind.settings, *presets)
    train.__signature__ = inspect.Signature([*own, *generated])  # type: ignore[attr-defined]
    note = "In brackets: the default preset's values."
    note += " `rlcli list presets` names tuned games." * kind.is_built_in
    app.command(name, cls=_AgentCommand, help=f"{kind.summary}\n\n{note}", short_help=kind.summary)(
        train
    )


class _AgentCommand(Command):
    most_used = MOST_USED


class _Agents(Group):
    """Makes the command of a user's agent when it is asked for."""

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name.endswith(".py"):
            raise UserError(f"Name the agent's class too, as in {cmd_name}:MyAgent.")
        if not plugins.is_name(cmd_name):
            return super().get_command(ctx, cmd_name)
        own = typer.Typer(add_completion=False, rich_markup_mode=None)
        _add_command(own, cmd_name, find_agent(cmd_name))
        return typer.main.get_command(own)


app = typer.Typer(
    cls=_Agents,
    help="Train an agent on a game: one of these, or your own as file.py:Name.",
    epilog=EXAMPLES,
    no_args_is_help=True,
)
for each in AGENTS.values():
    _add_command(app, each.name, each)
