"""The means of overwriting: an op's output takes the storage of an input that it reads last."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from linearize._kernels.topology import sort_by_rank
from linearize.fitting.means import Goal, Rewrite
from linearize.fitting.order import moves_a_write
from linearize.fitting.overwrite.ordering import order_in_place
from linearize.graph import Graph
from linearize.graph.csr import Ints
from linearize.graph.memory import resolve_order, spans_of, steps_of
from linearize.graph.overwriting import overwrite


def can_overwrite(graph: Graph) -> bool:
    return any(op.overwrites for op in graph.ops.values())


def overwrite_inputs(graph: Graph, order: Ints, goal: Goal) -> Rewrite:
    """Overwrite what `order` allows. If that is too little, look for an order that allows more."""
    arrays, best = graph.frozen(), Rewrite(graph, order)

    for steps in _orders(graph, order, goal) if best.peak > goal.budget else ():
        new = Rewrite(overwrite(graph, arrays.op_names(steps)))
        if new.graph is not graph and new.peak < best.peak and not moves_a_write(arrays, steps):
            best = new
        if best.peak <= goal.budget:
            break
    return replace(best, lowest=best.peak > goal.budget)


def _orders(graph: Graph, order: Ints, goal: Goal) -> Iterator[Ints]:
    yield order
    arrays = graph.frozen()
    # Put off each op that may overwrite until the other readers of its first choice have run.
    rank, last = 2 * steps_of(order), spans_of(arrays, order)[1]
    storage = dict(zip(graph.tensors, arrays.tensor_storage.tolist(), strict=True))
    for at, op in enumerate(graph.ops.values()):
        if op.overwrites and storage[op.overwrites[0]] >= 0:
            rank[at] = 2 * last[storage[op.overwrites[0]]] + 1
    yield sort_by_rank(*arrays.succs, steps_of(np.argsort(rank, kind="stable")))
    # This search merges storages, which would change what a declared write is ordered against.
    if not len(arrays.columns.writes.items):
        yield resolve_order(arrays, order_in_place(graph, goal.deadline, goal.seed)[0])
