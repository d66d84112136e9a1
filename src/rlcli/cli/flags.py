"""Flags made from the definitions of settings."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, time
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


def flags_of(
    model: type[Model], usual: Mapping[str, Any], on_atari: Mapping[str, Any]
) -> Iterator[Parameter]:
    """A flag for each setting. Values stay text: the model reads and checks them."""
    for setting in model.settings():
        flag = setting.name.replace("_", "-")
        is_switch = isinstance(setting.default, bool)
        value, atari = (
            as_flag_value(preset.get(setting.name, setting.default)) for preset in (usual, on_atari)
        )
        shown = value if value == atari else f"{value or 'none'}; Atari {atari}"
        option = typer.Option(
            f"--{flag}/--no-{flag}" if is_switch else f"--{flag}",
            metavar=setting.unit or " ",
            help=setting.description + (f" ({shown})" if shown else ""),
            rich_help_panel=setting.group,
            show_default=False,
        )
        annotation = Annotated[bool | None, option] if is_switch else Annotated[str | None, option]
        yield Parameter(setting.name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def parse_game_args(pairs: Sequence[str] | None) -> dict[str, Any]:
    args = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not equals:
            raise UserError(f"--game-arg takes KEY=VALUE, as in stack=4, not {pair!r}.")
        args[key.strip()] = _typed(value)
    return args


def _typed(text: str) -> Any:
    """A number, a list or a quoted string as TOML reads it, true or false, and else the text."""
    try:
        value = tomllib.loads(f"value = {text.lower() if text in ('True', 'False') else text}")
    except tomllib.TOMLDecodeError:
        return text
    return text if isinstance(value["value"], date | time) else value["value"]
