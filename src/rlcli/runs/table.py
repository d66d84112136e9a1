"""A CSV file that grows by rows."""

import csv
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rlcli.errors import UserError, file_access


class Table:
    """A missing value or None is an empty cell. Rows are on disk when `append` returns."""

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
        with file_access(f"write {self.path}"):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a", encoding="utf-8", newline="") as file:
                file.write(self.opening)
                self.opening = ""
                csv.DictWriter(file, self.columns, lineterminator="\n").writerows(
                    {column: _cell(value) for column, value in row.items()} for row in rows
                )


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
