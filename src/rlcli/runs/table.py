"""A CSV file that grows by rows. A spreadsheet may have sorted it, and saved it in its own way."""

import csv
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from rlcli.errors import UserError, file_access, writing
from rlcli.runs.durable import replacing
from rlcli.settings.columns import as_text, column_key

if TYPE_CHECKING:
    from rlcli.runs.sheet import Sheet


class Table:
    """A CSV file. A missing value or None is an empty cell. Rows are on disk after `append`."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self.path, self.columns = path, list(columns)
        heading, self.lacks_line_end = _ends_of(path)
        self.lacks_heading = heading is None
        if heading is not None and [*map(column_key, heading)] != [*map(column_key, columns)]:
            raise UserError(
                f"{path} does not begin with the columns {','.join(columns)}.\n"
                "Rows cannot be added to it: name another file."
            )

    def append(self, rows: Iterable[Mapping[str, Any]]) -> None:
        with writing(self.path), self.path.open("a", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, self.columns, lineterminator="\n")
            if self.lacks_heading:
                writer.writerow({name: as_text(name) for name in self.columns})
            elif self.lacks_line_end:  # an editor may have dropped it
                file.write("\n")
            self.lacks_heading = self.lacks_line_end = False
            writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)


class Cells(NamedTuple):
    """The content of a table as text, to write it again."""

    path: Path
    heading: list[str]
    rows: list[list[str]]

    @classmethod
    def read(cls, path: Path, needed: Sequence[str]) -> Self:
        """Read a table. A last row that was cut off is left out."""
        sheet = _read_sheet(path, needed)
        sheet.check_whole()
        return cls._of(sheet)

    @classmethod
    def up_to(cls, path: Path, column: str, last: int, *, count: int) -> Self:
        """Return in order the rows whose `column` is at most `last`. There must be `count`.

        What a power cut left of later rows is no fault.
        """
        if not count:
            return cls(path, [], [])
        sheet = _read_sheet(path, [column])
        keys = sheet.numbers(column, strict=False)
        kept = np.argsort(keys, kind="stable")[: np.count_nonzero(keys <= last)]
        if len(kept) != count:
            sheet.check_whole()  # these two name the row, if one is at fault
            sheet.numbers(column)
            fault = "has lost some of" if len(kept) < count else "has others among"
            raise UserError(
                f"{path} is damaged: it {fault} its first {count:,} rows.\nCopy it again."
            )
        return cls._of(sheet.take(kept))

    @classmethod
    def _of(cls, sheet: "Sheet") -> Self:
        columns = zip(sheet.names, sheet.texts(), strict=True)
        used = ([name, *cells] for name, cells in columns if name or any(cells))
        heading, *rows = map(list, zip(*used, strict=True))
        return cls(sheet.path, heading, rows)

    def continued(self, columns: Sequence[str]) -> Table:
        """Write them as the whole file, with any of these `columns` that it lacks after its own."""
        lacking = [name for name in dict.fromkeys(columns) if name not in self.heading]

        def spelled(name: str) -> str:
            for ours in lacking:
                if name not in columns and column_key(name) == column_key(ours):
                    lacking.remove(ours)
                    return ours
            return name

        heading = [*map(spelled, self.heading), *lacking]
        with (
            writing(self.path),
            replacing(self.path) as draft,
            draft.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
        ):
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(map(as_text, heading))
            writer.writerows(row + [""] * len(lacking) for row in self.rows)
        return Table(self.path, heading)


def read_columns(path: Path, needed: Sequence[str], *, may_be_torn: bool = False) -> "Sheet":
    """Read a table of numbers, in the order of the first column that is `needed`.

    It `may_be_torn` if its writer is still at work, or was killed.
    """
    sheet = _read_sheet(path, needed, may_be_torn)
    sheet.check_whole()
    keys = sheet.numbers(needed[0])
    for row in sheet.row_numbers[np.isnan(keys)]:
        raise UserError(
            f"In {path}, row {row:,} has no {needed[0]}.\nFill it in, or delete the row."
        )
    return sheet.take(np.argsort(keys, kind="stable"))


def _read_sheet(path: Path, needed: Sequence[str], may_be_torn: bool = False) -> "Sheet":
    from rlcli.runs.sheet import Sheet  # a run that only appends does not wait for Arrow

    return Sheet.read(path, needed, may_be_torn=may_be_torn)


def _ends_of(path: Path) -> tuple[list[str] | None, bool]:
    """Return a file's first row, if it has one, and whether its last line lacks an end."""
    with file_access(f"read {path}"):
        if not (path.is_file() and path.stat().st_size):
            return None, False
        heading: list[str] = []
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as text, suppress(csv.Error):
            heading = next(csv.reader(text), [])
        with path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            return heading, file.read() != b"\n"


def _cell(value: Any) -> Any:
    return f"{value:.8g}" if isinstance(value, float) else value
