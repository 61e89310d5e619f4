"""What a TensorFlow graph's ops depend on, and which of them touch state or run conditionally.

Version 1 control flow is spelled out in `Switch`, `Merge`, `Enter` and `Exit` ops. One forward pass
gives each op its loop frame and the branch conditions under which it runs. An op with either may
run many times or never, so no other op can safely wait for it.
"""

from collections import defaultdict
from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from typing import Any

from linearize.errors import GraphError, require

tf = require("tensorflow", "tensorflow")

Operation = Any

FEEDS = {"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"}
VARIABLES = {"Variable", "VariableV2", "VarHandleOp"}
ROUTING = {"Switch", "Merge", "Enter", "Exit", "NextIteration", "LoopCond", "ControlTrigger"}
RANDOM = {
    *("RandomUniform", "RandomUniformInt", "RandomStandardNormal", "RandomGamma", "RandomShuffle"),
    *("RandomPoisson", "RandomPoissonV2", "TruncatedNormal", "ParameterizedTruncatedNormal"),
    "Multinomial",
}
_READS = {"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape"}


def kind(op: Operation) -> str:
    """Return an op's type, with RefSwitch and the like named as their plain forms."""
    plain = op.type.removeprefix("Ref")
    return plain if plain in ROUTING or plain == "Identity" else op.type


def is_variable_op(op: Operation) -> bool:
    """Tell the ops that hold, read, assign or update a variable."""
    words = ("Variable", "VarHandleOp", "VarIsInitialized", "Assign", "Apply")
    return any(word in op.type for word in words) or is_write(op)


def is_write(op: Operation) -> bool:
    words = ("Assign", "Apply", "Scatter", "CountUpTo")
    return any(word in op.type for word in words) and takes_state(op)


def is_read(op: Operation) -> bool:
    return op.type in _READS or (any(map(is_ref, op.inputs)) and not is_write(op))


def has_effect(op: Operation) -> bool:
    """Tell whether running the op once more would change something, a random stream aside."""
    harmless = op.type in VARIABLES or op.type in _READS or op.type in RANDOM
    return is_write(op) or (op.op_def.is_stateful and not harmless)


def calls_function(op: Operation) -> bool:
    return any(attr.type in ("func", "list(func)") for attr in op.op_def.attr)


def is_ref(tensor: Any) -> bool:
    return tensor.dtype != tensor.dtype.base_dtype


def takes_state(op: Operation) -> bool:
    return any(tensor.dtype == tf.resource or is_ref(tensor) for tensor in op.inputs)


class Dataflow:
    """A graph as a DAG: a v1 loop has no back edges, and its exits wait for its whole body."""

    def __init__(self, graph: Any) -> None:
        self.graph = graph
        self.ops: list[Operation] = graph.get_operations()
        self.inputs = {
            op: [t for t in op.inputs if kind(op) != "Merge" or kind(t.op) != "NextIteration"]
            for op in self.ops
        }
        self.controls = {op: list(op.control_inputs) for op in self.ops}
        self.conditional = self._follow_control_flow()
        self.sorted = self._sort()

    def is_ordered(self, op: Operation) -> bool:
        """Tell whether `tf.function` will keep this op in program order, once tracing ends."""
        is_tracing = self.graph.building_function and self.graph is tf.compat.v1.get_default_graph()
        is_stateful = op.op_def.is_stateful and op.type not in RANDOM
        return is_tracing and is_stateful and op not in self.conditional

    def preds(self, op: Operation) -> list[Operation]:
        return [*(tensor.op for tensor in self.inputs[op]), *self.controls[op]]

    def needed_by(self, ops: Iterable[Operation]) -> set[Operation]:
        """Return these ops and their ancestors."""
        found = set(ops)
        for op in reversed(self.sorted):
            if op in found:
                found.update(self.preds(op))
        return found

    def following(self, ops: Iterable[Operation]) -> set[Operation]:
        """Return these ops and their descendants."""
        found = set(ops)
        for op in self.sorted:
            if not found.isdisjoint(self.preds(op)):
                found.add(op)
        return found

    def ends(self) -> list[Operation]:
        """Return the ops whose outputs, if they have any, nothing reads."""
        read = {tensor.op for op in self.ops for tensor in op.inputs}
        return [op for op in self.ops if op not in read and op not in self.conditional]

    def initializers(self) -> list[Operation]:
        """A variable's initializer is built with it, and so is its first assignment."""
        first: dict[Operation, Operation] = {}
        for op in self.ops:
            if op.type in ("Assign", "AssignVariableOp") and op.inputs[0].op.type in VARIABLES:
                first.setdefault(op.inputs[0].op, op)
        return list(first.values())

    def _sort(self) -> list[Operation]:
        try:
            return list(TopologicalSorter({op: self.preds(op) for op in self.ops}).static_order())
        except CycleError as error:
            ring = " -> ".join(repr(op.name) for op in error.args[1][:12])
            raise GraphError(f"the ops form a cycle outside any loop: {ring}") from None

    def _follow_control_flow(self) -> set[Operation]:
        """Return the ops in v1 loops and branches, which may run many times or never."""
        frames: dict[Operation, tuple[bytes, ...]] = {}
        guards: dict[Operation, frozenset[tuple[str, int]]] = {}  # it runs if all of these hold
        members = defaultdict(list)
        for op in self._sort():
            frame = max((frames[pred] for pred in self.preds(op)), key=len, default=())
            ways = [guards[t.op] | _branch(t) for t in self.inputs[op]]
            guard = frozenset().union(*ways)
            if kind(op) == "Merge" and len(ways) == 2:
                both = [(p, side) for p, side in ways[0] - ways[1] if (p, 1 - side) in ways[1]]
                if len(both) == 1:  # one input or the other always arrives
                    guard -= {(both[0][0], 0), (both[0][0], 1)}
            guards[op] = guard.union(*(guards[pred] for pred in self.controls[op]))
            members[frame, kind(op)].append(op)
            if kind(op) == "Enter":
                frame = (*frame, op.get_attr("frame_name"))
            frames[op] = frame[:-1] if kind(op) == "Exit" else frame
        for (frame, role), ops in list(members.items()):
            if role == "Exit":
                for op in ops:
                    self.controls[op] += members[frame, "NextIteration"]
        return {op for op in self.ops if frames[op] or guards[op]}


def _branch(tensor: Any) -> frozenset[tuple[str, int]]:
    """Return the condition under which a switch passes its data to this output."""
    if kind(tensor.op) not in ("Switch", "_SwitchN"):
        return frozenset()
    condition = tensor.op.inputs[1]
    while kind(condition.op) == "Identity":
        condition = condition.op.inputs[0]
    if condition.op.type == "LoopCond":  # the loop's frame accounts for it
        return frozenset()
    name = condition.name if kind(tensor.op) == "Switch" else tensor.name  # never half of a pair
    return frozenset({(name, tensor.value_index)})
