"""A group with a command for each agent, which has that agent's flags alone."""

import inspect
from collections.abc import Callable, Collection
from typing import Any

import typer

from rlcli import plugins
from rlcli.agents.registry import AGENTS, AgentKind, find_agent
from rlcli.cli.command import Command, Group
from rlcli.cli.flags import flags_of
from rlcli.errors import UserError
from rlcli.settings import Settings, layers


class AgentCommand(Command):
    """Its help leaves out the settings that the agent ignores, and those that are rarely used."""

    model: type[Settings]

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["help_all"] = "--help-all" in args
        if (field := self.model.model_fields.get("baseline")) and field.annotation is bool:
            args = list(map(_with_policy, args, [*args[1:], "--"]))
        return super().parse_args(ctx, ["--help"] if ctx.meta["help_all"] else args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        hidden = set(self.model.ignored_settings)
        if not ctx.meta.get("help_all"):
            hidden.update(*(vars(cls).get("rarely_used", ()) for cls in self.model.__mro__))
        for param in self.params:
            param.hidden = param.name in hidden  # type: ignore[attr-defined]
        super().format_options(ctx, formatter)


def _with_policy(word: str, following: str) -> str:
    """An agent's own switch `--baseline`, as REINFORCE has, takes no value. A policy is one."""
    has_value = word.startswith("--baseline=") or (word == "--baseline" and following[:1] != "-")
    return word.replace("--baseline", "--baseline-policy", 1) if has_value else word


def agent_commands(
    command_for: Callable[[str], Callable[..., None]],
    *,
    most_used: tuple[str, ...],
    own_flags: Collection[str] = (),
    **help_texts: Any,
) -> typer.Typer:
    """Return the group. `command_for(agent)` is a function whose last parameter is `**settings`.

    `own_flags` are settings whose flag that function has for a purpose of its own.
    """

    def build(name: str) -> Any:
        kind = find_agent(name)
        note = "In brackets: the default preset's values."
        note += " Many of them adapt to the game." * kind.is_built_in
        note += " `--help-all` adds the settings that few runs need."
        members = {"most_used": most_used, "model": kind.settings}
        command_class = type(name, (AgentCommand,), members)
        texts: Any = {"help": f"{kind.summary}\n\n{note}", "short_help": kind.summary}
        alone = typer.Typer(add_completion=False, rich_markup_mode=None)
        command = _with_settings(command_for(name), kind, own_flags)
        alone.command(name, cls=command_class, **texts)(command)
        return typer.main.get_command(alone)

    class Agents(Group):
        """Builds an agent's command when it is asked for: all their flags would slow each start."""

        def get_command(self, ctx: Any, cmd_name: str) -> Any:
            if cmd_name.endswith(".py"):
                raise UserError(f"Name the agent's class too, as in {cmd_name}:MyAgent.")
            is_agent = cmd_name in AGENTS or plugins.is_name(cmd_name)
            return build(cmd_name) if is_agent else self.commands.get(cmd_name)

    app = typer.Typer(cls=Agents, no_args_is_help=True, **help_texts)
    for each in AGENTS.values():  # only for the list in the help, and to answer a misspelt name
        app.command(each.name, short_help=each.summary)(lambda: None)
    return app


def _with_settings(command: Any, kind: AgentKind, own_flags: Collection[str]) -> Any:
    """Typer reads a command's flags from its signature: give it one for each setting."""
    *own, _ = inspect.signature(command).parameters.values()
    presets = (layers.preset(kind.presets, "default", [each]) for each in ("gymnasium", "atari"))
    generated = [flag for flag in flags_of(kind.settings, *presets) if flag.name not in own_flags]
    if taken := {flag.name for flag in generated} & {flag.name for flag in own}:
        raise UserError(
            f"{kind.name} has a setting {min(taken)}, which is rlcli's flag.\nRename it."
        )
    command.__signature__ = inspect.Signature([*own, *generated])
    return command
