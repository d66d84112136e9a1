"""A CSV file that grows by rows. A spreadsheet may have sorted it, and saved it in its own way."""

import csv
import io
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from rlcli.errors import UserError, file_access, writing
from rlcli.runs.durable import write_whole

Columns = dict[str, np.ndarray]


class Table:
    """A CSV file. A missing value or None is an empty cell. Rows are on disk after `append`."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self.path, self.columns = path, list(columns)
        text = _text(path) if path.is_file() else ""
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


class Cells(NamedTuple):
    """The content of a table, as text. `is_whole` is false if its last line has no end."""

    path: Path
    heading: list[str]
    rows: list[list[str]]
    is_whole: bool = True

    @classmethod
    def read(cls, path: Path, needed: Sequence[str]) -> Self:
        """Read a table. A last row that was cut off is left out."""
        text = _text(path)
        try:
            lines = [row for row in csv.reader(text.split("\n")) if any(row)]
        except csv.Error as error:
            raise UserError(f"{path} is damaged: {error}.") from error
        heading, *rows = lines or [list(needed)]
        if missing := [name for name in needed if name not in heading]:
            raise UserError(
                f"{path} has no column {missing[0]}.\nIt must be UTF-8, with commas between cells."
            )
        if rows and len(rows[-1]) < len(heading):
            return cls(path, heading, rows[:-1])
        return cls(path, heading, rows, text.endswith("\n"))

    @classmethod
    def up_to(cls, path: Path, column: str, last: int, *, count: int) -> Self:
        """Return in order the rows whose `column` is at most `last`. There must be `count`.

        What a power cut left of later rows is no fault.
        """
        if not count:
            return cls(path, [], [])
        cells = cls.read(path, [column])
        index, width = cells.heading.index(column), len(cells.heading)

        def key(row: list[str]) -> float:
            with suppress(ValueError):
                return float(row[index]) if len(row) == width else math.inf
            return math.inf

        kept = sorted((row for row in cells.rows if key(row) <= last), key=key)
        if len(kept) != count:
            fault = "has lost some of" if len(kept) < count else "has others among"
            raise UserError(
                f"{path} is damaged: it {fault} its first {count:,} rows.\nCopy it again."
            )
        return cls(path, cells.heading, kept)

    def numbers(self) -> np.ndarray:
        """Return them as [row, column]. An empty cell is NaN."""
        values = np.empty((len(self.rows), width := len(self.heading)))
        for number, row in enumerate(self.rows):
            try:
                values[number] = np.reshape([float(cell or "nan") for cell in row], width)
            except ValueError as error:
                raise UserError(
                    f"{self.path} is damaged: row {number + 1:,} is not {width} numbers or blanks."
                ) from error
        return values

    def continued(self, columns: Sequence[str]) -> Table:
        """Write them as the whole file, with any of these `columns` that it lacks after its own."""
        heading, text = list(dict.fromkeys([*self.heading, *columns])), io.StringIO()
        blanks = [""] * (len(heading) - len(self.heading))
        csv.writer(text, lineterminator="\n").writerows([heading, *(x + blanks for x in self.rows)])
        write_whole(self.path, text.getvalue())
        return Table(self.path, heading)


def read_columns(path: Path, needed: Sequence[str]) -> Columns:
    """Read a table of numbers, in the order of the first column that is `needed`."""
    cells = Cells.read(path, needed)
    if cells.rows and not cells.is_whole:  # its last cell may lack some digits
        cells.rows[-1][-1] = ""
    values = cells.numbers()
    values = values[np.argsort(values[:, cells.heading.index(needed[0])], kind="stable")]
    return dict(zip(cells.heading, values.T, strict=True))


def _text(path: Path) -> str:
    with file_access(f"read {path}"):
        return path.read_text("utf-8-sig", errors="replace")


def _cell(value: Any) -> Any:
    return f"{value:.8g}" if isinstance(value, float) else value
