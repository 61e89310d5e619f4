"""The calls of the one-file `linearize.py` of the gradient-checkpointing project.

They work on the default graph, and take and return `tf.Operation`s. `targets` is an op, a
tensor, or a list of them in which `None` is ignored; without it the whole graph is used.
"""

from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from typing import Any

import networkx as nx

from linearize import search
from linearize.adapters._dimensions import Dims
from linearize.adapters.tensorflow.dataflow import Operation, is_variable_op, tf
from linearize.adapters.tensorflow.reading import to_graph
from linearize.errors import GraphError, LinearizeError
from linearize.fitting.control.editing import check_editable, force_order
from linearize.graph import Graph
from linearize.graph.structure import prune

Consumers = Mapping[Any, Iterable[Any]]


def get_execution_order(targets: Any = None, *, dims: Dims | None = None) -> list[Operation]:
    """Return the ops that `targets` need, in the order with the lowest peak memory.

    Variable, assign and apply ops are left out. `dims` is as for `to_graph`.
    """
    order: list[Operation] = search.get_execution_order(_needed(targets, dims))
    return [op for op in order if not is_variable_op(op)]


obtain_linear_order = get_execution_order


def linearize(
    targets: Any = None, modify_graph: bool = True, *, dims: Dims | None = None
) -> int | list[Operation]:
    """Add the control edges that force that order, and return how many.

    Without `modify_graph`, return the order and change nothing.
    """
    if not modify_graph:
        return get_execution_order(targets, dims=dims)
    default = tf.compat.v1.get_default_graph()
    check_editable(default)
    graph = _needed(targets, dims)
    return force_order(default, graph, search.get_execution_order(graph))


def sorted_articulation_points(targets: Any) -> list[Operation]:
    """Return the ops of the order whose removal would split the rest, in that order."""
    order = get_execution_order(targets)
    points = set(nx.articulation_points(nx.Graph(get_graph(restrict_to=order))))
    return [op for op in order if op in points]


def get_graph(
    g: Any = None,
    as_names: bool = False,
    as_hashes: bool = False,
    as_indices: bool = False,
    exclude_controls: bool = False,
    restrict_to: Any = None,
) -> dict[Any, set[Any]]:
    """Return `{op: consumers}`, sorted by name. Indices count from 1, in order of creation."""
    if as_names + as_hashes + as_indices > 1:
        raise LinearizeError("choose one of as_names, as_hashes and as_indices")
    ops = (tf.compat.v1.get_default_graph() if g is None else g).get_operations()
    wanted = set(ops if restrict_to is None else map(_op_of, _listed(restrict_to)))
    key = {
        op: op.name if as_names else hash(op) if as_hashes else index if as_indices else op
        for index, op in enumerate(filter(wanted.__contains__, ops), 1)
    }
    consumers: dict[Any, set[Any]] = {key[op]: set() for op in sorted(key, key=_label)}
    for op in key:
        controls = () if exclude_controls else op.control_inputs
        for before in (*(t.op for t in op.inputs), *controls):
            if before in key:
                consumers[key[before]].add(key[op])
    return consumers


def prune_graph(graph: Consumers, targets: Any) -> dict[Any, set[Any]]:
    """Return the part of a `{node: consumers}` dict that `targets` need."""
    dag = nx.DiGraph(reversed_graph(graph))
    roots = list(dag if targets is None else map(_op_of, _listed(targets)))
    if missing := [root for root in roots if root not in dag]:
        raise GraphError(f"the target {_label(missing[0])!r} is not in the graph")
    needed = {node for layer in nx.bfs_layers(dag, roots) for node in layer}
    return {n: needed.intersection(graph.get(n, ())) for n in dag if n in needed}


def reversed_graph(graph: Consumers) -> dict[Any, set[Any]]:
    """Return a `{node: consumers}` dict with every edge flipped."""
    flipped: dict[Any, set[Any]] = {node: set() for node in graph}
    for node, consumers in graph.items():
        for consumer in consumers:
            flipped.setdefault(consumer, set()).add(node)
    return flipped


def print_graph(graph: Consumers) -> None:
    """Print a line `node -> consumer` for each edge, and a node without consumers alone."""
    for node, consumers in graph.items():
        lines = [f"{_label(node)} -> {name}" for name in sorted(map(_label, consumers))]
        print(*lines or [_label(node)], sep="\n")


def _needed(targets: Any, dims: Dims | None) -> Graph:
    default = tf.compat.v1.get_default_graph()
    if targets is None:
        return to_graph(default, dims=dims)
    names: list[Hashable] = []
    for target in _listed(targets):
        try:
            element = default.as_graph_element(target)
        except (AttributeError, KeyError, TypeError, ValueError):
            raise GraphError(
                f"the target {target!r:.80} is not in the default graph; make the call inside "
                "`with graph.as_default():`, or inside the tf.function"
            ) from None
        names.append(element if isinstance(element, tf.Operation) else element.name)
    return prune(to_graph(default, dims=dims), names)


def _listed(targets: Any) -> list[Any]:
    """A sparse gradient, like any composite, stands for the tensors that it is made of."""
    many = isinstance(targets, Iterable) and not (isinstance(targets, str) or tf.is_tensor(targets))
    composite = tf.IndexedSlices | tf.SparseTensor | tf.RaggedTensor
    flatten, parts = partial(tf.nest.flatten, expand_composites=True), list[Any]()
    for target in targets if many else [targets]:
        parts += flatten(target) if isinstance(target, composite) else [target]
    return [part for part in parts if part is not None]


def _op_of(target: Any) -> Any:
    return getattr(target, "op", target)


def _label(node: Any) -> str:
    return str(getattr(node, "name", node))
