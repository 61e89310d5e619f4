"""What ONNX Runtime allocates in a session that follows the file's order.

It differs from our memory model in two ways: some kernels write over an input of which they are
the last reader, and `Shape` and `Size` run as early as they can. The first is stated as
`Op.overwrites`, from a table and from a profiled run, and later runs correct it.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping

from linearize.adapters.onnx.model import Proto
from linearize.adapters.onnx.reading import VIEWS, structure
from linearize.adapters.onnx.runtime import ProfiledRun
from linearize.graph import Graph, overwriting
from linearize.graph.memory import Order

Ops = list[Hashable]

# These kernels write over an input of the same size if they are its last reader: {type: input}.
_OVERWRITING = {
    **dict.fromkeys(["Cast", "Celu", "Clip", "Elu", "HardSigmoid", "LeakyRelu", "LogSoftmax"], 0),
    **dict.fromkeys(["Relu", "Selu", "Shrink", "Sigmoid", "Softmax", "Softplus", "Softsign"], 0),
    **dict.fromkeys(["Tanh", "ThresholdedRelu", "Trilu", "ScatterElements", "ScatterND"], 0),
    **dict.fromkeys(["Scatter", "Dropout", "TensorScatter"], 0),
    **dict.fromkeys(["Conv", "FusedConv"], 3),  # the fused sum
}
HOISTED = ("Shape", "Size")  # the runtime runs them as soon as it can


def runtime_graph(proto: Proto, sizes: Mapping[str, int], run: ProfiledRun) -> tuple[Graph, Ops]:
    """Return the model's graph as the runtime allocates it, and the order of this `run` of it."""
    graph, nodes = structure(proto, sizes, run, as_runtime=True), proto.graph.node
    slots = dict(_OVERWRITING)
    for step in run.steps:  # any other kernel that made a tensor and allocated nothing
        node = nodes[step.node]
        is_free = step.allocated == 0 and node.op_type not in VIEWS and node.input and node.output
        if is_free and sizes.get(node.input[0]) == sizes.get(node.output[0], 0) > 0:
            slots.setdefault(node.op_type, 0)
    ops, results = dict(graph.ops), {value.name for value in proto.graph.output}
    hoisted = defaultdict(list)  # by tensor: readers that the runtime runs before any other
    for op in (op for op in ops.values() if op.type in HOISTED):
        hoisted[op.inputs[0]].append(op.name)
    for op, node in zip(graph.ops.values(), nodes, strict=True):
        slot = slots.get(op.type, len(node.input))
        if slot < len(node.input) and (old := node.input[slot]) and node.output[0] not in results:
            after = () if op.type in HOISTED else tuple(hoisted[old])
            ops[op.name] = op._replace(overwrites=(old,), after=after)
    given = executed(graph, graph.frozen().op_names(graph.frozen().given))
    graph = graph.derived(ops.values(), graph.tensors.values(), graph.outputs)
    return corrected(graph, list(ops), given, run), given


def corrected(graph: Graph, listed: Ops, order: Ops, run: ProfiledRun) -> Graph:
    """Drop the overwrites that were expected in `order`, and that a run of `listed` did not make.

    The runtime declines where it cannot tell, before the run, that the sizes are equal.
    """
    ops, expected = dict(graph.ops), overwriting.in_order(graph, order)
    for step in run.steps:
        op = ops[listed[step.node]]
        if op.name in expected and (step.allocated or 0) >= graph.tensors[op.outputs[0]].size:
            ops[op.name] = op._replace(overwrites=())
    return graph.derived(ops.values(), graph.tensors.values(), graph.outputs)


def executed(graph: Graph, order: Order) -> Ops:
    """Return the order that the runtime makes of this one, by hoisting."""
    rank: dict[Hashable, tuple[int, int]] = {}
    ready_at: dict[Hashable, int] = {}
    for step, op in enumerate(map(graph.ops.__getitem__, order)):
        ready = max((ready_at.get(tensor, -1) for tensor in op.inputs), default=-1)
        rank[op.name] = (ready, step) if op.type in HOISTED else (step, -1)
        ready_at.update(dict.fromkeys(op.outputs, rank[op.name][0]))
    return sorted(rank, key=rank.__getitem__)
