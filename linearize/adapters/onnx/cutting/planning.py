"""An ONNX model as the core's splitter needs it: a graph with shapes, rules and costs.

Its ops are in the order of a default session. Constants and the nodes that only compute shapes are
left out, so the shape of a tensor is no reason to hold that tensor whole.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from linearize.adapters._axes import rule
from linearize.adapters.onnx.cutting.editing import default_order
from linearize.adapters.onnx.cutting.grouping import Group, groups_of
from linearize.adapters.onnx.cutting.rules import POSITIONWISE, NodeRule, macs, rule_of
from linearize.adapters.onnx.model import Proto
from linearize.adapters.onnx.reading import VIEWS, op_names, reads
from linearize.adapters.onnx.symbolic.inference import Observer, infer
from linearize.adapters.onnx.symbolic.lengths import sources_of
from linearize.adapters.onnx.symbolic.nodes import Axis, Facts, NodeView
from linearize.fitting.split import Lowering, Padding, Role, Step
from linearize.fitting.split.loops import LoopCut
from linearize.graph import Graph

# The runtime folds these into a Conv or a Gemm. After other nodes, a group needs a second buffer.
_FOLDED = {"BatchNormalization", "Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "Tanh"}
_MOST_PARTS = 128  # of one loop, at the caller's sizes
# The runtime cannot pack weights that a loop slices. This is the share of time that it then loses.
_UNPACKED = {"Conv": 1.0, "MatMul": 0.1, "Gemm": 0.1}


class Cuttable(NamedTuple):
    """A model, with its `nodes` and their `rules` by name.

    Each op of `graph` stands for one of the `groups`, and has the name of that group's first node.
    """

    proto: Proto
    facts: Facts
    nodes: dict[Hashable, Proto]
    rules: dict[Hashable, NodeRule]
    groups: dict[Hashable, Group]
    graph: Graph

    def labels(self, cut: LoopCut) -> dict[Hashable, str]:
        """Return the label along which each node of a cut's ops is cut."""
        found: dict[Hashable, str] = {}
        for op, label in cut.labels:
            names, _, rule = self.groups[op]
            assert rule
            found |= {name: self.rules[name].output[rule.output.index(label)] for name in names}
        return found


def cuttable(proto: Proto, shapes: Mapping[str, list[int]], observe: Observer) -> Cuttable:
    body = proto.graph
    names = op_names(body)
    nodes: dict[Hashable, Proto] = dict(zip(names, body.node, strict=True))
    order = [names[at] for at in default_order(body.node)]
    facts = infer(proto, map(nodes.__getitem__, order), shapes, observe)
    views: dict[Hashable, NodeView] = {}
    measured: dict[str, set[str]] = {}  # by number: the values off which its lengths are read
    for name in order:
        node = NodeView(nodes[name], facts)
        if not all(v in facts.numbers or v in facts.constants for v in node.proto.output if v):
            views[name] = node
            continue
        sources = {source for value in node.proto.input for source in measured.get(value, ())}
        if node.type in ("Shape", "Size"):
            axes = sources_of(*facts.lengths.get(node.proto.input[0], ()))
            sources = {axis.value for axis in axes if isinstance(axis, Axis)}
        measured |= dict.fromkeys(node.proto.output, sources)
    rules = {name: found for name, node in views.items() if (found := rule_of(node))}
    results = {value.name for value in body.output}
    groups = {group.names[0]: group for group in groups_of(views, rules, results)}
    graph, maker = Graph(body.name), dict[str, Hashable]()
    for first, group in groups.items():
        members = [views[member] for member in group.names]
        needed = (v for node in members for n in reads(node.proto) for v in measured.get(n, ()))
        after = sorted({maker[value] for value in needed if value in maker}, key=str)
        maker |= dict.fromkeys(_add_op(graph, group, members, after, results), first)
    graph.add_output(*(value.name for value in body.output if value.name in maker))
    return Cuttable(proto, facts, nodes, rules, groups, graph)


def _add_op(
    graph: Graph, group: Group, nodes: list[NodeView], after: list[Hashable], results: set[str]
) -> list[str]:
    """Add a group's op with its tensors, and return its outputs."""
    facts, (names, inputs, found) = nodes[0].facts, group
    outputs = list(filter(None, nodes[-1].proto.output))
    is_view = nodes[0].type in VIEWS and len(nodes) == 1 and results.isdisjoint(outputs)
    for name in dict.fromkeys([*inputs, *outputs]):
        base = inputs[0] if is_view and name in outputs else None
        if name not in graph.tensors:
            size, shape = 0 if base else facts.size(name), facts.shapes.get(name)
            graph.add_tensor(name, size, alias_of=base, persistent=name in inputs, shape=shape)
    is_fused = nodes[0].type in ("Conv", "Gemm") and {n.type for n in nodes[1:]} <= _FOLDED
    is_fused |= nodes[0].type in POSITIONWISE or len(nodes) == 1
    graph.add_op(
        *(names[0], inputs, outputs),
        after=after,
        workspace=0 if is_fused else facts.size(outputs[0]),
        cost=sum(map(macs, nodes)),
        type=nodes[0].type,
        axes=rule(found.inputs, [found.output] * len(outputs)) if found else "",
        windows=found.windows if found else (),
    )
    return outputs


@dataclass(frozen=True, kw_only=True)
class LoopLowering(Lowering):
    """A loop of ONNX Runtime: every slice is a copy, and the nodes keep their padding."""

    constants: frozenset[str]
    writes_in_place: bool = False
    most_parts: int = _MOST_PARTS

    def padding(self, step: Step) -> Padding:
        return Padding.CARRIED

    def workspace(self, whole: Step, part: Step, share: float) -> int:
        """The core takes a slice of a weight or of an input to be free."""
        return sum(value.size for value in part.inputs if value.persistent and value.start)

    def cost(self, step: Step) -> float:
        weights = step.inputs[1:2] if step.role is Role.PART else ()
        if any(value.start and value.origin in self.constants for value in weights):
            return step.cost * (1 + _UNPACKED.get(step.op.type, 0))
        return super().cost(step)
