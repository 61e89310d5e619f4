"""What the translations for the peers need to know about a graph."""

from collections.abc import Callable, Hashable
from graphlib import TopologicalSorter

import linearize
from linearize import Graph

Order = list[Hashable]
Run = Callable[[], Callable[[], Order]]  # does the peer's work; what it returns decodes the order


def given(graph: Graph) -> Order:
    return linearize.get_execution_order(graph, method="given")


def producers(graph: Graph) -> dict[Hashable, Hashable]:
    return {tensor: op.name for op in graph.ops.values() for tensor in op.outputs}


def roots(graph: Graph) -> dict[Hashable, Hashable]:
    """Map each tensor to the one that owns its storage."""
    owner: dict[Hashable, Hashable] = {}
    for tensor in graph.tensors:
        path = [tensor]
        while path[-1] not in owner and (base := graph.tensors[path[-1]].alias_of) is not None:
            path.append(base)
        owner.update(dict.fromkeys(path, owner.get(path[-1], path[-1])))
    return owner


def sizes(graph: Graph) -> dict[Hashable, int]:
    """The bytes that each tensor adds to a step: none for an alias or a persistent one."""
    return {
        tensor.name: 0 if tensor.alias_of is not None or tensor.persistent else tensor.size
        for tensor in graph.tensors.values()
    }


def without_views(graph: Graph) -> Graph:
    """Drop the ops that only relabel one tensor, and hand their edges to their readers."""
    owner, producer = roots(graph), producers(graph)
    base: dict[Hashable, Hashable] = {}
    waits: dict[Hashable, Order] = {}  # by dropped op
    kept = []
    for op in (graph.ops[name] for name in given(graph)):
        inputs = [base.get(tensor, tensor) for tensor in op.inputs]
        after = [need for t in op.inputs if t in base for need in waits[producer[t]]]
        for need in op.after:
            after += waits.get(need, [need])
            if need in waits and (source := base[graph.ops[need].outputs[0]]) in producer:
                after.append(producer[source])
        after = list(dict.fromkeys(after))
        plain = len(inputs) == 1 and op.outputs and op.recomputable and not op.workspace
        if plain and all(owner[tensor] == owner[inputs[0]] for tensor in op.outputs):
            base |= dict.fromkeys(op.outputs, inputs[0])
            waits[op.name] = after
        else:
            kept.append(op._replace(inputs=tuple(inputs), after=tuple(after)))
    return Graph(graph.name, kept, graph.tensors.values(), graph.outputs)


def with_views(graph: Graph, order: Order) -> Order:
    """Put back the ops that `order` lacks, each as soon as it can run."""
    listed, sorter = set(order), TopologicalSorter(linearize.reverse(graph))
    sorter.prepare()
    full: Order = []
    for step in ([], *([name] for name in order)):
        while True:
            full += step
            sorter.done(*step)
            if not (step := sorted((op for op in sorter.get_ready() if op not in listed), key=str)):
                break
    return full
