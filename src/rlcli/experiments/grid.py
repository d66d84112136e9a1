"""An experiment file, read into the configurations that it names."""

import math
import re
import zlib
from collections.abc import Mapping
from difflib import get_close_matches
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from rlcli.errors import UserError, unknown
from rlcli.settings import layers
from rlcli.settings.common import SeedCount
from rlcli.settings.fields import as_flag_value

MOST_RUNS, LONGEST_NAME = 2_000, 100
KEYS, GAME_ARG = ("seeds", "run", "grid"), "game_args."


class Point(NamedTuple):
    """One choice from each list of the grid, and all the `values` that a run of it is given."""

    choices: dict[str, Any]
    values: dict[str, Any]

    @property
    def label(self) -> str:
        return ",".join(
            f"{key.removeprefix(GAME_ARG)}={as_flag_value(value)}"
            for key, value in self.choices.items()
            if key != "seed"
        )

    @property
    def folder_name(self) -> str:
        """The label or, where no folder could be called that, its likeness and a checksum."""
        plain = re.sub(r"[^\w=,.+-]", "_", self.label, flags=re.ASCII)[:LONGEST_NAME]
        return plain if plain == self.label else f"{plain}-{zlib.crc32(self.label.encode()):08x}"


class Grid(NamedTuple):
    points: list[Point]
    seeds: int


def read_grid(path: Path) -> Grid:
    content = layers.read_toml(path)
    try:
        return _grid(content)
    except UserError as error:
        raise UserError(f"In {path}:\n{error}") from error


def _grid(content: dict[str, Any]) -> Grid:
    if "agent" in content and content.keys().isdisjoint(KEYS):  # a --config file is one run
        content = {"run": content}
    for key in content:
        if key not in KEYS:
            raise unknown("key", key, KEYS, "An experiment has `seeds`, then [run] and [grid].")
    seeds = SeedCount.parse({"seeds": content.get("seeds", 1)}, "count").seeds or 1
    shared, lists = _table(content, "run"), _table(content, "grid")
    for key, choices in lists.items():
        if key in shared:
            raise UserError(f"{key} stands in both [run] and [grid].\nKeep one of them.")
        if not (isinstance(choices, list) and choices):
            raise UserError(f"{key} of [grid] must be a list of values.\nOr move it to [run].")
    if "agent" not in shared | lists:
        if near := get_close_matches("agent", shared | lists, cutoff=0.7):
            raise unknown("setting", near[0], ["agent"], "Every run needs one.")
        raise UserError('No agent is named.\nWrite agent = "ppo" under [run].')
    if (count := seeds * math.prod(map(len, lists.values()))) > MOST_RUNS:
        raise UserError(
            f"The grid has {count:,} runs, and the most is {MOST_RUNS:,}.\nSplit it into files."
        )
    crossed = (dict(zip(lists, choice, strict=True)) for choice in product(*lists.values()))
    return Grid([Point(choices, _nested(shared | choices)) for choices in crossed], seeds)


def _table(content: Mapping[str, Any], name: str) -> dict[str, Any]:
    """With each game argument as a key of its own, such as `game_args.stack`."""
    if not isinstance(table := content.get(name, {}), dict):
        raise UserError(f"{name} must be a table.\nBegin it with a line [{name}].")
    table = layers.underscored(table)
    if "seeds" in table:
        raise UserError(f"`seeds` stands under [{name}].\nMove it to the top of the file.")
    if isinstance(table.get("game_args"), dict):
        args = layers.underscored(table.pop("game_args"))
        table |= {GAME_ARG + key: value for key, value in args.items()}
    return table


def _nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    settings = {key: value for key, value in flat.items() if not key.startswith(GAME_ARG)}
    args = {key.removeprefix(GAME_ARG): flat[key] for key in flat if key not in settings}
    return layers.merge(settings, {"game_args": args})
