"""What every command adds to Typer's: help under headings, and other names for flags."""

from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from rlcli.errors import UserError
from rlcli.settings.spellings import british, our_name
from rlcli.system.paths import at_home


class Command(TyperCommand):
    most_used: tuple[str, ...] = ()  # the names of the flags that lead its help

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """List flags under their headings. A long one gets a line of its own, and is never cut."""
        groups: dict[str, list[tuple[str, str]]] = {}
        params = {param.name: param for param in self.get_params(ctx)}
        for name, param in (dict.fromkeys(self.most_used) | params).items():
            if param and (record := param.get_help_record(ctx)):
                heading = getattr(param, "rich_help_panel", None) or "Options"
                if param.param_type_name == "argument":
                    heading, record = "Argument", (_metavar(param), record[1])
                heading = "Most used" if name in self.most_used else heading
                groups.setdefault(heading, []).append((typer.style(record[0], "cyan"), record[1]))
        for heading, rows in groups.items():
            with formatter.section(typer.style(heading, bold=True)):
                formatter.write_dl(rows, col_max=24)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = (param for param in self.params if param.param_type_name == "argument")
        return [
            "[OPTIONS]",
            *(_metavar(p) if p.required else f"[{_metavar(p)}]" for p in arguments),
        ]

    def invoke(self, ctx: Any) -> Any:
        """Make every path absolute first: a user's game may change the working directory."""
        ctx.params = {name: _absolute(value) for name, value in ctx.params.items()}
        with at_home():
            return super().invoke(ctx)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Take American spellings, and answer a flag of Stable-Baselines3's with ours."""
        known = {flag.lstrip("-") for p in self.params for flag in (*p.opts, *p.secondary_opts)}
        ctx.token_normalize_func = lambda name: name if name in known else british(name)
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            given = str(getattr(error, "option_name", ""))
            name = given.lstrip("-").replace("-", "_")
            names = {flag.replace("-", "_") for flag in known}
            if name in names or not (ours := our_name(name, names)):
                raise
            raise UserError(
                f"There is no flag {given}. Did you mean --{ours.replace('_', '-')}?\n"
                "docs/from-sb3.md sets Stable-Baselines3's names beside ours."
            ) from None


class Group(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """List each command with its whole summary, and those that have commands first."""
        commands = sorted(self.commands.items(), key=lambda x: not isinstance(x[1], TyperGroup))
        rows = [(typer.style(name, "cyan"), x.get_short_help_str(200)) for name, x in commands]
        with formatter.section(typer.style("Commands", bold=True)):
            formatter.write_dl(rows)


def _metavar(argument: Any) -> str:
    return argument.metavar or argument.name.upper()


def _absolute(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return type(value)(map(_absolute, value))
    return value.absolute() if isinstance(value, Path) else value
