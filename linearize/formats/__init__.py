"""Graph files: one table from suffix to reader, and one to writer.

DOT, GraphML, node-link and CSV readers only parse, into an `AttributedGraph`. `network.to_graph`
then gives the attributes their meaning, so that all four agree. What a reader ignores or assumes
goes into `graph.notes`, and what it cannot settle is an error.
"""

import inspect
import os
import pkgutil
from collections.abc import Mapping
from typing import Any

from linearize._support.files import PathLike
from linearize.errors import GraphError, LinearizeError
from linearize.graph import Graph
from linearize.graph.sources import GraphLike, as_graph

# "module:function", imported on use. A reader is `read(path, *, options) -> Graph` and a
# writer `write(graph, path)`. The package adds the frameworks' files.
READERS = {
    ".json": "linearize.formats.json_graph:read",
    ".json.gz": "linearize.formats.json_graph:read",
    ".dot": "linearize.formats.dot_graph:read",
    ".gv": "linearize.formats.dot_graph:read",
    ".graphml": "linearize.formats.graphml:read",
    ".csv": "linearize.formats.edge_list:read",
    ".tsv": "linearize.formats.edge_list:read",
}
WRITERS = {
    ".node-link.json": "linearize.formats.node_link:write",
    ".json": "linearize.formats.json_graph:write",
    ".json.gz": "linearize.formats.json_graph:write",
    ".dot": "linearize.formats.dot_graph:write",
    ".gv": "linearize.formats.dot_graph:write",
    ".graphml": "linearize.formats.graphml:write",
    ".csv": "linearize.formats.edge_list:write",
}
FLAGS = {"dims": "--dim", "inputs": "--inputs", "size_attr": "--size-attr", "reverse": "--reverse"}


def load(path: PathLike, **options: Any) -> Graph:
    """Read and check a graph, in the format that the file's suffix names, gzipped or not.

    Files of nodes and edges take `size_attr`, the attribute or column that holds the bytes, and
    `reverse=True` where the edges point from consumer to producer.
    """
    read = _pick(READERS, path, "read")
    for option in options:
        if option not in inspect.signature(read).parameters:
            flag = f" ({FLAGS[option]})" if option in FLAGS else ""
            raise LinearizeError(
                f"{path}: the option {option!r}{flag} does not apply to this format"
            )
    try:
        graph = read(path, **options)
        graph.validate()
    except GraphError as error:
        if str(error).startswith(os.fspath(path)):
            raise
        raise GraphError(f"{path}: {error}") from None
    return graph


def save(graph: GraphLike, path: PathLike) -> None:
    """Write a graph atomically, in the format that the file's suffix names.

    A warning says what a format other than `.json` cannot hold.
    """
    _pick(WRITERS, path, "write")(as_graph(graph), path)


def check_writable(path: PathLike) -> None:
    """Raise unless `save` knows the file's suffix."""
    _pick(WRITERS, path, "write")


def _pick(table: Mapping[str, str], path: PathLike, verb: str) -> Any:
    name = os.fspath(path).lower()
    for suffix, function in table.items():
        if name.endswith((suffix, f"{suffix}.gz")):
            return pkgutil.resolve_name(function)
    raise LinearizeError(f"{path}: cannot {verb} this kind of file; use one of {', '.join(table)}")
