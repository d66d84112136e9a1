"""A CSV file with a row for each step, as a log."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from rlcli import rl
from rlcli.data.dataset import (
    UNUSED,
    Dataset,
    action_space_of,
    agent_actions,
    check_room,
    with_end_slots,
)
from rlcli.errors import UserError, file_access, unknown
from rlcli.runs.sheet import HEAD_BYTES, Sheet, blocks_of
from rlcli.settings.columns import column_key
from rlcli.spaces.observations import flattening_order, observed_spaces, stored_type
from rlcli.system.paths import shown

OBSERVATION, ACTION = "observation", "action"
REWARD, EPISODE, TERMINATED, TRUNCATED = OWN_ROLES = "reward", "episode", "terminated", "truncated"
# Names that are often meant as one of those, and would then be mistaken for an observation.
NEAR_MISS = re.compile(
    r"dones?|terminals?|timeouts?|episode_?(id|no)|rewards|(termin|trunc)ations?"
)
TIMESTAMP, TIME = (
    re.compile(r"timestamp|datetime"),
    re.compile(r"(?<![a-z])(time|date|ts)(?![a-z])"),
)
ISO_DATE = r"^\d{4}-\d\d-\d\d"
FORMATTED = r"^[-+]?\$?\d{1,3}([,. ']\d{3})*([.,]\d+)? ?%?$"  # such as 1,234.5 or 50%
EARLIEST_DAY, EARLIEST_SECOND = 30_000, 1e9  # 1982 to a spreadsheet, and 2001 to Unix


def read_csv(
    path: Path, observed: Sequence[str], acted: Sequence[str], spec: rl.EnvSpec | None
) -> Dataset:
    """Read it for a game's `spec` or, with none, for the spaces that it spans."""
    blocks = blocks_of(path, [*observed, *(acted or [f"{ACTION}*"]), *OWN_ROLES])
    if (first := next(blocks, None)) is None:
        raise UserError(f"{shown(path)} has no row below its header.")
    roles = _roles(first, observed, acted)
    names = {
        role: [x for x in roles if roles[x] == role] for role in (OBSERVATION, ACTION, *OWN_ROLES)
    }
    for role in (role for role in (ACTION, OBSERVATION) if not names[role]):
        raise UserError(
            f"{shown(path)} has no column of numbers for the {role}, among {[*roles]!r:.300}.\n"
            f"Name some with --{role}-columns. The file must be CSV in UTF-8."
        )
    for role in (role for role in OWN_ROLES if len(names[role]) > 1):
        raise UserError(f"{shown(path)} has several columns {role}.\nRename all but one.")
    if spec:
        _check_counts(path, names, spec)
    with file_access(f"read {path}"), path.open("rb") as file:
        head = file.read(HEAD_BYTES)
        rows = path.stat().st_size / len(head) * max(head.count(b"\n"), head.count(b"\r"))
    check_room(str(shown(path)), rows * 4 * (len(names[OBSERVATION]) + len(names[ACTION]) + 3))
    table = Table(path, names, chain([first], blocks))

    count = len(names[OBSERVATION])
    spec = spec or rl.EnvSpec(Box(-np.inf, np.inf, (count,)), action_space_of(table.of[ACTION]))
    action = agent_actions(table.of.pop(ACTION), spec.actions, table.place_in(ACTION))
    terminated, truncated = (table.flags(role) for role in (TERMINATED, TRUNCATED))
    is_last = np.append(table.begins[1:], True) | terminated | truncated
    lengths = np.diff(np.flatnonzero(is_last), prepend=-1)
    reward = table.of[REWARD][:, 0] if names[REWARD] else None
    arrays = table.observation(spec), action, reward, terminated, terminated | ~is_last
    slots: tuple[Any, Any, Any, Any, Any] = jax.tree.map(
        lambda steps: with_end_slots(steps, lengths), arrays
    )
    truncated, doubts = (truncated > terminated)[is_last], [] if observed else _doubts(names)
    return Dataset(str(shown(path)), spec, *slots, lengths, truncated, roles, doubts)


class Table:
    """The numbers of each role, as [step, column], and the steps where an id `begins`."""

    def __init__(self, path: Path, names: dict[str, list[str]], blocks: Iterator[Sheet]) -> None:
        self.path, self.names = path, names
        self.ids: dict[str, int] = {}  # with the row in which each began
        pieces: dict[str, list[np.ndarray]] = {role: [] for role in names if role != EPISODE}
        rows, begins = [], []
        for block in blocks:
            for role, each in pieces.items():
                columns = [block.whole(name) for name in names[role]]
                each.append(np.array(columns, np.float32).reshape(-1, len(block.row_numbers)).T)
            rows.append(block.row_numbers.astype(np.int32))
            begins.append(self._begins(block))
        self.rows, self.begins = np.concatenate(rows), np.concatenate(begins)
        self.of = {role: np.concatenate(pieces.pop(role)) for role in list(pieces)}

    def place_in(self, role: str) -> Any:
        return lambda step, part: self._place(int(self.rows[step]), self.names[role][part])

    def flags(self, role: str) -> np.ndarray:
        self._refuse(role, ~np.isin(self.of[role], (0, 1)), "is neither true nor false")
        return self.of[role].sum(axis=1) > 0

    def observation(self, spec: rl.EnvSpec) -> Any:
        """Deal the columns out to the parts of the observation, in their order."""
        first, parts, values = 0, {}, self.of[OBSERVATION]
        for name, leaf in flattening_order(spec.observation_space):
            part = values[:, first : first + math.prod(leaf.shape)].reshape(-1, *leaf.shape)
            if (kind := stored_type(leaf)) is not np.float32:
                start, count = getattr(leaf, "start", 0), _choices(leaf)
                part = part - start
                is_outside = (part != part.round()) | (part < 0) | (part >= count)
                self._refuse(OBSERVATION, is_outside, f"is outside the game's {leaf}", first)
            parts[name] = (part[:, -1] if spec.frames else part).astype(kind, copy=False)
            first += math.prod(leaf.shape)
        leaves = [parts[name] for name in observed_spaces(spec.observation_space)]
        return jax.tree.unflatten(jax.tree.structure(spec.parts), leaves)

    def _begins(self, block: Sheet) -> np.ndarray:
        if not self.names[EPISODE]:
            return np.zeros(len(block.row_numbers), bool)
        ids = block.labels(name := self.names[EPISODE][0])
        before = pa.concat_arrays([pa.array([next(reversed(self.ids), "")]), ids[:-1]])
        begins = pc.not_equal(ids, before).to_numpy(zero_copy_only=False)
        new = zip(ids.filter(begins).to_pylist(), block.row_numbers[begins].tolist(), strict=True)
        for id_, row in new:
            if self.ids.setdefault(id_, row) != row:
                raise UserError(
                    f"In {self._place(row, name)}: episode {id_[:40]!r} began in row "
                    f"{self.ids[id_]:,}, and others lie between.\n"
                    "Sort the rows by episode, with each one's steps in their order."
                )
        return begins

    def _refuse(self, role: str, is_wrong: np.ndarray, problem: str, first: int = 0) -> None:
        for step, part in np.argwhere(is_wrong.reshape(len(is_wrong), -1))[:1].tolist():
            value = self.of[role][step, first + part]
            raise UserError(f"In {self.place_in(role)(step, first + part)}: {value:g} {problem}.")

    def _place(self, row: int, name: str) -> str:
        return f"{shown(self.path)}, row {row:,}, column {name!r}"


def _roles(sheet: Sheet, observed: Sequence[str], acted: Sequence[str]) -> dict[str, str]:
    """Return each column's role. Those that the user named come first, in the user's order."""
    by_key = {column_key(name): name for name in sheet}
    roles: dict[str, str] = {}
    for role, names in {OBSERVATION: observed, ACTION: acted}.items():
        for name in names:
            if column_key(name) not in by_key:
                raise unknown("column", name, sheet)
            if (own := name if name in sheet.names else by_key[column_key(name)]) in roles:
                raise UserError(f"The column {name} is named twice.\nGive it one role.")
            roles[own] = role
    for name in (name for name in sheet if name not in roles):
        key = column_key(name)
        if key in OWN_ROLES:
            roles[name] = key
        elif acted if (is_action := key.startswith(ACTION)) else observed:
            roles[name] = UNUSED
        else:
            roles[name] = _unusable(sheet, name) or (ACTION if is_action else OBSERVATION)
    return roles | {f"column {n + 1}": "no name" for n in sheet.nameless()}


def _unusable(sheet: Sheet, name: str) -> str | None:
    """Return why a column is left out. One of numbers with some slips is not: those are named."""
    values, texts = sheet.numbers(name, strict=False), sheet.filled(name)
    known, words = values[~np.isnan(values)], re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    if not len(texts):
        return "empty"
    if words.startswith("unnamed:"):  # as pandas names an index that it has saved twice
        return "row numbers"
    earliest = EARLIEST_DAY if TIME.search(words) else EARLIEST_SECOND
    is_iso = pc.all(pc.match_substring_regex(texts, ISO_DATE)).as_py()
    times = texts.to_numpy() if is_iso else known
    rises, falls = (times[1:] > times[:-1]).sum(), (times[1:] < times[:-1]).sum()
    is_clock = len(known) > 2 and known.min() >= earliest and 9 * min(rises, falls) < rises + falls
    if is_iso or is_clock or TIMESTAMP.search(column_key(name)):
        if falls > 4 * rises + 1:
            raise UserError(
                f"In {shown(sheet.path)}, column {name!r} runs backwards in time.\n"
                "Sort the rows so that the oldest comes first."
            )
        return "timestamps"
    numbers = max(len(known), pc.sum(pc.match_substring_regex(texts, FORMATTED)).as_py())
    is_sparse = len(known) and len(pc.unique(texts)) - len(np.unique(known)) <= 1  # such as "-"
    return None if 2 * numbers > len(texts) or is_sparse else "text"


def _doubts(names: dict[str, list[str]]) -> list[str]:
    """Return notices of what the file may have meant otherwise."""
    keys = {column_key(name): name for name in names[OBSERVATION]}
    odd = [
        name
        for key, name in keys.items()
        if NEAR_MISS.fullmatch(key) or (key.startswith("next_") and key[5:] in keys)
    ]
    doubts = {
        f"Taken as a part of the observation: {', '.join(odd)}. If that is wrong, rename each to "
        f"one of {', '.join(OWN_ROLES)}, or give --observation-columns.": odd,
        "The log has no column episode, terminated or truncated, and so is one episode.": not any(
            names[role] for role in (EPISODE, TERMINATED, TRUNCATED)
        ),
    }
    return [doubt for doubt, applies in doubts.items() if applies]


def _choices(leaf: Any) -> Any:
    if isinstance(leaf, Discrete | MultiDiscrete):
        return leaf.n if isinstance(leaf, Discrete) else leaf.nvec
    return 256


def _check_counts(path: Path, names: dict[str, list[str]], spec: rl.EnvSpec) -> None:
    spaces = {OBSERVATION: spec.observation_space, ACTION: spec.action_space}
    for role, space in spaces.items():
        needed = sum(math.prod(part.shape or ()) for part in observed_spaces(space).values())
        if len(names[role]) != needed:
            raise UserError(
                f"{shown(path)} has {len(names[role])} columns for the {role} "
                f"({', '.join(names[role])}), and the game's {space} has {needed} numbers.\n"
                f"Name the right ones, in the game's order, with --{role}-columns."
            )
