"""Adding control edges to the caller's own object."""

from collections.abc import Collection, Hashable, Mapping, MutableMapping, Sequence
from functools import singledispatch
from typing import Any

from linearize.errors import LinearizeError
from linearize.fitting.control.chain import chain_edges, named_edges
from linearize.graph import Graph
from linearize.graph.memory import resolve_order
from linearize.graph.sources import _is_dask, is_document, is_networkx

Edges = Sequence[tuple[Hashable, Hashable]]


@singledispatch
def add_control_edges(source: Any, edges: Edges) -> None:
    """Add `(before, after)` edges, which name ops as `as_graph(source)` does, to `source`.

    An adapter teaches it a framework's class with `@add_control_edges.register(cls)`.
    """
    if not is_networkx(source) or getattr(source, "frozen", False):
        raise _fixed(f"this {type(source).__name__}")
    source.add_edges_from(edges, control=True)


@singledispatch
def force_order(source: Any, graph: Graph, order: list[Hashable]) -> int:
    """Make `source` run the ops of `graph` in `order`, and return how many edges that took.

    An adapter registers its own where some ops of its framework can take no edge.
    """
    arrays = graph.frozen()
    edges = named_edges(arrays, *chain_edges(arrays, resolve_order(arrays, order)))
    add_control_edges(source, edges)
    return len(edges)


def check_editable(source: Any) -> None:
    """Refuse what cannot be changed in place, before any long work."""
    add_control_edges(source, [])


@add_control_edges.register(Graph)
def _add_to_graph(graph: Graph, edges: Edges) -> None:
    for before, after in edges:
        graph.add_control_edge(before, after)


@add_control_edges.register(MutableMapping)
def _add_to_mapping(successors: MutableMapping[Any, Any], edges: Edges) -> None:
    if _is_dask(successors):
        raise LinearizeError(
            "a Dask graph has no control edges; run it with linearize.adapters.dask.get"
        )
    if is_document(successors):
        ops = {op["name"]: op for op in successors.get("ops", ())}
        for before, after in edges:
            ops[after]["after"] = [*ops[after].get("after", ()), before]
        return
    if not all(isinstance(followers, Collection) for followers in successors.values()):
        raise _fixed("a mapping whose successors are iterators")
    uses_sets = any(isinstance(old, set) for old in successors.values())
    no_followers: Collection[Hashable] = set() if uses_sets else []
    for before, after in edges:
        # A new container each time, since several nodes may share the old one.
        old = successors.get(before, no_followers)
        if isinstance(old, Mapping):
            successors[before] = {**old, after: {"control": True}}
        else:
            kind = type(old) if type(old) in (set, frozenset, tuple) else list
            successors[before] = kind([*old, after])


def _fixed(what: str) -> LinearizeError:
    return LinearizeError(
        f"linearize() changes its argument, and {what} cannot be changed in place; pass a Graph "
        "(load() reads one from a file), a dict of lists or a DiGraph, or call control_edges()"
    )
