"""Reads a CSV file as rlcli wrote it, or as a spreadsheet saved it again.

Arrow parses the rows and the numbers. No library's sniffer sees past a title or a torn row, so the
header is found here, by the names that the caller needs.
"""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rlcli.errors import UserError, file_access
from rlcli.settings.columns import column_key

DELIMITERS = ",;\t"
BYTES = "latin-1"  # a character for each byte, so that text in any code page passes through Arrow
HEADER_ROWS, SAMPLE_ROWS = 50, 10_000  # searched for the header, and for the decimal mark
HEAD_BYTES = 2**20  # of a large file: those that hold its header, and those of a block
MISSING = r"(?i)^(#?n/?a|null|none)?$"
NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
FRACTION = r"^[-+]?\d*[{}]\d+([eE][-+]?\d+)?$"
THOUSANDS = r"^[-+]?[1-9]\d?\d?[{}]\d\d\d$"  # or a fraction: 1.234 is either
SAVE_AGAIN = "Save it as CSV in UTF-8, with the columns' names above the rows."


@dataclass(frozen=True)
class Sheet(Mapping[str, np.ndarray]):
    """A CSV file's columns of numbers, by name in any letter case.

    Text is no fault until its column is asked for. Empty and damaged rows are left out.
    """

    path: Path
    names: list[str]
    cells: pa.Table
    row_numbers: np.ndarray  # as a spreadsheet shows them
    decimal: str | None  # None if the cells do not tell
    damaged: list[int]  # the rows with too few or too many cells, or with a power cut's zeros

    @classmethod
    def read(cls, path: Path, needed: Sequence[str], *, may_be_torn: bool = False) -> Self:
        """Read a file that has these columns. A last row that was cut short is no damage.

        If the last line has no end and the file `may_be_torn`, its last cell may lack some digits,
        and is taken to be missing.
        """
        with file_access(f"read {path}"):
            data = path.read_bytes() or ",".join(needed).encode()
        for name in (header := _find_header(data, needed)).lacks(needed):
            raise UserError(f"{path} has no column {name}.\n{SAVE_AGAIN}")
        # An empty row is added. It stays empty unless a quote never closes.
        cells, ragged = _parse(path, data.removesuffix(b"\n") + b"\n\n", header)
        added = header.row + len(cells) + len(ragged)
        rows = np.setdiff1d(np.arange(header.row, added) + 1, list(ragged), assume_unique=True)
        has_text = _in_any_cell(cells, r"\S")
        is_broken = _in_any_cell(cells, r"\x00") | has_text & (rows == added)
        damaged = {*rows[is_broken].tolist(), *(row for row, text in ragged.items() if text)}
        if not data.endswith((b"\n", b"\r")):
            damaged.discard(added - 1)
            if may_be_torn:
                final = pc.if_else(rows == added - 1, "", cells.columns[-1])
                cells = cells.set_column(len(header.names) - 1, "last", final)
        cells, rows = cells.filter(kept := has_text & ~is_broken), rows[kept]
        decimal = _decimal_mark(cells, header.delimiter)
        return cls(path, header.names, cells, rows, decimal, sorted(damaged))

    def __getitem__(self, name: str) -> np.ndarray:
        return self.numbers(name)

    def __contains__(self, name: Any) -> bool:
        return bool(self._columns_named(name))

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(filter(None, self.names)))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def check_whole(self) -> None:
        for row in self.damaged:
            raise UserError(
                f"{self.path} is damaged: row {row:,} is not {len(self.names)} whole cells.\n"
                "Mend or delete that row, or copy the file again."
            )

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, cells=self.cells.take(rows), row_numbers=self.row_numbers[rows])

    def _columns_named(self, name: str) -> list[int]:
        """Return the columns of exactly that name or, with none, those spelled another way."""
        alike = [n for n, each in enumerate(self.names) if column_key(each) == column_key(name)]
        return [n for n in alike if self.names[n] == name] or alike

    def numbers(self, name: str, *, strict: bool = True) -> np.ndarray:
        """Return a column. A missing value is NaN, and so is text unless it is `strict`."""
        plain, is_text = self._plain(column := self._column(name), truths=not strict)
        if strict:
            self._refuse(column, is_text, "is not a number.\nWrite it like -1234.5, or empty it")
        return pc.if_else(is_text, None, plain).cast(pa.float64()).to_numpy()

    def whole(self, name: str) -> np.ndarray:
        """Return a column that must have a number, or true or false, in every cell."""
        cells = self.cells[column := self._column(name)]
        try:  # the quick way, for a column that is as it should be
            if self.decimal != "." and _holds(cells, "." if self.decimal else ".,"):
                raise pa.ArrowInvalid
            values = pc.replace_substring(cells, ",", ".") if self.decimal == "," else cells
            values = values.cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            plain, is_text = self._plain(column, truths=True)
            self._refuse(column, is_text, "is not a number.\nWrite it like -1234.5")
            values = plain.cast(pa.float64()).to_numpy()
        self._refuse(column, np.isnan(values), "is missing.\nFill it in, or delete its episode")
        self._refuse(column, abs(values) > 1e17, "is infinite, or too large for 32 bits")
        return values

    def labels(self, name: str) -> pa.Array:
        """Return a column as text, which must have some in every cell."""
        cells = pc.ascii_trim_whitespace(self.cells[column := self._column(name)])
        self._refuse(column, pc.equal(cells, "").to_numpy(), "is missing.\nFill it in")
        return cells.combine_chunks()

    def filled(self, name: str) -> pa.ChunkedArray:
        """Return the cells of a column that are not missing, as text."""
        cells = pc.ascii_trim_whitespace(self.cells[self._column(name)])
        return cells.filter(~_matches(cells, MISSING))

    def nameless(self) -> list[int]:
        """Return the columns that hold something and have no name."""
        return [
            n for n, x in enumerate(self.names) if not x and _matches(self.cells[n], r"\S").any()
        ]

    def texts(self) -> Iterator[list[str]]:
        """Yield each column. Numbers keep their digits, in rlcli's notation. Text is untouched."""
        for column, cells in enumerate(self.cells.columns):
            plain, is_text = self._plain(column)
            kept = cells if is_text.any() else plain.fill_null("")
            yield [x.encode(BYTES).decode(errors="surrogateescape") for x in kept.to_pylist()]

    def _column(self, name: str) -> int:
        if name not in self:
            raise KeyError(name)
        column, *others = self._columns_named(name)
        if others:
            raise UserError(f"{self.path} has several columns {name}.\nRename all but one.")
        return column

    def _plain(self, column: int, *, truths: bool = False) -> tuple[pa.ChunkedArray, np.ndarray]:
        """Return a column with decimal points and nulls, and which of its cells are no numbers."""
        cells = pc.ascii_trim_whitespace(self.cells[column])
        for word, digit in {"true": "1", "false": "0"}.items() if truths else ():
            cells = pc.if_else(pc.equal(pc.ascii_lower(cells), word), digit, cells)
        if self.decimal != ".":
            self._refuse(
                column,
                _matches(cells, THOUSANDS.format("." if self.decimal else ".,")),
                "may be thousands or a fraction.\n"
                "Save the file with decimal points, commas between cells, and no thousands marks",
            )
            cells = pc.replace_substring(cells, ",", ".")
        is_missing = _matches(cells, MISSING)
        return pc.if_else(is_missing, None, cells), ~(is_missing | _matches(cells, NUMBER))

    def _refuse(self, column: int, where: np.ndarray, problem: str) -> None:
        for row in np.flatnonzero(where):
            cell = self.cells[column][row].as_py().encode(BYTES).decode(errors="replace")
            place = f"row {self.row_numbers[row]:,}, column {self.names[column]!r}"
            raise UserError(f"In {self.path}, {place}: {cell[:40]!r} {problem}.")


class Header(NamedTuple):
    names: list[str]
    delimiter: str
    row: int
    lines: int  # up to its end: a cell may hold line breaks

    def lacks(self, wanted: Sequence[str]) -> list[str]:
        """A name that ends in * stands for any that begins so."""
        keys = {column_key(x) for name in self.names for x in (name, _readable(name))}
        keys |= {x for x in wanted if x[-1:] == "*" and any(k.startswith(x[:-1]) for k in keys)}
        return [name for name in wanted if column_key(name) not in keys]


def blocks_of(path: Path, likely: Sequence[str]) -> Iterator[Sheet]:
    """Read a file of any size, some rows at a time. Each of those must be whole or empty.

    Its header is the row with most of the `likely` names.
    """
    ragged: dict[int, str] = {}
    with file_access(f"read {path}"), path.open("rb") as file, _damage_in(path):
        header = _find_header(file.read(HEAD_BYTES), likely)
        if not header.names:
            raise UserError(f"{path} is empty.\n{SAVE_AGAIN}")
        names = [_readable(name).strip() for name in header.names]
        file.seek(max(path.stat().st_size - 64, 0))
        closes_quote = b'"' in file.read()
        file.seek(0)
        options = _options(header, ragged, encoding=BYTES, block_size=HEAD_BYTES)
        last, decimal, cells = header.row, None, None
        for batch in pa.csv.open_csv(file, *options):
            rows = np.arange(len(batch) + len(ragged)) + last + 1
            rows = np.setdiff1d(rows, list(ragged), assume_unique=True)[: len(batch)]
            cells, last = pa.Table.from_batches([batch]), rows.max(initial=last)
            damaged = sorted(row for row, text in ragged.items() if text)
            decimal = decimal or _decimal_mark(cells, header.delimiter)
            sheet = Sheet(path, names, cells, rows, decimal, damaged)
            sheet.check_whole()
            if not _matches(cells[0], r"\S").all():
                sheet = sheet.take(np.flatnonzero(_in_any_cell(cells, r"\S")))
            if len(sheet.row_numbers):
                yield sheet
        if cells and "\n" in cells.columns[-1][-1].as_py() and not closes_quote:
            ragged[last] = "a quote that never closes"
        damaged = sorted(row for row, text in ragged.items() if text)
        Sheet(path, names, cells, np.empty(0), decimal, damaged).check_whole()


def _find_header(data: bytes, wanted: Sequence[str]) -> Header:
    """Return the row with most of the wanted names. A title that has them too is shorter."""

    def rank(header: Header) -> tuple[int, bool, int]:
        has_numbers = any(re.match(NUMBER, name) for name in header.names)
        return len(header.lacks(wanted)), has_numbers, -sum(map(bool, header.names))

    headers = [Header([], ",", 0, 0)]
    for delimiter in DELIMITERS:
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "surrogateescape")
        reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
        with suppress(csv.Error):  # with the wrong delimiter, a quote may never close
            for row, names in enumerate(islice(reader, HEADER_ROWS), 1):
                headers.append(Header(names, delimiter, row, reader.line_num))
    return min(headers, key=rank)


def _parse(path: Path, data: bytes, header: Header) -> tuple[pa.Table, dict[int, str]]:
    """Return the rows below the header, and by their number those of another width, as text."""
    ragged: dict[int, str] = {}
    with _damage_in(path):
        source = pa.BufferReader(data.decode(BYTES).encode())
        return pa.csv.read_csv(source, *_options(header, ragged)), ragged


def _options(header: Header, ragged: dict[int, str], **reading: Any) -> tuple[Any, Any, Any]:
    """Return Arrow's options for reading each cell as text. Rows of another width are `ragged`."""
    names = list(map(str, range(len(header.names))))

    def skip(row: pa.csv.InvalidRow) -> str:
        ragged[row.number - header.lines + header.row] = row.text.strip(f" {DELIMITERS}")
        return "skip"

    return (
        pa.csv.ReadOptions(
            use_threads=False, skip_rows=header.lines, column_names=names, **reading
        ),
        pa.csv.ParseOptions(
            delimiter=header.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=skip,
        ),
        pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )


@contextmanager
def _damage_in(path: Path) -> Iterator[None]:
    try:
        yield
    except pa.ArrowInvalid as error:
        raise UserError(f"{path} is damaged: {str(error)[:200]!r}.\n{SAVE_AGAIN}") from error


def _readable(name: str) -> str:
    return name.encode(errors="surrogateescape").decode(errors="replace")


def _decimal_mark(cells: pa.Table, delimiter: str) -> str | None:
    """Return the mark that the cells use where it cannot be one for thousands.

    If they use both, the delimiter tells: semicolons go with decimal commas.
    """
    sample = [pc.ascii_trim_whitespace(column) for column in cells[:SAMPLE_ROWS].columns]
    marks = [
        mark
        for mark in ".,"
        if any(
            (_matches(x, FRACTION.format(mark)) & ~_matches(x, THOUSANDS.format(mark))).any()
            for x in sample
        )
    ]
    if len(marks) == 1:
        return marks[0]
    return "." if delimiter == "," else "," if delimiter == ";" and marks else None


def _in_any_cell(cells: pa.Table, pattern: str) -> np.ndarray:
    return reduce(np.logical_or, (_matches(column, pattern) for column in cells.columns))


def _holds(cells: pa.ChunkedArray, marks: str) -> bool:
    return any(pc.any(pc.match_substring(cells, mark)).as_py() for mark in marks)


def _matches(cells: pa.ChunkedArray, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).to_numpy()
