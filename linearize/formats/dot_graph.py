"""DOT files, read by Graphviz's own parser."""

import html
import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from pygraphviz import graphviz as cgraph  # AGraph's wrappers of these calls take ten times as long

from linearize._support.files import PathLike, write_atomically
from linearize.errors import GraphError
from linearize.formats.attributes import AttributedGraph, Attributes, Edge, normalized
from linearize.formats.dot_text import quote, unquote
from linearize.formats.export import to_digraph
from linearize.formats.network import to_graph
from linearize.formats.table import read_text
from linearize.graph import Graph

# Graphviz forgets a name that starts with "%", as compilers' names do, so it never sees one.
_PERCENT = "\U0010fffd"
_GRAPH_START = re.compile(r"^[ \t]*(?:strict[ \t]+)?digraph\b", re.IGNORECASE | re.MULTILINE)
_TAG = re.compile(r"</?(?:table|tr|td|br|font|b|i|u|o|s|sub|sup|img|hr|vr)\b[^<>]*>", re.IGNORECASE)
_ESCAPE = re.compile(r"\\(.)")
_LONGEST_LABEL = 200
_LOOKS = (
    ("dir", "back", "drawn backwards"),
    ("style", "invis", "invisible"),
    ("lhead", ".", "drawn to a whole cluster"),
    ("ltail", ".", "drawn from a whole cluster"),
)
_ONE_AT_A_TIME = threading.RLock()  # Graphviz keeps its state in globals


def read(path: PathLike, *, size_attr: str | None = None, reverse: bool = False) -> Graph:
    """Name each op by its node's id; the node's label becomes the op's type."""
    text = read_text(path)
    with _ONE_AT_A_TIME, _parsed(text) as handle:
        if not cgraph.agisdirected(handle):
            raise GraphError("the graph is undirected; an order needs a 'digraph', with '->' edges")
        network = _network(handle)
    graph = to_graph(network, size_attr, reverse)
    if len(_GRAPH_START.findall(text)) > 1:
        graph.notes.append("the file holds several graphs; this is the first")
    graph.notes += _drawn_otherwise(network.edges)
    from_bazel = network.nodes and all(str(n).startswith(("//", "@")) for n in network.nodes)
    if from_bazel and network.name == "mygraph" and not reverse:
        graph.notes.append("Bazel's edges point at dependencies; pass --reverse for a build order")
    return graph


def write(graph: Graph, path: PathLike) -> None:
    dag = to_digraph(graph, path)

    def listed(attributes: Attributes) -> str:
        pairs = " ".join(f"{name}={quote(str(value))}" for name, value in attributes.items())
        return f" [{pairs}]" if pairs else ""

    lines = [f"  {quote(node)}{listed(data)}\n" for node, data in dag.nodes(data=True)]
    for tail, head, control in dag.edges(data="control"):
        look = " [control=true style=dashed]" if control else ""
        lines.append(f"  {quote(tail)} -> {quote(head)}{look}\n")
    write_atomically(path, f"digraph {quote(graph.name)} {{\n{''.join(lines)}}}\n")


@contextmanager
def captured_graphviz() -> Iterator[bytearray]:
    """Collect what the Graphviz library says, which it does only on the process's stderr."""
    messages = bytearray()
    with _ONE_AT_A_TIME, tempfile.TemporaryFile() as log:
        saved = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            yield messages
        finally:
            os.dup2(saved, 2)
            os.close(saved)
        log.seek(0)
        messages += log.read()


@contextmanager
def _parsed(text: str) -> Iterator[Any]:
    if not text.strip():
        raise GraphError("the file is empty")
    handle = None
    with tempfile.TemporaryFile() as source:
        source.write(text.replace("%", _PERCENT).replace("\r\n", "\n").encode())
        source.seek(0)
        with captured_graphviz() as log, suppress(ValueError):
            handle = cgraph.agread(source, None)
    messages = _text(bytes(log))
    try:
        # After some errors the parser hands back the part that it has read.
        if fault := re.search(r"^Error: (.*)|^Warning: (syntax ambiguity.*)", messages, re.M):
            raise GraphError(_explained(fault[1] or fault[2], text))
        if handle is None:
            raise GraphError("the file holds no 'digraph'")
        yield handle
    finally:
        if handle is not None:
            cgraph.agclose(handle)


def _explained(fault: str, text: str) -> str:
    if fault.startswith("memory exhausted"):
        place = fault.removeprefix("memory exhausted ")
        return f"past Graphviz's limit of about 2,000 nested braces or chained edges, {place}"
    start = _GRAPH_START.search(text)
    if not text.rstrip().endswith("}"):
        fault += "; the file has no closing '}' and may be truncated" if start else ""
    elif start and start.start() and " line 1 " in fault:
        fault += "; remove the text before 'digraph'"
    return f"not valid DOT: {fault[:300]}"


def _network(handle: Any) -> AttributedGraph:
    of_node, of_edge = _getter(handle, cgraph.AGNODE), _getter(handle, cgraph.AGEDGE)
    nodes = list(_walk(cgraph.agfstnode(handle), partial(cgraph.agnxtnode, handle)))
    ids = [cgraph.agnameof(node) for node in nodes]
    names = [unquote(_text(raw)) for raw in ids]
    if len(set(names)) < len(names):  # "a\b" and "a\\b" are two nodes
        names = list(map(_text, ids))
    name_of = dict(zip(ids, names, strict=True))
    network = AttributedGraph(unquote(_text(cgraph.agnameof(handle))), {}, [])
    for node, name in zip(nodes, names, strict=True):
        attributes = network.nodes[name] = of_node(node)
        label = _plain(str(attributes.pop("label", "")), name) or _plain(
            str(attributes.get("xlabel", "")), name
        )
        if "type" in attributes:
            attributes["type"] = unquote(str(attributes["type"]))
        elif label != name:
            attributes["type"] = label
        for edge in _walk(cgraph.agfstout(handle, node), partial(cgraph.agnxtout, handle)):
            head = name_of[cgraph.agnameof(cgraph.aghead(edge))]
            network.edges.append(Edge(name, head, stated := of_edge(edge)))
            # Nextflow draws an input as a point, and names it on its edge.
            if attributes.get("shape") == "point" and not attributes.get("type"):
                attributes["type"] = _plain(str(stated.get("label", "")), name)
    return network


def _drawn_otherwise(edges: list[Edge]) -> Iterator[str]:
    """Point out edges that the picture shows as something else than what the text says."""
    for name, words, look in _LOOKS:
        odd = (edge for edge in edges if re.search(words, str(edge.attributes.get(name, ""))))
        if edge := next(odd, None):
            yield f"edges such as {edge.tail!r} -> {edge.head!r} are {look}, but count as written"


def _getter(handle: Any, kind: int) -> Callable[[Any], Attributes]:
    """Return a function from a node or an edge to its attributes, defaults included."""
    symbols, symbol = {}, None
    with suppress(StopIteration):
        while symbol := cgraph.agnxtattr(handle, kind, symbol):
            symbols[_text(cgraph.agattrname(symbol))] = symbol
    return lambda item: normalized(
        (name, _text(value)) for name, s in symbols.items() if (value := cgraph.agxget(item, s))
    )


def _walk(item: Any, following: Callable[[Any], Any]) -> Iterator[Any]:
    while item is not None:
        yield item
        item = following(item)


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace").replace(_PERCENT, "%")


def _plain(label: str, node: str) -> str:
    """The words of a label on one line, without HTML tags and DOT's escapes."""
    if not label:
        return ""
    meanings = {"n": " ", "l": " ", "r": " ", "N": node}
    text = _ESCAPE.sub(lambda match: meanings.get(match[1], match[1]), _TAG.sub(" ", label))
    return " ".join(html.unescape(text).split())[:_LONGEST_LABEL]
