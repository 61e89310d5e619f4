"""Node-link JSON, as networkx and D3 write it."""

import json
from collections.abc import Hashable
from typing import Any

from linearize._support.files import PathLike, write_atomically
from linearize.errors import GraphError, suggest
from linearize.formats.attributes import AttributedGraph, Attributes, Edge, member, normalized
from linearize.formats.export import to_digraph
from linearize.formats.network import to_graph
from linearize.graph import Graph

_MOST_NESTING = 20  # of the lists in a node's id


def from_document(document: dict[str, Any], size_attr: str | None, reverse: bool) -> Graph:
    """A node with no `id` has its position as one. networkx calls the edges `links` before 3.6."""
    if document.get("directed", True) is not True:
        raise GraphError('the graph is undirected; an order needs "directed": true')
    about = document["graph"] if isinstance(document.get("graph"), dict) else {}
    network = AttributedGraph(str(about.get("name", "")), {}, [])
    of_nodes, of_edges = _defaults(about, "node_default"), _defaults(about, "edge_default")
    for at, entry in enumerate(member(document, "nodes", list, "the file")):
        node = _node(member(entry, "id", object, f"nodes[{at}]", default=at), f"nodes[{at}]")
        if node in network.nodes:
            raise GraphError(f"nodes[{at}] repeats the id {node!r}")
        if any(_holds_objects(entry.get(name)) for name in ("nodes", "children")):
            raise GraphError(f"node {node!r} holds other nodes; list all in the top 'nodes'")
        network.nodes[node] = (
            of_nodes | normalized({"label": entry.get("name")}) | normalized(entry)
        )
    if document.get("links") and document.get("edges") not in (None, [], document["links"]):
        raise GraphError("the file has both 'links' and 'edges', which differ; keep one")
    edges = "links" if "links" in document and not document.get("edges") else "edges"
    for at, entry in enumerate(member(document, edges, list, "the file")):
        where = f"{edges}[{at}]"
        ends = [_node(member(entry, end, object, where), where) for end in ("source", "target")]
        for node in ends:
            if node not in network.nodes:
                hint = suggest(node, network.nodes)
                raise GraphError(f"{where} names the unknown node {node!r}{hint}")
        network.edges.append(Edge(ends[0], ends[1], of_edges | normalized(entry)))
    return to_graph(network, size_attr, reverse)


def write(graph: Graph, path: PathLike) -> None:
    import networkx as nx

    document = nx.node_link_data(to_digraph(graph, path), edges="edges")
    document["links"] = document["edges"]  # where D3 looks, and networkx before 3.6
    write_atomically(path, json.dumps(document, indent=1) + "\n")


def _defaults(about: dict[str, Any], name: str) -> Attributes:
    """networkx keeps the defaults of a GraphML file among the graph's attributes."""
    return normalized(member(about, name, dict, "the graph", default={}))


def _holds_objects(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _node(value: Any, where: str, depth: int = 0) -> Hashable:
    """JSON has no tuples, so a node that was one is written as a list."""
    if isinstance(value, dict) or depth > _MOST_NESTING:
        raise GraphError(f"{where}: a node's id must be a string, a number or a list of those")
    if isinstance(value, list):
        return tuple(_node(part, where, depth + 1) for part in value)
    return value
