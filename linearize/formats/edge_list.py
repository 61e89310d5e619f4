"""A CSV file with one edge a row."""

import csv
import io
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable

from linearize._support.files import PathLike, write_atomically
from linearize.errors import GraphError
from linearize.formats.attributes import AttributedGraph, Attributes, Edge
from linearize.formats.export import to_digraph
from linearize.formats.network import to_graph
from linearize.formats.size_names import names_bytes
from linearize.formats.table import Table, cell_text, is_total, read_table, text_cell
from linearize.graph import Graph

_SOURCES = ("source", "from", "src", "producer", "parent", "tail")
_TARGETS = ("target", "to", "dst", "destination", "consumer", "child", "head")


def read(path: PathLike, *, size_attr: str | None = None, reverse: bool = False) -> Graph:
    """A row with no target makes its source's tensor an output of the graph."""
    table = read_table(path, lambda columns: sum(map(_is_known, set(columns))))
    notes = table.unit_notes()
    source, target = _column(table, _SOURCES, notes), _column(table, _TARGETS, notes)
    others = [(at, name) for at, name in enumerate(table.columns) if at not in (source, target)]
    for name, count in Counter(table.columns).items():
        if name and count > 1:
            raise GraphError(f"line {table.header.line}: two columns are named {name!r}")
    edges = []
    for line, cells in table.rows:
        if not cells[source]:
            raise GraphError(f"line {line} has no {table.header.cells[source]!r}")
        attributes = {name: cells[at] for at, name in others if name and cells[at]}
        edges.append(
            Edge(cell_text(cells[source]), cell_text(cells[target]) or None, attributes, line)
        )
    linked = {end for edge in edges if edge.head for end in (edge.tail, edge.head)}
    if linked and edges[-1].tail not in linked and is_total(str(edges[-1].tail)):
        notes.append(f"line {edges.pop().line} was taken for a row of totals and left out")
    if lone := [edge for edge in edges if edge.tail not in linked]:
        notes.append(f"line {lone[0].line}: {lone[0].tail!r} is on no edge, but counts as an op")
    ends = [edge.tail for edge in edges] + [edge.head for edge in edges if edge.head]
    nodes: dict[Hashable, Attributes] = {node: {} for node in ends}
    graph = to_graph(AttributedGraph("", nodes, edges), table.heading(size_attr), reverse)
    graph.notes += [*notes, *_lookalikes(map(str, nodes))]
    return graph


def write(graph: Graph, path: PathLike) -> None:
    dag = to_digraph(graph, path, without=("type", "workspace", "cost", "recomputable", "unread"))
    rows = [["source", "target", "size", "control"]]
    for node, data in dag.nodes(data=True):
        if not node or node != node.strip() or not node.isprintable():
            raise GraphError(f"{path}: a CSV cell cannot hold the name {node!r:.80}; write .json")
        size, unread = data.get("size", ""), True
        for head, edge in dag[node].items():
            control = edge.get("control", False)
            rows.append(
                [text_cell(node), text_cell(head), *(("", "true") if control else (size, ""))]
            )
            unread &= control
        if data.get("output", unread):
            rows.append([text_cell(node), "", size, ""])
    kept = [0, 1, *(at for at in (2, 3) if any(row[at] != "" for row in rows[1:]))]
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows([row[at] for at in kept] for row in rows)
    write_atomically(path, file.getvalue())


def _is_known(column: str) -> bool:
    return column in _SOURCES or column in _TARGETS or names_bytes(column)


def _column(table: Table, names: tuple[str, ...], notes: list[str]) -> int:
    if (found := table.first_of(names, notes)) is None:
        remedy = "an edge list starts with a header such as 'source,target,size'"
        if {"lower", "upper"} <= set(table.columns):
            remedy = "these are buffers, which 'linearize arena' reads"
        header = table.separator.join(table.header.cells)
        raise GraphError(
            f"line {table.header.line}, {header!r:.80}, has no column {names[0]!r}; {remedy}"
        )
    return found


def _lookalikes(names: Iterable[str]) -> list[str]:
    """No list of nodes shows up a name that was typed in two ways, so point at the first."""
    seen: dict[str, str] = {}
    for name in names:
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if seen.setdefault(plain, name) != name:
            return [f"{seen[plain]!a} and {name!a} look alike, but count as two ops"]
    return []
