"""The shape of a graph: pruning to targets, reordering, reversing, levels and cut vertices."""

from collections.abc import Hashable, Iterable
from functools import cache
from itertools import compress, pairwise
from typing import Any

import numpy as np

from linearize._kernels.topology import longest_paths, reachable
from linearize.errors import GraphError, suggest
from linearize.graph import Graph
from linearize.graph.arrays import Arrays, Csr, Ints
from linearize.graph.memory import Order, resolve_order
from linearize.graph.records import Op, Tensor, labels
from linearize.graph.sources import GraphLike, as_graph

Targets = Any  # an op or a tensor (by name or as a record), a list of them, or None


def prune(graph: GraphLike, targets: Targets) -> Graph:
    """Return the part of the graph that `targets` need, with the targets as its only outputs.

    A target op keeps all its outputs. With `targets=None`, the whole graph is returned.

    >>> list(prune({"a": ["b", "c"], "b": [], "c": []}, "c").ops)
    ['a', 'c']
    """
    graph = as_graph(graph)
    if targets is None:
        return graph
    arrays = graph.frozen()
    columns = arrays.columns
    target_ops, outputs = _resolve_targets(graph, targets)
    used = np.fromiter((name in outputs for name in graph.tensors), bool, len(graph.tensors))

    # Ops and tensors as one graph, so that an alias also brings in the maker of its storage.
    ops, tensors = arrays.op_count, len(used)
    links = columns.alias_of, columns.may_alias
    made = np.flatnonzero(arrays.tensor_producer >= 0)
    edges = [
        (columns.inputs.rows(), ops + columns.inputs.items),
        (columns.outputs.rows(), ops + columns.outputs.items),
        (arrays.after.rows(), arrays.after.items),
        *((ops + np.flatnonzero(link >= 0), ops + link[link >= 0]) for link in links),
        (ops + made, arrays.tensor_producer[made]),
    ]
    tails, heads = map(np.concatenate, zip(*edges, strict=True))
    needs = Csr.from_pairs(tails, heads, ops + tensors)
    starts = [*(arrays.op_index[op] for op in target_ops), *(ops + np.flatnonzero(used))]
    needed = reachable(needs.ptr, needs.items, np.array(starts, np.int32)).tolist()
    return graph.derived(
        compress(graph.ops.values(), needed[:ops]),
        compress(graph.tensors.values(), needed[ops:]),
        outputs,
    )


def reorder(graph: GraphLike, order: Order) -> Graph:
    """Return a copy of the graph whose given order is `order`."""
    graph = as_graph(graph)
    return reordered(graph, resolve_order(graph.frozen(), order))


def reordered(graph: Graph, order: Ints) -> Graph:
    """Do the same for a valid order of op numbers."""
    return graph.listed(order)


def reverse(graph: GraphLike) -> dict[Hashable, list[Hashable]]:
    """Return the op graph with every edge flipped, as a `{op: ops that it needs}` mapping.

    >>> reverse({"a": ["b"], "b": []})
    {'a': [], 'b': ['a']}
    """
    arrays = as_graph(graph).frozen()
    needs = arrays.op_names(arrays.preds.items)
    rows = (needs[start:end] for start, end in pairwise(arrays.preds.ptr.tolist()))
    return dict(zip(arrays.columns.op_names, rows, strict=True))


def levels(graph: GraphLike) -> list[list[Hashable]]:
    """Group the ops by the longest path that leads to them; each level keeps the given order.

    These are the levels of the `toposort` package, in linear time however deep the graph is.

    >>> levels({"a": ["b", "c"], "b": ["d"], "c": ["d"]})
    [['a'], ['b', 'c'], ['d']]
    """
    arrays = as_graph(graph).frozen()
    depth = depths(arrays.preds, arrays.given)
    names = arrays.op_names(np.argsort(depth, kind="stable"))
    ends = np.cumsum(np.bincount(depth)).tolist()
    return [names[start:end] for start, end in pairwise([0, *ends])]


def depths(preds: Csr, order: Ints) -> Ints:
    """Return the edges on the longest path to each op, given a topological order."""
    return longest_paths(preds.ptr, preds.items, np.ascontiguousarray(order))


def articulation_points(arrays: Arrays) -> Ints:
    """Return a mask of the cut vertices of the undirected op graph."""
    import networkx as nx

    edges = zip(arrays.preds.rows().tolist(), arrays.preds.items.tolist(), strict=True)
    undirected = nx.Graph()
    undirected.add_edges_from(edges)
    mask = np.zeros(arrays.op_count, bool)
    mask[list(nx.articulation_points(undirected))] = True
    return mask


def _resolve_targets(
    graph: Graph, targets: Targets
) -> tuple[dict[Hashable, None], dict[Hashable, None]]:
    """Return the target ops and the tensors to keep, as ordered sets."""
    ops, tensors = graph.ops, graph.tensors

    def known(name: object, names: Any) -> bool:
        try:
            return name in names
        except TypeError:  # not hashable, so no name
            return False

    @cache
    def by_label() -> dict[str, Hashable]:
        return {label: name for kind in (tensors, ops) for name, label in labels(kind).items()}

    def name_of(wanted: Any) -> Any:
        """A framework's tensor may not be hashable, so its graph knows it by name."""
        own = getattr(wanted, "name", None)
        if isinstance(wanted, Op | Tensor):
            return own
        if isinstance(own, str) and own in tensors and not known(wanted, ops):
            return own
        if isinstance(wanted, str) and wanted not in ops and wanted not in tensors:
            return by_label().get(wanted, wanted)
        return wanted

    name = name_of(targets)
    if (
        isinstance(name, str)
        or isinstance(targets, Op | Tensor)
        or not isinstance(targets, Iterable)
        or known(name, ops)
        or known(name, tensors)
    ):
        targets = [targets]
    target_ops: dict[Hashable, None] = {}
    outputs: dict[Hashable, None] = {}
    for wanted in targets:
        if wanted is None:
            continue
        name = name_of(wanted)
        is_op = not isinstance(wanted, Tensor) and known(name, ops)
        is_tensor = not isinstance(wanted, Op) and known(name, tensors)
        if not is_op and not is_tensor:
            raise GraphError(
                f"unknown target {name!r}{suggest(name, [*labels(ops).values(), *tensors])}"
            )
        if is_op and is_tensor and name not in ops[name].outputs:
            raise GraphError(
                f"the target {name!r} names both an op and another op's tensor; name one of the "
                f"op's outputs, or pass graph.ops[{name!r}] or graph.tensors[{name!r}]"
            )
        if is_op:
            target_ops[name] = None
        outputs.update(dict.fromkeys(ops[name].outputs if is_op else [name]))
    return target_ops, outputs
