"""A `Graph` from nodes and edges with attributes, as DOT, GraphML, node-link and CSV files hold.

Each node is an op. An edge carries a tensor unless it is marked `control`, and a tensor that no
edge carries is an output unless its node says otherwise.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable
from typing import Any

from linearize.formats.attributes import AttributedGraph, Attributes, SizeReader, as_bytes, as_flag
from linearize.formats.network_sizes import no_sizes, size_reader, tensors_of
from linearize.formats.size_names import names_bytes, unit_of
from linearize.graph import Graph
from linearize.graph.records import checked_cost

_FIELDS: dict[str, Callable[[Any, str], Any]] = {
    "workspace": lambda value, name: as_bytes(value, "", "", unit_of(name)),
    "cost": lambda value, _: checked_cost(float(value), ""),
    "recomputable": lambda value, _: as_flag(value),
    "output": lambda value, _: as_flag(value),
    "control": lambda value, _: as_flag(value),
}
_OF_EDGES = ("control",)
_OF_NODES = ("workspace", "cost", "recomputable", "output")


def to_graph(
    network: AttributedGraph, size_attr: str | None = None, reverse: bool = False
) -> Graph:
    """Make an op of each node, with the tensors that the sizes on nodes, or else edges, imply."""
    graph, nodes, edges = Graph(network.name), network.nodes, network.edges
    if reverse:
        edges = [e if e.head is None else e._replace(tail=e.head, head=e.tail) for e in edges]
    reader = size_reader(network, size_attr)
    fields = {node: _fields(attributes, _OF_NODES, reader) for node, attributes in nodes.items()}
    after: dict[Hashable, list[Hashable]] = defaultdict(list)
    data = []
    for edge in edges:
        if edge.attributes and _fields(edge.attributes, _OF_EDGES, reader).get("control"):
            after[edge.head].append(edge.tail)
            if reader.size(edge.attributes, "the edge from", edge.tail):
                reader.note(
                    "control",
                    f"the control edge from {edge.tail!r} passes no data, so its size is ignored",
                )
        else:
            data.append(edge)
    if not reader.units:
        graph.unit = "tensors"
        reader.note("no sizes", no_sizes(network))
    carried, made = tensors_of(nodes, data, reader)
    graph.notes += reader.notes.values()

    inputs: dict[Hashable, list[Hashable]] = defaultdict(list)
    for edge, tensor in zip(data, carried, strict=True):
        inputs[edge.head].append(tensor)
    read = set(carried)
    for node, attributes in nodes.items():
        output, outputs = fields[node].pop("output", None), made[node]
        label = str(attributes.get("type", attributes.get("label", "")))
        graph.add_op(node, inputs[node], outputs, after=after[node], type=label, **fields[node])
        graph.add_output(*(t for t in outputs if (t not in read if output is None else output)))
    graph.add_output(*inputs[None])
    return graph


def _fields(attributes: Attributes, wanted: Collection[str], reader: SizeReader) -> Attributes:
    """The attributes that we know. Another program may mean something else by their names."""
    fields: Attributes = {}
    for name, value in attributes.items():
        field = "workspace" if names_bytes(name, "workspace") else name
        if field not in _FIELDS or name in reader.units:
            continue
        if field not in wanted:
            here, there = ("edges", "nodes") if field in _OF_NODES else ("nodes", "edges")
            reader.note(f"{name} on {here}", f"ignored {name!r} on {here}; it belongs on {there}")
            continue
        try:
            parsed = _FIELDS[field](value, name)
            if fields.setdefault(field, parsed) != parsed:
                raise ValueError(value)
        except (ValueError, TypeError, OverflowError):
            reader.note(name, f"ignored {name!r} where it has a value such as {value!r:.40}")
    return fields
