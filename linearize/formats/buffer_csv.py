"""MiniMalloc's CSV: a row `id,lower,upper,size` for each buffer, live over `[lower, upper)`."""

import csv
import io
import math
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from linearize._support.files import PathLike
from linearize.arena.results import Buffer
from linearize.arena.rows import checked_row
from linearize.errors import GraphError, LinearizeError, suggest
from linearize.formats.attributes import UNIT_NAMES, SizeReader, as_bytes
from linearize.formats.size_names import SIZE_NAMES, names_bytes, unit_of
from linearize.formats.table import Table, cell_text, column_key, is_total, read_table, text_cell
from linearize.graph import Graph
from linearize.graph.records import labels

SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")

_COLUMNS = {
    "id": ("id", "buffer_id", "buffer", "name"),
    "lower": ("lower", "start", "begin"),
    "upper": ("upper", "end"),
    "size": SIZE_NAMES,
}
_OF_BUFFERS = {name for names in _COLUMNS.values() for name in names}
_OF_EDGES = {"source", "from", "src", "producer", "parent", "tail", "target", "to"}
_UNQUOTED = str.maketrans(",\r\n", ";  ")


@dataclass
class BufferTable:
    """`others` holds the columns that are only carried along, each with its heading first."""

    ids: list[str] = field(default_factory=list)
    rows: list[list[int]] = field(default_factory=list)
    alignment: int = 1
    others: list[list[str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read(
    path: PathLike, *, alignment: int | None = None, size_attr: str | None = None
) -> BufferTable | None:
    """Return the file's buffers, or None if it is not a table or is a list of edges."""
    if not os.fspath(path).lower().endswith(SUFFIXES):
        return None
    table = read_table(path, lambda columns: len((_OF_BUFFERS | _OF_EDGES).intersection(columns)))
    if _OF_EDGES.intersection(table.columns) and {"lower", "upper"}.isdisjoint(table.columns):
        return None
    try:
        return _buffers(table, alignment, size_attr)
    except LinearizeError as error:
        raise GraphError(f"{path}: {error}") from None


def with_ids(graph: Graph, buffers: Iterable[Buffer]) -> list[Buffer]:
    """Give each buffer of a graph an id of its own that MiniMalloc reads.

    It knows no quotes, and ends a cell at any comma or line break, as in a Dask key.
    """
    op, tensor = labels(graph.ops), labels(graph.tensors)
    taken, named = set(tensor.values()), []
    for buffer in buffers:
        name = f"{op[buffer.name]}:workspace" if buffer.workspace else tensor[buffer.name]
        text = name.translate(_UNQUOTED) or "_"
        while text in taken and (buffer.workspace or text != name):
            text += "_"
        taken.add(text)
        named.append(Buffer(text, *buffer[1:]))
    return named


def to_csv(
    buffers: Iterable[Buffer], others: Sequence[Sequence[str]] = (), separator: str = ","
) -> str:
    """Return the buffers as a table, with the `others` columns before the offsets."""
    rows = [
        [*_COLUMNS, "offset"],
        *([text_cell(str(b.name)), b.start, b.end, b.size, b.offset] for b in buffers),
    ]
    file = io.StringIO()
    csv.writer(file, delimiter=separator, lineterminator="\n").writerows(
        [*row[:-1], *cells, row[-1]] for row, *cells in zip(rows, *others, strict=True)
    )
    return file.getvalue()


def _buffers(table: Table, alignment: int | None, size_attr: str | None) -> BufferTable:
    found = BufferTable(notes=table.unit_notes())
    sizes = dict.fromkeys([*SIZE_NAMES, *filter(names_bytes, table.columns)])
    wanted = {**_COLUMNS, "size": tuple(sizes) if size_attr is None else (column_key(size_attr),)}
    # An id beside a name is no contradiction.
    places = [_column(table, wanted[role], [] if role == "id" else found.notes) for role in wanted]
    _, lower, upper, size = (table.columns[at] for at in places)
    reader = SizeReader({size: unit_of(table.header.cells[places[3]])})
    units = {name: table.columns.index(name) for name in UNIT_NAMES if name in table.columns}
    if upper == "end":
        found.notes.append(
            "as in MiniMalloc, a buffer is still live at its 'end'; "
            "if it is not, name that column 'upper'"
        )
    if _ends_with_totals(table, *places):
        found.notes.append(f"line {table.rows.pop().line} was taken for totals and left out")
    lines: dict[str, int] = {}
    for line, cells in table.rows:
        for at in places:
            if not cells[at]:
                raise GraphError(f"line {line} has no {table.header.cells[at]!r}")
        name, start, end, amount = (cells[at] for at in places)
        name = cell_text(name)
        if lines.setdefault(name, line) != line:
            raise GraphError(f"line {line}: duplicate id {name!r:.80}, as on line {lines[name]}")
        try:
            stated = {size: amount} | {key: cells[at] for key, at in units.items() if cells[at]}
            row = [_whole(start), _whole(end), reader.size(stated, "buffer", name)]
            if upper == "end" and isinstance(row[1], int):
                row[1] += 1
            found.rows.append(checked_row(row, name, (lower, upper + " + 1" * (upper == "end"))))
        except LinearizeError as error:
            raise GraphError(f"line {line}: {error}") from None
    found.ids = list(lines)
    found.notes += reader.notes.values()

    if gaps := _filled(table, "gaps"):
        raise GraphError(
            f"line {min(gaps)}: gaps in a buffer's life are not supported; "
            "clear that column to keep each buffer live throughout"
        )
    if _filled(table, "offset"):
        found.notes.append("the file's offsets pin nothing: all buffers are placed anew")
    found.alignment = _alignment(_filled(table, "alignment"), alignment)
    for at, name in enumerate(table.columns):
        if at not in places and name not in ("offset", *_COLUMNS, *units):
            column = [row.cells[at] for row in (table.header, *table.rows)]
            found.others += [column] if any(column) else []
    return found


def _column(table: Table, names: tuple[str, ...], notes: list[str]) -> int:
    if (found := table.first_of(names, notes)) is not None:
        return found
    if names[0] == "size":
        for column, heading in zip(table.columns, table.header.cells, strict=True):
            if column.startswith("size"):
                unit_of(heading)  # names the cause, if that is its unit
    where = f"line {table.header.line}, {table.separator.join(table.header.cells)!r:.80},"
    remedy = suggest(names[0], set(table.columns) - _OF_BUFFERS) or (
        "; buffers need the header 'id,lower,upper,size', and edges 'source,target,size'"
    )
    raise GraphError(f"{where} has no column {names[0]!r}{remedy}")


def _filled(table: Table, name: str) -> dict[int, str]:
    """The cells of an optional column that are not empty, by line."""
    if name not in table.columns:
        return {}
    at = _column(table, (name,), [])
    return {line: cells[at] for line, cells in table.rows if cells[at]}


def _ends_with_totals(table: Table, name: int, lower: int, upper: int, size: int) -> bool:
    """A buffer may be named 'total', so the numbers must be the sums of their columns, too."""
    if len(table.rows) < 2 or not is_total(table.rows[-1].cells[name]):
        return False
    columns = ([_whole(row.cells[at]) for row in table.rows] for at in (lower, upper, size))
    return all(
        last == "" or last == sum(cell for cell in above if isinstance(cell, int))
        for *above, last in columns
    )


def _whole(cell: str) -> int | str:
    """Read a number that may be grouped in thousands or end in '.0'; leave other text as it is."""
    with suppress(ValueError):
        return int(cell)
    with suppress(LinearizeError):
        if cell[-1:].isdecimal():
            return as_bytes(cell.removeprefix("-"), "", "") * (-1 if cell[0] == "-" else 1)
    return cell


def _alignment(cells: dict[int, str], asked: int | None) -> int:
    """Return the one alignment of all buffers. To choose it unasked would make the bound false."""
    lines: dict[int, int] = {}
    for line, cell in cells.items():
        value = _whole(cell)
        if isinstance(value, str) or not 1 <= value <= 1 << 32:
            raise GraphError(f"line {line}: the alignment {cell!r:.60} is not a number of bytes")
        lines.setdefault(value, line)
    common = math.lcm(*lines)
    if asked is None and len(lines) <= 1:
        return common
    if asked is None or asked % common:
        most = max(lines)
        raise GraphError(
            f"line {lines[most]} asks for an alignment of {most}, and all buffers get the same; "
            f"pass --alignment {common} or a multiple"
        )
    return asked
