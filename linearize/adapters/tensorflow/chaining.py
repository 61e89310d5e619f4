"""Control edges that force an order on TensorFlow, and change nothing that a fetch does.

A session runs the ancestors of what is fetched, so a careless edge makes it run a write or ask for
another placeholder. Each placeholder and effect gets a bit, a dataflow pass finds the bits that
each op needs, and an edge is added only where it brings no new bit to any fetch.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from linearize.adapters.tensorflow._compat import add_control_inputs, refresh
from linearize.adapters.tensorflow.dataflow import (
    FEEDS,
    ROUTING,
    Dataflow,
    Operation,
    calls_function,
    has_effect,
    is_read,
    is_variable_op,
    is_write,
    kind,
    takes_state,
    tf,
)
from linearize.adapters.tensorflow.reading import ConcreteFunction, GraphDef, graph_of
from linearize.errors import LinearizeError
from linearize.fitting.control.editing import Edges, add_control_edges, force_order
from linearize.graph import Graph

_READS_A_VARIABLE = 1


def safe_edges(
    flow: Dataflow, order: Sequence[Operation], targets: Iterable[Operation]
) -> list[tuple[Operation, Operation]]:
    """Make each op wait for the latest one before it that it safely can, unless it already does.

    A session runs only what a fetch needs, and an edge adds to that. So no fetch of a target, or
    of an op that nothing reads, comes to need another placeholder, effect or variable, and no op
    at all comes to need a write to a variable. A function always runs whole.
    """
    if flow.graph.building_function:
        needs, writes, allowed = dict.fromkeys(flow.ops, 0), 0, dict.fromkeys(flow.ops, 0)
        roots = [*(t.op for t in flow.graph.outputs), *targets, *filter(has_effect, flow.ops)]
        free = flow.needed_by(roots)  # the rest never runs
    else:
        needs, writes, allowed = _needs(flow, targets)
        free = set(flow.ops) - flow.needed_by(flow.initializers())

    edges = []
    latest: dict[int, Operation] = {}  # by what the op needs, the most recent last
    for op in order:
        preds = flow.preds(op)
        for pred in preds:  # the edges so far have added to them
            needs[op] |= needs[pred]
        if op not in free or op in flow.conditional or not _takes_edges(op):
            continue
        permitted = needs[op] | allowed[op] & ~writes
        before = next((latest[need] for need in reversed(latest) if not need & ~permitted), None)
        if before is not None and before not in preds:
            edges.append((before, op))
            needs[op] |= needs[before]
        latest.pop(needs[op], None)
        latest[needs[op]] = op
    return edges


def _takes_edges(op: Operation) -> bool:
    """A fed placeholder waits for nothing, and a delayed read could see a later value."""
    return not (op.type in FEEDS or kind(op) in ROUTING or is_variable_op(op) or is_read(op))


def _needs(
    flow: Dataflow, targets: Iterable[Operation]
) -> tuple[dict[Operation, int], int, dict[Operation, int]]:
    """Give each placeholder and effect a bit, and return three masks.

    They are what each op needs, which bits are writes, and what every fetch that runs an op needs.
    """
    needs: dict[Operation, int] = {}
    writes, bit = 0, _READS_A_VARIABLE
    for op in flow.sorted:
        needs[op] = _READS_A_VARIABLE if is_read(op) else 0
        if op.type in FEEDS or has_effect(op):
            bit <<= 1
            needs[op] |= bit
            if is_write(op) or (takes_state(op) and calls_function(op)):
                writes |= bit
        for pred in flow.preds(op):
            needs[op] |= needs[pred]
    allowed = dict.fromkeys(flow.ops, -1)
    allowed.update((op, needs[op]) for op in (*flow.ends(), *targets))
    for op in reversed(flow.sorted):
        for pred in flow.preds(op):
            allowed[pred] &= allowed[op]
    return needs, writes, allowed


def chain(source: Any, flow: Dataflow, graph: Graph, order: list[Hashable]) -> int:
    """Add the safe edges for an order of `graph`, which is `flow` or a part of it, to `source`."""
    find, by_name = flow.graph.as_graph_element, isinstance(source, GraphDef)
    edges = safe_edges(flow, list(map(find, order)), [find(name).op for name in graph.outputs])
    add_control_edges(source, [(a.name, b.name) for a, b in edges] if by_name else edges)
    return len(edges)


@force_order.register(tf.Graph)
@force_order.register(GraphDef)
@force_order.register(ConcreteFunction)
def _force_order(source: Any, graph: Graph, order: list[Hashable]) -> int:
    return chain(source, Dataflow(graph_of(source)), graph, order)


@add_control_edges.register(tf.Graph)
def _add_to_graph(graph: Any, edges: Edges) -> None:
    if graph.finalized:
        raise LinearizeError("the tf.Graph is finalized; linearize it before finalize()")
    if graph.building_function and graph is not tf.compat.v1.get_default_graph():
        raise LinearizeError(
            "a traced function no longer reads its graph; pass the function itself"
        )
    add_control_inputs(edges)


@add_control_edges.register(GraphDef)
def _add_to_graph_def(graph_def: Any, edges: Edges) -> None:
    nodes = {node.name: node for node in graph_def.node}
    for before, after in edges:
        nodes[after].input.append(f"^{before}")


@add_control_edges.register(ConcreteFunction)
def _add_to_function(function: Any, edges: Edges) -> None:
    if edges:
        add_control_inputs(edges)
        refresh(function)
