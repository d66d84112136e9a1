"""A CSV file that grows by rows."""

import csv
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlcli.errors import UserError, file_access, writing
from rlcli.runs.format import write_whole

Columns = dict[str, np.ndarray]


class Table:
    """A CSV file. A missing value or None is an empty cell. Rows are on disk after `append`."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self.path, self.columns = path, list(columns)
        with file_access(f"read {path}"):
            text = path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""
        header = ",".join(self.columns)
        if text and next(csv.reader([text[: 3 * len(header)].split("\n")[0]])) != self.columns:
            raise UserError(
                f"{path} does not begin with the columns {header}.\n"
                "Rows cannot be added to it: name another file."
            )
        # What must come before the first new row: an editor may have dropped the last line end.
        self.opening = f"{header}\n" if not text else "" if text.endswith("\n") else "\n"

    def append(self, rows: Iterable[Mapping[str, Any]]) -> None:
        with writing(self.path), self.path.open("a", encoding="utf-8", newline="") as file:
            file.write(self.opening)
            self.opening = ""
            csv.DictWriter(file, self.columns, lineterminator="\n").writerows(
                {column: _cell(value) for column, value in row.items()} for row in rows
            )


def add_columns(path: Path, columns: Sequence[str]) -> list[str]:
    """Give a file those of these columns that it lacks, after its own. Return all that it has."""
    with file_access(f"read {path}"):
        lines = path.read_text("utf-8-sig", errors="replace").splitlines() if path.is_file() else []
    present = next(csv.reader(lines[:1]), [])
    if present[:1] != [*columns[:1]]:  # it is new, or is no such table and `Table` will say so
        return list(columns)
    if new := [column for column in columns if column not in present]:
        rows = (line + "," * len(new) for line in lines[1:])
        write_whole(path, "\n".join([",".join([*present, *new]), *rows, ""]))
    return [*present, *new]


def read_columns(path: Path, needed: Sequence[str]) -> Columns:
    """Read a table of numbers. An empty cell is NaN. A last row that was cut off is left out."""
    with file_access(f"read {path}"):
        text = path.read_text("utf-8-sig", errors="replace")
    try:
        heading, *rows = [row for row in csv.reader(text.split("\n")) if any(row)] or [[*needed]]
    except csv.Error as error:
        raise UserError(f"{path} is damaged: {error}.") from error
    if missing := [name for name in needed if name not in heading]:
        raise UserError(
            f"{path} has no column {missing[0]}.\nIt must be UTF-8, with commas between cells."
        )
    if rows and len(rows[-1]) < len(heading):
        rows.pop()
    elif rows and not text.endswith("\n"):  # its last cell may lack some digits
        rows[-1][-1] = ""
    values = np.empty((len(rows), len(heading)))
    for number, row in enumerate(rows):
        try:
            values[number] = np.reshape([float(cell or "nan") for cell in row], len(heading))
        except ValueError as error:
            raise UserError(
                f"{path} is damaged: row {number + 1:,} is not {len(heading)} numbers or blanks."
            ) from error
    return dict(zip(heading, values.T, strict=True))


def keep_rows(path: Path, rows: int) -> None:
    """Drop all that follows the heading and these first rows."""
    with file_access(f"read {path}"):
        lines = path.read_bytes().splitlines(keepends=True) if rows or path.exists() else []
    if rows and (len(lines) <= rows or not lines[rows].endswith(b"\n")):
        raise UserError(
            f"{path} is damaged: it has lost some of its first {rows:,} rows.\nCopy it again."
        )
    if lines:
        os.truncate(path, sum(map(len, lines[: rows + 1])) if rows else 0)


def _cell(value: Any) -> Any:
    return f"{value:.8g}" if isinstance(value, float) else value
