"""Flags made from the definitions of settings."""

from collections.abc import Iterator, Mapping, Sequence
from inspect import Parameter
from typing import Annotated, Any

import typer

from rlcli.errors import UserError
from rlcli.settings.fields import Model, as_flag_value

GameArgs = Annotated[
    list[str] | None,
    typer.Option(
        "--game-arg",
        metavar="KEY=VALUE",
        help="An option of the game; repeat it for more. `rlcli list games` shows them.",
    ),
]


def flags_of(model: type[Model], defaults: Mapping[str, Any]) -> Iterator[Parameter]:
    """A flag for each setting. Values stay text: the model reads and checks them."""
    for setting in model.settings():
        flag = setting.name.replace("_", "-")
        is_switch = isinstance(setting.default, bool)
        default = defaults.get(setting.name, setting.default)
        option = typer.Option(
            f"--{flag}/--no-{flag}" if is_switch else f"--{flag}",
            metavar=setting.unit or None,
            help=setting.description + ("" if default is None else f" ({as_flag_value(default)})"),
            rich_help_panel=setting.group,
            show_default=False,
        )
        annotation = Annotated[bool | None, option] if is_switch else Annotated[str | None, option]
        yield Parameter(setting.name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def parse_game_args(pairs: Sequence[str] | None) -> dict[str, str]:
    args = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not equals:
            raise UserError(f"--game-arg takes KEY=VALUE, as in stack=4, not {pair!r}.")
        args[key.strip()] = value
    return args
