"""GraphML files. networkx writes them, but its reader drops nested graphs and some defaults."""

import io
import re
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, ParseError, fromstring

from linearize._support.files import PathLike, read_bytes, write_atomically
from linearize.errors import GraphError, suggest
from linearize.formats.attributes import AttributedGraph, Attributes, Edge, normalized
from linearize.formats.export import to_digraph
from linearize.formats.network import to_graph
from linearize.graph import Graph

_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
_NUMBERS: dict[str | None, Callable[[str], Any]] = {
    "int": int, "integer": int, "long": int, "float": float, "double": float,
}  # fmt: skip
_MOST_NESTING = 100
_MOST_EDGES_OF_GROUPS = 1_000_000


class _Key(NamedTuple):
    """An attribute's declaration. One with no `name` holds an editor's drawing."""

    name: str | None
    type: str | None


def read(path: PathLike, *, size_attr: str | None = None, reverse: bool = False) -> Graph:
    """A node that holds a graph is a group: the nodes inside it are the ops."""
    data = read_bytes(path)
    if not data.strip():
        raise GraphError("the file is empty")
    try:
        root = fromstring(data)
    except (ParseError, ValueError, LookupError) as error:  # the last two for its encoding
        raise GraphError(f"not valid XML, or truncated ({error})") from None
    graphs = root.findall("{*}graph")
    if not graphs:
        raise GraphError("not valid GraphML (it holds no <graph>)")
    reader = _GraphMLReader(root)
    reader.add_graph(graphs[0], depth=0)
    name = str(reader.attributes(graphs[0], "graph").get("name", ""))
    graph = to_graph(AttributedGraph(name, reader.nodes, list(reader.edges())), size_attr, reverse)
    graph.notes += reader.notes.values()
    if len(graphs) > 1:
        graph.notes.append("the file holds several graphs; this is the first")
    return graph


def write(graph: Graph, path: PathLike) -> None:
    import networkx as nx

    dag = to_digraph(graph, path)
    for text in (graph.name, *dag, *(kind for _, kind in dag.nodes(data="type", default=""))):
        if _NOT_IN_XML.search(text):
            raise GraphError(f"{path}: XML cannot hold a character of {text!r:.80}; write .json")
    file = io.BytesIO()
    nx.write_graphml_xml(dag, file, infer_numeric_types=True, named_key_ids=True)
    write_atomically(path, file.getvalue())


class _GraphMLReader:
    """Collects the nodes and edges of a graph and of those nested in it."""

    def __init__(self, root: Element) -> None:
        self.nodes: dict[Hashable, Attributes] = {}
        self.notes: dict[str, str] = {}  # one of each kind
        self._members: dict[Hashable, list[Hashable]] = {}  # by node or group: its ops
        self._edges: list[Edge] = []
        self._keys: dict[str | None, _Key] = {}
        defaults: dict[str, list[tuple[str, Any]]] = {"graph": [], "node": [], "edge": []}
        for element in root.findall("{*}key"):
            name = None if element.get("yfiles.type") else element.get("id")
            key = _Key(element.get("attr.name", name), element.get("attr.type"))
            self._keys[element.get("id")] = key
            for kind, pairs in defaults.items():
                if element.get("for", "all") in (kind, "all") and key.name:
                    pairs += [(key.name, _value(key, d)) for d in element.findall("{*}default")]
        self._defaults = {kind: normalized(pairs) for kind, pairs in defaults.items()}

    def add_graph(self, graph: Element, depth: int) -> list[Hashable]:
        """Return the ops in a graph, at any depth."""
        if depth > _MOST_NESTING:
            raise GraphError(f"the graphs are nested more than {_MOST_NESTING} deep")
        ops: list[Hashable] = []
        for element in graph:
            kind = element.tag.rpartition("}")[2]
            if kind == "hyperedge":
                raise GraphError("hyperedges are not read; give each reader an <edge> of its own")
            if kind == "locator" or element.find("{*}locator") is not None:
                raise GraphError("a <locator> keeps part of the graph in another file; inline it")
            if kind in ("node", "edge"):
                graphs = element.findall("{*}graph")
                inside = [op for nested in graphs for op in self.add_graph(nested, depth + 1)]
                if kind == "node":
                    ops += self._add_node(element, inside)
                else:
                    self._add_edge(element, graph.get("edgedefault") == "directed")
                    ops += inside
        return ops

    def edges(self) -> Iterator[Edge]:
        """An edge to or from a group stands for one to or from each op in it, as in DOT."""
        implied = 0
        for edge in self._edges:
            for end in (edge.tail, edge.head):
                if end not in self._members:
                    hint = suggest(end, self._members)
                    raise GraphError(f"an edge names the unknown node {end!r}{hint}")
            if edge.tail in self.nodes and edge.head in self.nodes:
                yield edge
                continue
            tails, heads = self._members[edge.tail], self._members[edge.head]
            implied += len(tails) * len(heads)
            if implied > _MOST_EDGES_OF_GROUPS:
                raise GraphError(f"the edges of groups stand for over {_MOST_EDGES_OF_GROUPS:,}")
            group = edge.head if edge.tail in self.nodes else edge.tail
            note = f"an edge of a group, such as {group!r}, counts as one of each op inside it"
            self.notes.setdefault("edge", note)
            yield from (edge._replace(tail=a, head=b) for a in tails for b in heads if a != b)

    def attributes(self, element: Element, kind: str) -> Attributes:
        return self._defaults[kind] | self._stated(element)

    def _stated(self, element: Element) -> Attributes:
        pairs, drawn = [], {}
        for data in element.findall("{*}data"):
            if (key := self._keys.get(data.get("key"))) is None:
                raise GraphError(f"not valid GraphML (no <key> declares {data.get('key')!r})")
            if (label := data.find(".//{*}NodeLabel")) is not None:  # as yEd draws it
                drawn = normalized({"label": (label.text or "").strip()})
            elif key.name:
                pairs.append((key.name, _value(key, data)))
        return drawn | normalized(pairs)

    def _add_node(self, element: Element, inside: list[Hashable]) -> list[Hashable]:
        node = element.get("id")
        if node is None or node in self._members:
            raise GraphError("a <node> has no id" if node is None else f"two nodes are {node!r}")
        self._members[node] = inside or [node]
        if not inside:
            self.nodes[node] = self.attributes(element, "node")
        elif any(
            name != "label" and (not isinstance(value, str) or value[0].isdigit())
            for name, value in self._stated(element).items()
        ):
            note = f"a group, such as {node!r}, is no op, and its own sizes or costs are ignored"
            self.notes.setdefault("group", note)
        return self._members[node]

    def _add_edge(self, element: Element, directed: bool) -> None:
        tail, head = element.get("source"), element.get("target")
        if tail is None or head is None:
            missing, other = ("source", head) if tail is None else ("target", tail)
            raise GraphError(f"an edge {f'of {other!r} ' if other else ''}has no {missing}")
        if element.get("directed", str(directed)).lower() not in ("true", "1"):
            raise GraphError(
                f"the edge between {tail!r} and {head!r} is undirected; an order needs "
                'edgedefault="directed"'
            )
        self._edges.append(Edge(tail, head, self.attributes(element, "edge")))


def _value(key: _Key, element: Element) -> Any:
    text = element.text or ""
    try:
        return _NUMBERS[key.type](text) if key.type in _NUMBERS and text.strip() else text
    except ValueError:
        raise GraphError(f"not valid GraphML ({key.name!r} is {text!r:.60}, no number)") from None
