"""XLA's memory scheduler, run on a module of opaque calls."""

import re
from collections.abc import Callable, Hashable, Iterable

import linearize
from linearize import Graph
from linearize.peers import _compat, graphs
from linearize.peers.graphs import Order, Run

_XLA_TARGET = "lapack_sgetrf_ffi"  # any target that JAX registers does


def xla(graph: Graph) -> Run:
    """XLA's `DFSMemoryScheduler`, the memory scheduler of its CPU compiler.

    Each op is an opaque custom call; the module is compiled, with no passes, and never run. The
    list scheduler that XLA also tries on a GPU is not linked into the CPU jaxlib.
    """
    names, (client, options) = graphs.given(graph), _compat.xla_compiler()
    source = _stablehlo(graph, names)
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
