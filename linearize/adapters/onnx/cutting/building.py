"""Write a plan's cuts into a model, as loops of standard operators.

A body slices what enters the cut, runs the original nodes, and keeps its share of what leaves. The
loop stacks those shares, and a transpose, a reshape and a slice make the whole of them again.
"""

from collections import ChainMap
from collections.abc import Collection, Hashable, Iterator, Mapping
from copy import copy
from itertools import chain
from math import prod
from typing import NamedTuple

from linearize.adapters.onnx.cutting.arithmetic import Writer
from linearize.adapters.onnx.cutting.bounds import CutNode, PartBounds, Strand
from linearize.adapters.onnx.cutting.editing import keep, needed_in_order, sink_constants
from linearize.adapters.onnx.cutting.planning import Cuttable
from linearize.adapters.onnx.cutting.rules import macs
from linearize.adapters.onnx.model import Proto, all_nodes, weights
from linearize.adapters.onnx.reading import reads
from linearize.adapters.onnx.symbolic.lengths import Length, maximum, sample
from linearize.adapters.onnx.symbolic.nodes import Lengths, NodeView
from linearize.adapters.onnx.symbolic.numbers import BOOL, INT64
from linearize.errors import require
from linearize.fitting.split.loops import LoopCut, Loops

Nodes = dict[Hashable, Proto]  # a node of the model, or a part of it, is under its op's name

_OPSET_WITH_ALLOWZERO = 14


class BuiltLoop(NamedTuple):
    """A loop, `depth` levels within others. It cuts `value` along `dim`, among its nodes' others.

    It has `rounds` at the caller's sizes.
    """

    ops: list[Hashable]
    rounds: int
    depth: int
    value: str
    dim: int


class Built(NamedTuple):
    """`parts` tells how often each cut node runs, and `extra_macs` what all of them repeat.

    `joined` leads from each stage of a join to the value that comes of it.
    """

    proto: Proto
    loops: list[BuiltLoop]
    parts: dict[Hashable, int]
    extra_macs: float
    joined: dict[str, str]


def build(model: Cuttable, cuts: Loops, waste: float) -> Built:
    """Return the model with these cuts. `waste` is that of `PartBounds`."""
    return _LoopBuilder(model, waste).finish(cuts)


class _LoopBuilder:
    def __init__(self, model: Cuttable, waste: float) -> None:
        self._model, self._waste, self._onnx = model, waste, require("onnx", "onnx")
        self._lengths = ChainMap[str, Lengths]({}, model.facts.lengths)
        self._origins: dict[str, str] = {}  # of each part of a value
        self._loops: list[BuiltLoop] = []
        self._parts: dict[Hashable, int] = {}
        self._repeated: dict[Hashable, float] = {}  # by op, as a share of its work
        self._declared: list[Proto] = []
        self._joined: dict[str, str] = {}
        graph = model.proto.graph
        names = (name for node in all_nodes(model.proto) for name in (node.name, *node.output))
        self._top = Writer.avoiding(chain(names, weights(graph), (v.name for v in graph.input)))

    def finish(self, cuts: Loops) -> Built:
        proto = copy(self._model.proto)
        graph, results = proto.graph, {value.name for value in proto.graph.output}
        nodes = self._without_shapes_of_parts(cuts)
        needed = set(map(id, needed_in_order([*nodes.values(), *self._top.nodes], results)))
        nodes = {name: node for name, node in nodes.items() if id(node) in needed}
        measured = {name for node in self._top.nodes if id(node) in needed for name in node.input}
        written = self._cut(nodes, cuts, results | measured, 0)
        del graph.node[:]
        graph.node.extend(needed_in_order([*written, *self._top.nodes], results))
        declared = {value.name for value in chain(graph.value_info, graph.output)}
        graph.value_info.extend(value for value in self._declared if value.name not in declared)
        made = {name for node in graph.node for name in node.output}
        keep(graph.value_info, lambda value: value.name in made)
        sink_constants(graph, self._model.facts.shapes)
        views = {name: NodeView(nodes[name], self._model.facts) for name in self._repeated}
        extra = sum(macs(views[name]) * share for name, share in self._repeated.items())
        return Built(proto, self._loops, self._parts, extra, self._joined)

    def _without_shapes_of_parts(self, cuts: Loops) -> Nodes:
        """Compute the shape of what is made during a cut from lengths that are known before it."""
        nodes, facts = dict(self._model.nodes), self._model.facts
        groups, during = list(self._model.groups.values()), set[str]()
        step = {name: at for at, name in enumerate(self._model.groups)}
        for cut in (cut for cut in cuts if cut.labels):
            for group in groups[step[cut.labels[0][0]] : step[cut.labels[-1][0]] + 1]:
                during.update(name for op in group.names for name in nodes[op].output)
        for name, node in nodes.items():
            numbers = (
                facts.numbers.get(node.output[0]) if node.op_type in ("Shape", "Size") else None
            )
            if numbers is not None and node.input[0] in during:
                top = self._top
                same = top.vector(numbers.tolist()) if numbers.ndim else top.scalar(numbers.item())
                nodes[name] = self._onnx.helper.make_node(
                    "Identity", [same], node.output, node.name
                )
        return nodes

    def _cut(self, nodes: Nodes, cuts: Loops, results: Collection[str], depth: int) -> list[Proto]:
        """Return the nodes with each cut's replaced by its loop, in no particular order."""
        readers: dict[str, set[Hashable]] = {name: {None} for name in results}
        for op, node in nodes.items():
            for name in reads(node):
                readers.setdefault(name, set()).add(op)
        written = {op: [node] for op, node in nodes.items()}
        for cut in cuts:
            for members in self._connected(nodes, cut):
                made = [name for member in members.values() for name in member.proto.output if name]
                leaving = [name for name in made if readers.get(name, set()) - members.keys()]
                if not 0 < len(leaving) < len(made):
                    continue
                bounds = PartBounds(
                    list(members.values()), self._lengths, leaving, cut.parts, self._waste
                )
                if sample(bounds.rounds) > 1:
                    written |= {op: [] for op in members}
                    written[next(reversed(members))] = self._loop(
                        members, bounds, leaving, cut, depth
                    )
        return list(chain.from_iterable(written.values()))

    def _connected(self, nodes: Nodes, cut: LoopCut) -> Iterator[dict[Hashable, CutNode]]:
        """Yield the groups of a cut's nodes that hand each other parts. Each gets a loop."""
        labels = {op: label for op, label in self._model.labels(cut).items() if op in nodes}
        maker = {name: op for op in labels for name in nodes[op].output if name}
        group = {op: {op} for op in labels}
        for op in labels:
            for other in filter(None, map(maker.get, nodes[op].input)):
                if group[other] is not group[op]:
                    group[other] |= group[op]
                    group |= dict.fromkeys(group[op], group[other])
        for ops in {id(ops): ops for ops in group.values()}.values():
            rules = self._model.rules
            yield {op: CutNode(nodes[op], rules[op], labels[op]) for op in labels if op in ops}

    def _loop(
        self,
        members: Mapping[Hashable, CutNode],
        bounds: PartBounds,
        leaving: list[str],
        cut: LoopCut,
        depth: int,
    ) -> list[Proto]:
        body, outside, rounds = self._top.body(), self._top.body(), sample(bounds.rounds)
        largest = max(bounds.made.values(), key=lambda s: self._elements(s.value))
        self._loops.append(
            BuiltLoop(list(members), rounds, depth, self._origin(largest.value), largest.dim)
        )
        around, self._declared = self._declared, []
        slices = self._slices(body, bounds)
        names = {name: self._part_of(strand, bounds) for name, strand in bounds.made.items()}
        parts: Nodes = {}
        for at, (op, member) in enumerate(members.items()):
            parts[op] = part = copy(member.proto)
            part.input[:] = [
                slices.get((at, slot)) or names.get(name, name)
                for slot, name in enumerate(member.proto.input)
            ]
            part.output[:] = [names.get(name, name) for name in member.proto.output]
            self._restate_shape(part, member)
            self._parts[op] = times = self._parts.get(op, 1) * rounds
            first = next(filter(None, part.output))
            self._repeated[op] = (
                times * self._elements(first) / self._elements(self._origin(first)) - 1
            )
        inside = self._cut(parts, cut.inner, [names[name] for name in leaving], depth + 1)
        shares = [self._share(body, bounds, bounds.made[name], names[name]) for name in leaving]
        declare = self._onnx.helper.make_tensor_value_info
        going = declare(body.name("going"), BOOL, [])
        still_going = declare(body.op("Identity", going.name), BOOL, [])
        results = {value.name for value in (still_going, *shares)}
        nodes = needed_in_order([*body.nodes, *inside], results)
        made = {name for node in nodes for name in node.output} - results
        graph = self._onnx.helper.make_graph(
            nodes,
            body.name("part"),
            [declare(body.counter, INT64, []), going],
            [still_going, *shares],
            value_info={v.name: v for v in self._declared if v.name in made}.values(),
        )
        self._declared = around
        stacks = [outside.name("parts") for _ in leaving]
        inputs = [self._top.scalar(bounds.rounds), self._top.constant(True, bool)]
        loop = self._onnx.helper.make_node("Loop", inputs, stacks, outside.name("Loop"), body=graph)
        for name, stack in zip(leaving, stacks, strict=True):
            written = len(outside.nodes)
            self._join(outside, bounds, bounds.made[name], stack)
            self._joined |= {node.input[0]: self._origin(name) for node in outside.nodes[written:]}
        return [loop, *outside.nodes]

    def _slices(self, body: Writer, bounds: PartBounds) -> dict[tuple[int, int] | None, str]:
        """Slice what enters, and return the slice for each node's position and slot."""
        made: dict[Hashable, str] = {}
        slices = {}
        for strand in bounds.entering:
            start, length = bounds.start(strand, body.index), bounds.part_length(strand)
            if (key := (strand.value, strand.dim, start, length)) not in made:
                span = map(body.length, (start, start + length, strand.dim))
                made[key] = body.op(
                    "Slice", strand.value, *span, output=self._part_of(strand, bounds)
                )
            slices[strand.reader] = made[key]
        return slices

    def _part_of(self, strand: Strand, bounds: PartBounds) -> str:
        """Name a part of a value, and declare its shape: the runtime fuses by the shapes."""
        name = self._top.name(origin := self._origin(strand.value))
        self._origins[name] = origin
        self._lengths[name] = self._with_length(strand, bounds.part_length(strand))
        self._declared.append(self._declaration(name, origin, self._lengths[name]))
        return name

    def _restate_shape(self, part: Proto, member: CutNode) -> None:
        """A Reshape keeps its -1, since it takes a length of 0 to mean "as before"."""
        if (slot := member.rule.shape_slot) is None:
            return
        lengths = list(self._lengths[part.output[0]])
        if part.op_type == "Reshape":
            given = self._model.facts.numbers.get(member.proto.input[slot])
            for dim, stated in enumerate(() if given is None else given.flat):
                lengths[dim] = -1 if stated == -1 else lengths[dim]
        part.input[slot] = self._top.vector(lengths)

    def _share(self, body: Writer, bounds: PartBounds, strand: Strand, part: str) -> Proto:
        """Keep a part's share. Positions beyond the end wrap around, and the join drops them."""
        (offset, width), length = bounds.kept(strand, body.index), bounds.part_length(strand)
        if sample(width) * sample(bounds.rounds) == self._lengths[strand.value][strand.dim] and (
            width == length
        ):
            share = part
        else:
            first = self._top.shared("Range", *map(self._top.scalar, (0, width, 1)))
            positions = body.shared("Add", first, body.length(offset))
            wrapped = body.shared("Mod", positions, body.length(maximum(length, 1)))
            share = body.op("Gather", part, wrapped, axis=strand.dim)
        return self._declaration(share, strand.value, self._with_length(strand, width))

    def _join(self, writer: Writer, bounds: PartBounds, strand: Strand, stack: str) -> None:
        name, dim, _ = strand
        lengths, joined = self._lengths[name], bounds.rounds * bounds.kept(strand, 0)[1]
        if any(length != 1 for length in lengths[:dim]):
            order = [*range(1, dim + 1), 0, *range(dim + 1, len(lengths) + 1)]
            stack = writer.op("Transpose", stack, perm=order)
        shape, is_exact = writer.vector(self._with_length(strand, joined)), joined == lengths[dim]
        options = {"allowzero": 1} if self._model.facts.opset >= _OPSET_WITH_ALLOWZERO else {}
        stack = writer.op("Reshape", stack, shape, output=name if is_exact else "", **options)
        if not is_exact:
            writer.op("Slice", stack, *map(writer.length, (0, lengths[dim], dim)), output=name)
        # The runtime keeps a freed buffer for any later value that it knows to be as large.
        self._declared.append(self._declaration(name, name, lengths, anonymous=True))

    def _with_length(self, strand: Strand, length: Length) -> Lengths:
        lengths = self._lengths[strand.value]
        return (*lengths[: strand.dim], length, *lengths[strand.dim + 1 :])

    def _declaration(
        self, name: str, like: str, lengths: Lengths, anonymous: bool = False
    ) -> Proto:
        kind = self._model.facts.element_type(self._origin(like))
        shape = [
            n if isinstance(n, int) else None if anonymous else self._top.dimension(n)
            for n in lengths
        ]
        return self._onnx.helper.make_tensor_value_info(name, kind, shape)

    def _origin(self, name: str) -> str:
        return self._origins.get(name, name)

    def _elements(self, name: str) -> int:
        return prod(map(sample, self._lengths[name]))
