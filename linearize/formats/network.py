"""Nodes and edges with attributes, which is all that DOT, GraphML, node-link and CSV files hold."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from linearize.errors import GraphError, suggest
from linearize.formats.attributes import Attributes, as_bytes, as_flag, unit_of
from linearize.formats.table import column_key
from linearize.graph import Graph
from linearize.records import checked_cost

SIZE_NAMES: tuple[str, ...] = ("size", "bytes", "nbytes", "size_bytes", "size_in_bytes")
SIZE_NAMES += tuple(f"size_{prefix}{binary}b" for prefix in "kmgt" for binary in ("", "i"))

_FIELDS: dict[str, Callable[[Any], Any]] = {
    "workspace": lambda value: as_bytes(value, "", ""),
    "cost": lambda value: checked_cost(float(value), ""),
    "recomputable": as_flag,
    "output": as_flag,
    "control": as_flag,
}


class Edge(NamedTuple):
    """With no `head`, the tail's tensor leaves the graph. `line` is 0 where it is not known."""

    tail: Hashable
    head: Hashable | None
    attributes: Attributes
    line: int = 0


class Network(NamedTuple):
    """`nodes` is in the given order, and holds the ends of every edge."""

    name: str
    nodes: dict[Hashable, Attributes]
    edges: list[Edge]


def to_graph(network: Network, size_attr: str | None = None, reverse: bool = False) -> Graph:
    """Make an op of each node, with the tensors that the sizes on nodes, or else edges, imply."""
    graph, nodes = Graph(network.name), network.nodes
    edges = network.edges
    if reverse:
        edges = [e if e.head is None else e._replace(tail=e.head, head=e.tail) for e in edges]
    ignored: dict[str, Any] = {}
    fields = {node: _fields(attributes, ignored) for node, attributes in nodes.items()}
    after: dict[Hashable, list[Hashable]] = defaultdict(list)
    data = []
    for edge in edges:
        if edge.attributes and _fields(edge.attributes, ignored).get("control"):
            after[edge.head].append(edge.tail)
        else:
            data.append(edge)
    for name, value in ignored.items():
        graph.notes.append(f"ignored {name!r} where it has a value such as {value!r:.40}")

    size, on_edges = _size_attribute(network, size_attr)
    if size is None:
        graph.unit = "tensors"
        graph.notes.append(_no_sizes(network))
    if on_edges or (size is None and any("tensor" in edge.attributes for edge in data)):
        carried, made = _tensors_of_edges(graph, data, size)
    else:
        carried, made = [edge.tail for edge in data], _tensors_of_nodes(graph, nodes, size)

    inputs: dict[Hashable, list[Hashable]] = defaultdict(list)
    for edge, tensor in zip(data, carried, strict=True):
        inputs[edge.head].append(tensor)
    read = set(carried)
    for node, attributes in nodes.items():
        output, outputs = fields[node].pop("output", None), made.get(node, {})
        fields[node].pop("control", None)
        label = str(attributes.get("type", attributes.get("label", "")))
        graph.add_op(node, inputs[node], outputs, after=after[node], type=label, **fields[node])
        graph.add_output(*(t for t in outputs if (t not in read if output is None else output)))
    graph.add_output(*inputs[None])
    return graph


def _fields(attributes: Attributes, ignored: dict[str, Any]) -> Attributes:
    """The attributes that we know. Another program may mean something else by their names."""
    fields = {}
    for name, value in attributes.items():
        if name in _FIELDS:
            try:
                fields[name] = _FIELDS[name](value)
            except (ValueError, TypeError, OverflowError):
                ignored.setdefault(name, value)
    return fields


def _size_attribute(network: Network, size_attr: str | None) -> tuple[str | None, bool]:
    """Return the attribute that holds the sizes, if any does, and whether edges have it."""
    of_nodes = set[str]().union(*network.nodes.values())
    of_edges = set[str]().union(*(edge.attributes for edge in network.edges))
    for name in SIZE_NAMES if size_attr is None else [column_key(size_attr)]:
        if name in of_nodes or name in of_edges:
            return name, name not in of_nodes
    if size_attr is None:
        return None, False
    known = sorted(of_nodes | of_edges)
    hint = suggest(size_attr, known) or (f"; they have {', '.join(known[:20])}" if known else "")
    raise GraphError(f"no node or edge has a value for {size_attr!r}{hint}")


def _no_sizes(network: Network) -> str:
    note = "the file gives no sizes, so memory is counted in tensors"
    numeric = {
        name
        for attributes in (*network.nodes.values(), *(edge.attributes for edge in network.edges))
        for name, value in attributes.items()
        if any(word in name for word in ("byte", "mem", "weight", "size_", "_size"))
        and str(value)[0].isdigit()
    }
    return f"{note}; --size-attr {min(numeric, default='NAME')} would name the bytes"


_Made = dict[Hashable, dict[Hashable, int]]  # op -> its tensors' sizes


def _tensors_of_nodes(graph: Graph, nodes: dict[Hashable, Attributes], size: str | None) -> _Made:
    made: _Made = {node: {node: 1} for node in nodes}
    if size is not None:
        _note_unsized(graph, [node for node in nodes if size not in nodes[node]], "nodes", size)
        for node, attributes in nodes.items():
            if size in attributes:
                made[node][node] = as_bytes(attributes[size], "node", node, unit_of(size))
    return made


def _tensors_of_edges(
    graph: Graph, edges: list[Edge], size: str | None
) -> tuple[list[Hashable], _Made]:
    """A node's edges share a tensor if they name the same one, or else have the same size."""
    sizes: dict[tuple[Hashable, Any], dict[int, None]] = defaultdict(dict)
    stated = []
    for edge in edges:
        own = None
        if size is not None and size in edge.attributes:
            kind = f"line {edge.line}, the edge from" if edge.line else "the edge from"
            own = as_bytes(edge.attributes[size], kind, edge.tail, unit_of(size))
        source = (edge.tail, str(edge.attributes.get("tensor", "")))
        sizes[source].update({} if own is None else {own: None})
        stated.append((source, own))
    made: _Made = defaultdict(dict)
    carried, unsized, shared = [], {}, False
    for (tail, name), own in stated:
        known = sizes[tail, name]
        if name and len(known) > 1:
            first, second, *_ = known
            raise GraphError(f"tensor {name!r} has two sizes, {first:,} and {second:,}")
        if own is None and len(known) != 1:
            own = unsized[name or tail] = 1
        own = next(iter(known)) if own is None else own
        tensor = name or (tail if len(known) < 2 else f"{tail}:{own}")
        shared |= not name and tensor in made[tail]
        made[tail][tensor] = own
        carried.append(tensor)
    if size is not None:
        _note_unsized(graph, list(unsized), "tensors", size)
        if shared:
            graph.notes.append(
                "edges that leave one node with one size count as one tensor; "
                "give them different values of 'tensor' to count them apart"
            )
    return carried, made


def _note_unsized(graph: Graph, unsized: list[Hashable], kind: str, size: str) -> None:
    if unsized:
        graph.notes.append(
            f"{size!r} is missing for {len(unsized):,} of the {kind}, such as {unsized[0]!r}; "
            "each counts as 1"
        )
