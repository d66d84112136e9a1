"""Settings come in layers: defaults, the preset, a config file, flags. The later one wins."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlcli.errors import UserError, file_access, unknown
from rlcli.settings.agents import model_of, presets_of

Values = Mapping[str, Any]


def merge(*layers: Values) -> dict[str, Any]:
    """Game arguments are layered one by one, like the settings."""
    merged: dict[str, Any] = {}
    for layer in layers:
        game_args = layer.get("game_args", {})
        if not isinstance(game_args, Mapping):
            raise UserError(f"game_args must be a table of names and values, not {game_args!r}.")
        merged |= {**layer, "game_args": merged.get("game_args", {}) | underscored(game_args)}
    return merged


def preset(agent: str, name: str, scopes: Sequence[str]) -> dict[str, Any]:
    """The preset's values for a game, whose `scopes` run from its family to its own name."""
    scopes = ["any", *scopes]
    presets = presets_of(agent)
    if name not in presets:
        raise unknown("preset", name, presets)
    if presets[name].keys().isdisjoint(scopes):
        games = ", ".join(scope for scope in presets[name] if scope != "summary")
        raise UserError(
            f"The preset {name} of {agent} is only for {games}.\nLeave out --preset for this game."
        )
    return merge(*(presets[name].get(scope, {}) for scope in scopes))


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with file_access(f"read {path}"):
            return underscored(tomllib.loads(path.read_text("utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is not TOML in UTF-8: {error}.") from error


def read_config(path: Path, agent: str) -> dict[str, Any]:
    values = read_toml(path)
    if values.get("agent", agent) != agent:
        raise UserError(f"{path} is for the agent {values['agent']}, not for {agent}.")
    check_keys(agent, values, f"It stands in {path}. ")
    return values


def check_keys(agent: str, values: Values, origin: str = "") -> None:
    remedy = f"{origin}`rlcli train {agent} --help` lists the settings."
    model_of(agent).check_keys(values, "setting", remedy)


def underscored(values: Values) -> dict[str, Any]:
    """A key may be spelled like its flag."""
    return {key.replace("-", "_"): value for key, value in values.items()}
