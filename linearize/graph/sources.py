"""Whatever stands for a graph, turned into a `Graph` that names the caller's own nodes.

Files and frameworks belong to higher layers, which the package registers here on import.
"""

import os
import pkgutil
import warnings
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from itertools import chain, count
from typing import Any

import numpy as np

from linearize.errors import GraphError
from linearize.graph import Graph
from linearize.graph.columns import checked_columns
from linearize.graph.records import in_bulk

GraphLike = Any  # a Graph, a path, a {node: successors} mapping, a DiGraph or a framework's object

_CONVERTERS: dict[str, str] = {}


def register(prefix: str, converter: str) -> None:
    """Have "module:function" convert the objects whose class, or a base, comes from `prefix`."""
    _CONVERTERS[prefix] = converter


def as_graph(source: GraphLike) -> Graph:
    """Return `source` itself if it is a `Graph`, and otherwise a new one."""
    if isinstance(source, Graph):
        return source
    if isinstance(source, str | os.PathLike):
        return pkgutil.resolve_name(_CONVERTERS["pathlib"])(source)
    if converter := _converter(source):
        return pkgutil.resolve_name(converter)(source)
    if isinstance(source, Mapping):
        return _from_mapping(source)
    if is_networkx(source):
        return _from_networkx(source)
    raise GraphError(
        f"a {type(source).__name__} is not a graph; pass a Graph, a path, a {{node: successors}} "
        "mapping, a networkx DiGraph or a framework's graph"
    )


def is_networkx(source: object) -> bool:
    """Tell a networkx graph without importing networkx."""
    return any(base.__module__.startswith("networkx.") for base in type(source).__mro__)


def is_document(source: Mapping[Any, Any]) -> bool:
    """Tell the JSON object of a graph file from a `{node: successors}` mapping."""
    ops = source.get("ops")
    listed = isinstance(ops, list) and any(isinstance(op, dict) for op in ops[:1])
    return listed or isinstance(source.get("format"), str)


def _is_dask(source: object) -> bool:
    """Tell a collection, or a mapping that holds a task and not only successors."""
    if not isinstance(source, Mapping) or hasattr(source, "__dask_graph__"):
        return hasattr(source, "__dask_graph__")
    return any(
        type(value).__module__.startswith("dask.")
        or hasattr(type(value), "__dask_graph__")
        or (type(value) is tuple and value and callable(value[0]) and not _has(source, value[0]))
        for value in source.values()
    )


def _has(mapping: Mapping[Any, Any], key: object) -> bool:
    return isinstance(key, Hashable) and key in mapping


def _converter(source: object) -> str | None:
    """A framework's own object may be a mapping too, as an `xarray.Dataset` is, so ask it first."""
    return _converter_of_class(source) or (_CONVERTERS.get("dask") if _is_dask(source) else None)


def _converter_of_class(source: object) -> str | None:
    for base in type(source).__mro__:
        for prefix, converter in _CONVERTERS.items():
            if f"{base.__module__}.".startswith(f"{prefix}."):
                return converter
    return None


@in_bulk()
def _from_mapping(successors: Mapping[Any, Any]) -> Graph:
    """Each node makes one tensor of size 1; those that nothing reads are the outputs."""
    if is_document(successors):
        return Graph.from_dict(successors)
    inputs: dict[Hashable, list[Hashable]] = {node: [] for node in successors}
    read = set()
    for node, followers in successors.items():
        if isinstance(followers, str) or not isinstance(followers, Iterable):
            raise GraphError(
                f"the successors of {node!r} must be a list or set of nodes, not {followers!r:.60}"
            )
        if _holds_data(followers):
            raise GraphError(
                f"{node!r} maps to a {type(followers).__name__} of data, not to a list of "
                "successors; pass the framework's graph or model, not its values"
            )
        for follower in followers:
            if not isinstance(follower, Hashable):
                raise GraphError(f"the successor {follower!r:.60} of {node!r} is not hashable")
            inputs.setdefault(follower, []).append(node)
            read.add(node)
    # A set of successors has no order that holds between processes.
    nodes = [*successors, *sorted((n for n in inputs if n not in successors), key=_sort_key)]
    number, rows = dict(zip(nodes, count())), list(map(inputs.__getitem__, nodes))
    reads = np.fromiter(map(number.__getitem__, chain.from_iterable(rows)), np.int32)
    outputs = [number[node] for node in inputs if node not in read]
    offsets = np.cumsum([0, *map(len, rows)])
    columns = checked_columns(np.ones(len(nodes), np.int64), (offsets, reads), outputs=outputs)
    graph = Graph.of_columns("", replace(columns, op_names=nodes, tensor_names=nodes))
    graph.unit = "tensors"
    return graph


def _holds_data(value: object) -> bool:
    """Tell a framework's array, which can be iterated, from a collection of nodes."""
    if type(value) in (list, set, tuple):
        return False
    if isinstance(value, np.ndarray):
        return value.ndim != 1 or value.dtype.kind in "fc"
    return _converter_of_class(value) is not None


def _sort_key(node: Hashable) -> tuple[str, Any]:
    if isinstance(node, frozenset):
        return "frozenset", sorted(map(repr, node))
    return type(node).__name__, node if isinstance(node, int | str) else repr(node)


@in_bulk()
def _from_networkx(dag: Any) -> Graph:
    """Each node makes one tensor of its `size`; an edge with `control` set passes no data."""
    if not dag.is_directed():
        raise GraphError("the networkx graph is undirected; pass a DiGraph")
    inputs: dict[Hashable, list[Hashable]] = {node: [] for node in dag}
    after: dict[Hashable, list[Hashable]] = {node: [] for node in dag}
    read = set()
    for node, follower, control in dag.edges(data="control"):
        (after if control else inputs)[follower].append(node)
        if not control:
            read.add(node)
    graph = Graph(str(dag.name))
    unsized = [node for node, size in dag.nodes(data="size") if size is None]
    if len(unsized) == len(dag):
        graph.unit = "tensors"
    elif unsized:
        message = f"{len(unsized):,} nodes, such as {unsized[0]!r}, have no size; each counts as 1"
        warnings.warn(message, stacklevel=5)
    if sized := next((edge for edge in dag.edges(data="size") if edge[2] is not None), None):
        message = f"sizes on edges, as from {sized[0]!r}, are ignored; give each node its size"
        warnings.warn(message, stacklevel=5)
    for node, data in dag.nodes(data=True):
        fields = {f: data[f] for f in ("workspace", "cost", "type", "recomputable") if f in data}
        size = 1 if data.get("size") is None else data["size"]
        graph.add_op(node, inputs[node], size=size, after=after[node], **fields)
        if data.get("output", node not in read):
            graph.add_output(node)
    return graph
