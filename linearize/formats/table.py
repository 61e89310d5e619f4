"""A CSV file as spreadsheets save it: any usual separator, title rows, empty rows, any case.

The first rows are parsed with each separator, and the row in which the caller knows the most
column names is the header. That settles the separator too.
"""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from linearize._support.files import PathLike, read_bytes
from linearize._support.units import unit_bytes
from linearize.errors import GraphError

_SEPARATORS = ",;\t|"
_HEADER_WITHIN, _HEADER_TEXT = 50, 1 << 16  # the rows and characters in which a header is sought
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
# A spreadsheet would run such a name as a formula, unless an apostrophe comes before it.
_FORMULA = re.compile(r"'*(?:[=+@]|-(?!\d+$))")


class TableRow(NamedTuple):
    """Cells with no space around them, and the line of the file on which they start."""

    line: int
    cells: list[str]


class Table(NamedTuple):
    """`columns` holds the cells of `header` as `column_key` spells them. No row is shorter."""

    header: TableRow
    columns: list[str]
    rows: list[TableRow]
    separator: str
    title: str  # the text above the header

    def first_of(self, names: Iterable[str], notes: list[str]) -> int | None:
        """Return the first column with one of these names, and note any other that differs."""
        found = [at for name in names for at, column in enumerate(self.columns) if column == name]
        heading = self.header.cells
        for other in found[1:]:
            if self.columns[other] == self.columns[found[0]]:
                raise GraphError(
                    f"line {self.header.line} has two columns named {self.columns[other]!r}"
                )
            if any(cells[other] != cells[found[0]] for _, cells in self.rows):
                notes.append(f"the column {heading[found[0]]!r} counts, and not {heading[other]!r}")
        return found[0] if found else None

    def heading(self, name: str | None) -> str | None:
        """Return a column's name as the file writes it, with any brackets around its unit."""
        key = column_key(name or "")
        return self.header.cells[self.columns.index(key)] if key and key in self.columns else name

    def unit_notes(self) -> list[str]:
        """Point at a unit in the title, where no column repeats it."""
        units = [word for word in column_key(self.title).split("_") if (unit_bytes(word) or 1) > 1]
        if not units or any(map(unit_bytes, "_".join(self.columns).split("_"))):
            return []
        return [f"the title says {units[0]!r}, but only a unit in the header counts: 'size (MB)'"]


def column_key(name: str) -> str:
    """Spell a column's name in one way: ' Size (bytes)' is 'size_bytes'."""
    return "_".join(re.findall(r"[^\W_]+", name.casefold()))


def text_cell(name: str) -> str:
    """Return the cell that a spreadsheet shows as this name."""
    return f"'{name}" if _FORMULA.match(name) else name


def cell_text(cell: str) -> str:
    """Undo `text_cell`."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def is_total(cell: str) -> bool:
    """Whether this is how a row of sums is labelled."""
    return bool(_TOTAL.fullmatch(cell))


def read_text(path: PathLike) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise GraphError(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from None


def read_table(path: PathLike, score: Callable[[list[str]], int]) -> Table:
    """Read the rows below the header, leaving out empty ones and repeats of the header.

    `score(columns)` counts the names that the caller knows. The header is the first row with the
    best score under any separator; the caller checks what it lacks.
    """
    text = read_text(path)
    candidates = [
        (row, separator)
        for separator in _SEPARATORS
        for row in islice(_rows(text[:_HEADER_TEXT], separator, path, strict=False), _HEADER_WITHIN)
    ]
    if not candidates:
        raise GraphError(f"{path}: the file is empty")

    def rank(candidate: tuple[TableRow, str]) -> tuple[int, int, int]:
        line, cells = candidate[0]
        return score(list(map(column_key, cells))), -line, len(cells)

    header, separator = max(candidates, key=rank)
    rows, width, title = [], len(header.cells), []
    for row in _rows(text, separator, path, strict=True):
        if row.line < header.line:
            title += row.cells
        elif row.line > header.line and row.cells != header.cells:
            if len(row.cells) > width:
                raise GraphError(
                    f"{path}: line {row.line} has {len(row.cells)} cells and the header {width}; "
                    f"put a value that holds {separator!r} in double quotes"
                )
            row.cells.extend([""] * (width - len(row.cells)))
            rows.append(row)
    return Table(header, list(map(column_key, header.cells)), rows, separator, " ".join(title))


def _rows(text: str, separator: str, path: PathLike, *, strict: bool) -> Iterator[TableRow]:
    """Yield the rows that hold anything, without the empty cells at their ends."""
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield TableRow(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise GraphError(f"{path}: line {line} is not valid CSV ({error})") from None
