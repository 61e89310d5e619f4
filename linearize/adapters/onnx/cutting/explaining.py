"""Words for what was cut, and for what keeps a peak from being lower."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from linearize.adapters.onnx.cutting.building import Built, BuiltLoop
from linearize.adapters.onnx.cutting.editing import default_order
from linearize.adapters.onnx.cutting.planning import Cuttable
from linearize.adapters.onnx.reading import structure
from linearize.adapters.onnx.runtime import ProfiledRun
from linearize.graph.memory import live_tensors, memory_profile

_MOST_NAMED = 3  # tensors at the peak
_MOST_LISTED = 8  # kinds of loop


def describe_loops(model: Cuttable, built: Built) -> Iterator[str]:
    """Yield a line for each kind of loop. The layers of a network mostly get the same."""
    kinds = defaultdict[Hashable, list[BuiltLoop]](list)
    for loop in built.loops:
        types = tuple(model.nodes[op].op_type for op in loop.ops)
        kinds[types, loop.rounds, loop.depth, loop.dim].append(loop)
    for first, *others in list(kinds.values())[:_MOST_LISTED]:
        ops, rounds, depth, value, dim = first
        yield (
            f"{'within a part, ' * bool(depth)}the {len(ops):,} nodes from {ops[0]!r} "
            f"to {ops[-1]!r} run in {rounds:,} parts, along axis {dim} of {value!r}"
            + f"; so do {len(others):,} more such groups"
            * bool(others)
        )
    if rest := sum(map(len, list(kinds.values())[_MOST_LISTED:])):
        yield f"{rest:,} more groups of nodes run in parts; --json lists every node"


def describe_floor(model: Cuttable, built: Built, run: ProfiledRun | None) -> str:
    """Name the step at which the model with these cuts is fullest, and what it holds there."""
    facts, nodes = model.facts, built.proto.graph.node
    sizes = {name: facts.size(name) for name in facts.shapes}
    sizes |= {name: sizes[value] for name, value in built.joined.items()}
    graph = structure(built.proto, sizes, run, as_runtime=True)
    names, positions = list(graph.ops), default_order(nodes)
    order = [names[at] for at in positions]
    profile = memory_profile(graph, order)
    if not profile:
        return "It has no nodes to cut"
    op = graph.ops[order[profile.index(max(profile))]]
    if op.type == "Loop" and op.outputs[0] in built.joined:
        where = f"while the parts of {built.joined[op.outputs[0]]!r} are made"
    elif joined := next((built.joined[t] for t in op.inputs if t in built.joined), None):
        where = f"while the parts of {joined!r} are joined, which holds it twice"
    else:
        rule = "" if op.name in model.rules else ", which has no rule for cutting"
        where = f"at the {op.type} {op.name!r}{rule}"
    roles = dict.fromkeys((value.name for value in built.proto.graph.output), "the output ")
    held: dict[str, None] = {}
    for name, size in live_tensors(graph, order).items():
        value = built.joined.get(str(name), name)
        held[f"{roles.get(value, '')}{value!r} ({size:,} B)"] = None
    return f"It is reached {where}. Whole at that point: {', '.join(list(held)[:_MOST_NAMED])}"
