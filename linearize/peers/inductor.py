"""PyTorch Inductor's memory scheduler, run on stand-ins for its scheduler nodes."""

import sys
from collections.abc import Callable, Hashable
from types import SimpleNamespace
from typing import Any

import linearize
from linearize import Graph
from linearize.peers import _compat, graphs
from linearize.peers.graphs import Order, Run


def inductor(graph: Graph) -> Run:
    """`reorder_for_peak_memory`: the best of the given order and Inductor's three sorts.

    A view is no scheduler node in Inductor, so its best result needs the graph without views as
    well. Only the sorts of that smaller graph are timed.
    """
    memory = _compat.inductor_memory()

    def sorts(nodes: Any, buffers: Any, inputs: Any, outputs: Any) -> list[Order]:
        orders = [
            memory.topological_sort_lpmf(nodes, inputs, buffers, outputs),
            memory.topological_sort_bfs(nodes),
            memory.topological_sort_dfs(nodes),
        ]
        return [[node.name for node in order] for order in orders]

    sys.setrecursionlimit(max(sys.getrecursionlimit(), len(graph) + 1000))  # its dfs recurses
    folded = graphs.without_views(graph)
    model = _inductor_model(folded)

    def best(found: list[Order]) -> Order:
        orders = [graphs.given(graph), *(graphs.with_views(graph, order) for order in found)]
        if len(folded) < len(graph):
            orders += sorts(*_inductor_model(graph))
        return min(orders, key=lambda order: linearize.peak_memory(graph, order))

    def run() -> Callable[[], Order]:
        found = sorts(*model)
        return lambda: best(found)

    return run


class _StandIn:
    """As much of a scheduler node, or of a buffer, as `torch._inductor.memory` reads."""

    mpi_buffer: Any

    def __init__(self, name: Hashable) -> None:
        self.name = name
        self.outputs: list[_StandIn] = []
        self.unmet_dependencies: list[Any] = []

    def get_name(self) -> Hashable:
        return self.name

    def get_outputs(self) -> list["_StandIn"]:
        return self.outputs

    def get_buffer_names(self) -> Order:
        return [buffer.name for buffer in self.outputs]


def _inductor_model(graph: Graph) -> tuple[Any, Any, Any, Any]:
    """Encode a graph so that Inductor's estimate of any order's peak equals ours.

    Aliases go in as its mutations do: 0 bytes, their readers keeping the root alive. Control
    edges go in as its weak dependencies do. A workspace is a buffer that nothing reads.
    """
    memory = _compat.inductor_memory()

    def new_buffer(name: Hashable, size: int) -> _StandIn:
        buffer = _StandIn(name)
        buffer.mpi_buffer = memory.MemoryPlanningInfoForBuffer(size_alloc=size, size_free=size)
        return buffer

    owner, producer = graphs.roots(graph), graphs.producers(graph)
    buffers = {name: new_buffer(name, size) for name, size in graphs.sizes(graph).items()}
    buffers |= {(name,): new_buffer((name,), op.workspace) for name, op in graph.ops.items()}
    nodes = [_StandIn(name) for name in graphs.given(graph)]
    for node in nodes:
        op = graph.ops[node.name]
        node.outputs = [buffers[name] for name in (*op.outputs, (op.name,))]
        held = [owner[t] for t in (*op.inputs, *op.outputs) if owner[t] not in op.outputs]
        for name in dict.fromkeys([*op.inputs, *held, *((need,) for need in op.after)]):
            buffers[name].mpi_buffer.succ_nodes_for_ordering.add(node)
            node.unmet_dependencies.append(SimpleNamespace(name=name))
        for name in held:
            buffers[name].mpi_buffer.succ_nodes.add(node)
    outputs = _compat.ordered_set()(owner[name] for name in graph.outputs)
    unmade = {name: buffers.pop(name) for name in graph.tensors if name not in producer}
    inputs = {name: b for name, b in unmade.items() if b.mpi_buffer.succ_nodes or name in outputs}
    memory.assign_memory_planning_info_for_scheduler_nodes(nodes, {}, buffers, inputs)
    return nodes, buffers, inputs, outputs
