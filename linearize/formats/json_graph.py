"""JSON files: the project's own format, and the others, which their content tells apart."""

import json
import warnings
from typing import Any

from linearize._support.files import PathLike, read_bytes, read_json, write_atomically
from linearize.errors import GraphError
from linearize.formats import json_columns, node_link, wfformat
from linearize.graph import Graph
from linearize.graph.records import in_bulk
from linearize.search import read_checkpoint
from linearize.search.checkpoint import state


@in_bulk()
def read(path: PathLike, *, size_attr: str | None = None, reverse: bool = False) -> Graph:
    """Read a graph, a search's checkpoint, a WfFormat workflow or node-link data."""
    content = read_bytes(path)
    if size_attr is None and not reverse and (graph := json_columns.read(content)) is not None:
        return graph
    document = read_json(path, content)
    foreign = isinstance(document, dict) and "ops" not in document
    if foreign and "nodes" in document:
        return node_link.from_document(document, size_attr, reverse)
    if size_attr is not None or reverse:
        option = "--reverse" if reverse else "--size-attr"
        raise GraphError(f"{option} does not apply: this format fixes sizes and directions")
    if foreign and "workflow" in document:
        return wfformat.from_document(document)
    if _is_checkpoint(document):
        return read_checkpoint(path).schedule.graph
    return Graph.from_dict(document)


def is_checkpoint(path: PathLike) -> bool:
    """Tell a checkpoint by its content, whatever its name."""
    if state.FORMAT.encode() not in read_bytes(path):  # spares a large graph a second parse
        return False
    try:
        return _is_checkpoint(read_json(path))
    except GraphError:
        return False


def _is_checkpoint(document: Any) -> bool:
    return isinstance(document, dict) and document.get("format") == state.FORMAT


@in_bulk()
def write(graph: Graph, path: PathLike) -> None:
    """One op or tensor a line, so that the file can be read and compared."""
    fields = []
    for field, value in graph.to_dict().items():
        if field in ("tensors", "ops") and value:
            # No string holds this border between two entries, since its quotes would be escaped.
            lines = json.dumps(value)[1:-1].replace('}, {"name": ', '},\n{"name": ')
            fields.append(f'"{field}": [\n{lines}\n]')
        else:
            fields.append(f'"{field}": {json.dumps(value)}')
    write_atomically(path, "{\n" + ",\n".join(fields) + "\n}\n")
    if graph.unit != "bytes":
        message = f"{path}: the graph has no sizes, so each tensor is written as 1 byte"
        warnings.warn(message, stacklevel=3)
