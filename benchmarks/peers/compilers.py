"""The memory schedulers of PyTorch Inductor and XLA."""

import re
import sys
from collections.abc import Callable, Hashable, Iterable
from types import SimpleNamespace
from typing import Any

import linearize
from benchmarks.peers import graphs
from benchmarks.peers.graphs import Order, Run
from linearize import Graph

_XLA_TARGET = "lapack_sgetrf_ffi"  # any target that JAX registers does


def inductor(graph: Graph) -> Run:
    """`reorder_for_peak_memory`: the best of the given order and Inductor's three sorts.

    A view is no scheduler node in Inductor, so its best result needs the graph without views as
    well. Only the sorts of that smaller graph are timed.
    """
    from torch._inductor import memory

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


def xla(graph: Graph) -> Run:
    """XLA's `DFSMemoryScheduler`, the memory scheduler of its CPU compiler.

    Each op is an opaque custom call; the module is compiled, with no passes, and never run. The
    list scheduler that XLA also tries on a GPU is not linked into the CPU jaxlib.
    """
    import jax.extend
    from jaxlib import xla_client

    names, client = graphs.given(graph), jax.extend.backend.get_backend("cpu")
    source, options = _stablehlo(graph, names), xla_client.CompileOptions()
    options.env_option_overrides = [
        ("xla_disable_all_hlo_passes", True),
        ("xla_cpu_scheduler_type", "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"),
    ]

    def decode(text: str) -> Order:  # a module is printed in the order of its schedule
        assert "is_scheduled=true" in text
        return [names[int(at)] for at in re.findall(r'custom-call\(.*op_name="op(\d+)"', text)]

    def run() -> Callable[[], Order]:
        compiled = client.compile_and_load(source, client.devices()[:1], options)
        return lambda: decode(compiled.hlo_modules()[0].to_string())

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
    from torch._inductor import memory
    from torch.utils._ordered_set import OrderedSet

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
    outputs = OrderedSet(owner[name] for name in graph.outputs)
    unmade = {name: buffers.pop(name) for name in graph.tensors if name not in producer}
    inputs = {name: b for name, b in unmade.items() if b.mpi_buffer.succ_nodes or name in outputs}
    memory.assign_memory_planning_info_for_scheduler_nodes(nodes, {}, buffers, inputs)
    return nodes, buffers, inputs, outputs


def _stablehlo(graph: Graph, names: Order) -> str:
    """One custom call per op. XLA breaks ties by name: here, the given order.

    An alias has 1 byte, since two empty results abort the process. StableHLO has no control
    edges, so each is an operand of 1 byte.
    """
    sizes, producer = graphs.sizes(graph), graphs.producers(graph)
    needed = {need for needs in linearize.reverse(graph).values() for need in needs}
    awaited = {need for op in graph.ops.values() for need in op.after}
    value = {name: f"%in{at}" for at, name in enumerate(sizes) if name not in producer}

    def values(tensors: Iterable[Hashable]) -> str:
        return ", ".join(value[name] for name in tensors)

    def types(tensors: Iterable[Hashable]) -> str:
        return ", ".join(f"tensor<{sizes.get(name) or 1}xi8>" for name in tensors)

    arguments = ", ".join(f"{text}: {types([name])}" for name, text in value.items())
    lines, kept = [], list(graph.outputs)
    for at, op in enumerate(graph.ops[name] for name in names):
        reads, writes = [*op.inputs, *((need,) for need in op.after)], list(op.outputs)
        if op.name in awaited or not writes:
            writes.append((op.name,))
        if op.workspace:
            writes.append((op.name, "workspace"))
            sizes[writes[-1]] = op.workspace
        if op.name not in needed:
            kept.append(writes[0])  # or it would be dead code
        value |= {name: f"%v{at}_{slot}" for slot, name in enumerate(writes)}
        lines.append(
            f"{values(writes)} = stablehlo.custom_call @{_XLA_TARGET}({values(reads)})"
            f" {{api_version = 4 : i32, backend_config = {{op = {at} : i64}}}}"
            f' : ({types(reads)}) -> ({types(writes)}) loc("op{at:07}")'
        )
    kept = list(dict.fromkeys(kept))
    lines.append(f"return {values(kept)} : {types(kept)}" if kept else "return")
    return "\n".join([f"func.func @main({arguments}) -> ({types(kept)}) {{", *lines, "}"])
