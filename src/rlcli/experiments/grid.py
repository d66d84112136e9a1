"""Reading an experiment file into the configurations that it names."""

import math
import re
import zlib
from collections.abc import Mapping
from difflib import get_close_matches
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from rlcli.analysis.results import PARTS, part_label, setting_label
from rlcli.errors import UserError, unknown
from rlcli.settings import layers
from rlcli.settings.common import SeedCount
from rlcli.settings.fields import as_flag_value

MOST_RUNS, LONGEST_NAME = 2_000, 100
KEYS, GAME_ARG = ("seeds", "run", "grid"), "game_args."
OPTIONAL_PARTS = ("torso", "wrappers", "callbacks")


class GridPoint(NamedTuple):
    """One choice from each list of the grid, and all the `values` that its runs are given."""

    label: str
    folder_name: str
    values: dict[str, Any]


class Grid(NamedTuple):
    points: list[GridPoint]
    seeds: int


def read_grid(path: Path) -> Grid:
    content = layers.read_toml(path)
    try:
        return _grid(content)
    except UserError as error:
        raise UserError(f"In {path}:\n{error}") from error


def folder_name(choices: Mapping[str, Any]) -> str:
    """Return the folder for these choices. One that had to be shortened ends in their checksum.

    It does not depend on the rest of the grid, so that a list may grow. Nor may it ever change:
    that is how `rlcli run` finds the runs that it began.
    """
    full, brief = [], []
    for key, value in choices.items():
        name, text = key.removeprefix(GAME_ARG), as_flag_value(value)
        is_shortened = key in PARTS and key != "game"
        full.append(f"{name}={text or 'none' if is_shortened else text}")
        brief.append(f"{name}={part_label(value) if is_shortened else text}")
    whole = ",".join(full)
    plain = re.sub(r"[^\w=,.+-]", "_", ",".join(brief), flags=re.ASCII)[:LONGEST_NAME]
    return plain if plain == whole else f"{plain}-{zlib.crc32(whole.encode()):08x}"


def _grid(content: dict[str, Any]) -> Grid:
    if "agent" in content and content.keys().isdisjoint(KEYS):  # a --config file is one run
        content = {"run": content}
    for key in content:
        if key not in KEYS:
            raise unknown("key", key, KEYS, "An experiment has `seeds`, then [run] and [grid].")
    seeds = SeedCount.parse({"seeds": content.get("seeds", 1)}, "count").seeds or 1
    shared, axes = _table(content, "run"), _table(content, "grid")
    for key, choices in axes.items():
        if key in shared:
            raise UserError(f"{key} stands in both [run] and [grid].\nKeep one of them.")
        if not (isinstance(choices, list) and choices):
            raise UserError(f"{key} of [grid] must be a list of values.\nOr move it to [run].")
    if "agent" not in shared | axes:
        if near := get_close_matches("agent", shared | axes, cutoff=0.7):
            raise unknown("setting", near[0], ["agent"], "Every run needs one.")
        raise UserError(
            'No agent is named.\nWrite agent = "NAME" under [run]; `rlcli list agents` lists them.'
        )
    if (count := seeds * math.prod(map(len, axes.values()))) > MOST_RUNS:
        raise UserError(
            f"The grid has {count:,} runs, and the most is {MOST_RUNS:,}.\nSplit it into files."
        )
    crossed = (dict(zip(axes, choice, strict=True)) for choice in product(*axes.values()))
    return Grid([_point(shared, choices, axes) for choices in crossed], seeds)


def _table(content: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Return [run] or [grid], with a key for each game argument, such as `game_args.stack`."""
    if not isinstance(table := content.get(name, {}), dict):
        raise UserError(f"{name} must be a table.\nBegin it with a line [{name}].")
    table = layers.underscored(table)
    if "seeds" in table:
        raise UserError(f"`seeds` stands under [{name}].\nMove it to the top of the file.")
    for singular, plural in layers.LISTS.items():
        if singular in table and plural in table:
            raise UserError(f"[{name}] has both {singular} and {plural}.\nKeep one of them.")
    table = {layers.LISTS.get(key, key): value for key, value in table.items()}
    if isinstance(table.get("game_args"), dict):
        args = layers.underscored(table.pop("game_args"))
        table |= {GAME_ARG + key: value for key, value in args.items()}
    return table


def _point(
    shared: Mapping[str, Any], choices: Mapping[str, Any], axes: Mapping[str, list[Any]]
) -> GridPoint:
    named = {key: value for key, value in choices.items() if key != "seed"}
    label = ",".join(setting_label(key, value, axes[key]) for key, value in named.items())
    # TOML has no null, so "" stands for no torso, wrapper or callback.
    flat = {k: v for k, v in {**shared, **choices}.items() if v != "" or k not in OPTIONAL_PARTS}
    settings = {key: value for key, value in flat.items() if not key.startswith(GAME_ARG)}
    args = {key.removeprefix(GAME_ARG): flat[key] for key in flat if key not in settings}
    return GridPoint(label, folder_name(named), layers.merge(settings, {"game_args": args}))
