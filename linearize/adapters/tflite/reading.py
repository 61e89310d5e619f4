"""A TFLite model as a `Graph`."""

from collections.abc import Mapping

from linearize.adapters._optimized import some
from linearize.adapters.tflite.model import Model, Operator, Subgraph, aligned
from linearize.adapters.tflite.scratch import scratch_buffers
from linearize.graph import Graph
from linearize.graph.memory import peak_memory

# Their effects show in no tensor. Those of custom operators and of subgraphs are unknown.
_EFFECTS = (
    *("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "HASHTABLE", "RANDOM_", "MULTINOMIAL"),
    *("CALL", "IF", "WHILE", "DELEGATE", "STABLEHLO_WHILE", "STABLEHLO_CASE"),
    *("STABLEHLO_COMPOSITE", "STABLEHLO_CUSTOM_CALL"),
)


def main_graph(model: Model) -> Graph:
    """Return the main subgraph. What an op's own subgraphs need is its workspace."""
    graphs: dict[int, Graph] = {}
    peaks: dict[int, int] = {}
    for number in model.callees_first():
        graphs[number] = to_graph(model.subgraphs[number], peaks, alignment=1)
        peaks[number] = peak_memory(graphs[number])
    graph = graphs[0]
    if unfixed := unfixed_tensors(model):
        graph.notes.append(f"the sizes of {some(unfixed, 'tensor')} are those stored, and may vary")
    if len(graphs) > 1:
        graph.notes.append(
            f"this is the first of {len(graphs)} subgraphs, with those that it calls"
        )
    return graph


def unfixed_tensors(model: Model) -> list[str]:
    return [tensor.name for tensor in model.tensors if not tensor.fixed and not tensor.constant]


def op_names(subgraph: Subgraph) -> list[str]:
    return [f"{op.type}_{step}" for step, op in enumerate(subgraph.operators)]


def has_state(model: Model) -> bool:
    """Tell whether one invocation may affect the next."""
    ops = (op for subgraph in model.subgraphs for op in subgraph.operators)
    return any(map(_has_effects, ops)) or any(tensor.variable for tensor in model.tensors)


def to_graph(subgraph: Subgraph, peaks: Mapping[int, int], alignment: int) -> Graph:
    """Convert one subgraph, given the `peaks` of those that it calls.

    Ops that share a variable tensor keep their order, and so do all ops with other effects.
    """
    graph, tensors = Graph(), subgraph.tensors
    for tensor in tensors:
        size = aligned(tensor.size, alignment)
        graph.add_tensor(tensor.name, size, persistent=tensor.constant or tensor.variable)
    last_user: dict[int | None, str] = {}  # by variable tensor; None stands for all other state
    for name, op in zip(op_names(subgraph), subgraph.operators, strict=True):
        inputs = [n for n in op.inputs if n >= 0]
        states: list[int | None] = [n for n in (*inputs, *op.outputs) if tensors[n].variable]
        if _has_effects(op):
            states.append(None)
        callee = max((peaks[number] for number in op.calls), default=0)
        graph.add_op(
            name,
            [tensors[n].name for n in inputs],
            [tensors[n].name for n in op.outputs if not tensors[n].variable],
            after=dict.fromkeys(last_user[state] for state in states if state in last_user),
            workspace=sum(scratch_buffers(subgraph, op)) + callee,
            type=op.type,
            recomputable=not states,
        )
        last_user.update(dict.fromkeys(states, name))
    graph.add_output(*(tensors[n].name for n in subgraph.outputs))
    return graph


def _has_effects(op: Operator) -> bool:
    return op.custom or op.type.startswith(_EFFECTS)
