"""What ONNX Runtime allocates in a session that follows the file's order."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

from linearize.adapters.onnx.model import Proto
from linearize.adapters.onnx.reading import VIEWS, structure, views_of, workspaces_of
from linearize.adapters.onnx.runtime import Run, Step
from linearize.graph import Graph
from linearize.graph.memory import peak_memory
from linearize.search import schedule

# These kernels write over an input of the same size if they are its last reader: {type: input}.
_OVERWRITING = {
    **dict.fromkeys(["Cast", "Celu", "Clip", "Elu", "HardSigmoid", "LeakyRelu", "LogSoftmax"], 0),
    **dict.fromkeys(["Relu", "Selu", "Shrink", "Sigmoid", "Softmax", "Softplus", "Softsign"], 0),
    **dict.fromkeys(["Tanh", "ThresholdedRelu", "Trilu", "ScatterElements", "ScatterND"], 0),
    **dict.fromkeys(["Scatter", "Dropout", "TensorScatter"], 0),
    **dict.fromkeys(["Conv", "FusedConv"], 3),  # the fused sum
}
HOISTED = ("Shape", "Size")  # the runtime runs them as soon as it can


def _seen_overwriting(proto: Proto, sizes: Mapping[str, int], run: Run) -> dict[str, int]:
    """Find further such kernels: they made a tensor and allocated nothing."""
    found = {}
    for step in run.steps:
        node = proto.graph.node[step.node]
        if step.allocated == 0 and node.op_type not in VIEWS and node.input and node.output:
            size = sizes.get(node.output[0])
            if size and size == sizes.get(node.input[0]):
                found[node.op_type] = 0
    return found


class Allocation:
    """Predicts the peak of any order of a model's nodes, from a run of one order."""

    def __init__(self, proto: Proto, sizes: Mapping[str, int], run: Run) -> None:
        self._proto, self._sizes, self._workspaces = proto, sizes, workspaces_of(run)
        self._views = views_of(proto.graph)
        self._graph = self._with({})
        self.ops = list(self._graph.ops)

        # A storage's readers, its views' included, and the ops that could take it over.
        arrays = self._graph.frozen()
        storage = dict(zip(self._graph.tensors, arrays.tensor_storage.tolist(), strict=True))
        results = {value.name for value in proto.graph.output}
        overwriting = _seen_overwriting(proto, sizes, run) | _OVERWRITING
        self._offers: dict[Hashable, tuple[str, str, list[Hashable]]] = {}
        for op, node in zip(self.ops, proto.graph.node, strict=True):
            if overwriting.get(node.op_type, len(node.input)) < len(node.input):
                new, old = node.output[0], node.input[overwriting[node.op_type]]
                free = old and storage[old] >= 0 and not arrays.kept[storage[old]]
                if free and new not in results and sizes[new] == sizes[old]:
                    users = arrays.op_names(arrays.users.row(storage[old]))
                    self._offers[op] = (new, old, [user for user in users if user != op])

        self.given = arrays.op_names(arrays.given)
        self.learn(self.given, [(self.ops[step.node], step) for step in run.steps])

    def learn(self, order: Sequence[Hashable], steps: Iterable[tuple[Hashable, Step]]) -> bool:
        """Forget the overwrites that a run of `order` did not make, and tell if there were any.

        The runtime declines where it cannot tell, before the run, that the sizes are equal.
        """
        expected, offers = self._overwrites(self.executed(order)), len(self._offers)
        for op, step in steps:
            new = self._offers[op][0] if op in self._offers else ""
            if new in expected and (step.allocated or 0) >= self._sizes[new]:
                del self._offers[op]
        return len(self._offers) < offers

    def best_order(self, time_limit: float | None, seed: int) -> tuple[list[Hashable], int]:
        """Return the best order found and a bound for every order.

        Whether an op overwrites its input depends on the order. A graph in which it always does
        gives the bound. One in which it does so only as the sole reader may give a better order.
        """
        types = {op.name: op.type for op in self._graph.ops.values()}
        made_by = {t: op.name for op in self._graph.ops.values() for t in op.outputs}
        passive = {made_by[view] for view in self._views} | {
            o for o in types if types[o] in HOISTED
        }
        always = {new: old for new, old, _ in self._offers.values()}
        surely = {
            new: old
            for new, old, others in self._offers.values()
            if sum(other not in passive for other in others) <= 1  # the producer
        }
        half = time_limit and time_limit / 2
        hopeful = schedule(self._with(always), time_limit=half, seed=seed)
        orders = [self.given, hopeful.order]
        if always != surely and self.peak(self.executed(hopeful.order)) > hopeful.peak:
            orders.append(schedule(self._with(surely), time_limit=half, seed=seed).order)
        return min(map(self.executed, orders), key=self.peak), hopeful.lower_bound

    def peak(self, order: Sequence[Hashable]) -> int:
        return peak_memory(self._with(self._overwrites(order)), order)

    def executed(self, order: Sequence[Hashable]) -> list[Hashable]:
        """Return the order that the runtime makes of this one."""
        ops = self._graph.ops
        rank: dict[Hashable, tuple[int, int]] = {}
        ready_at: dict[Hashable, int] = {}
        for step, name in enumerate(order):
            op = ops[name]
            if op.type in HOISTED:
                rank[name] = (max((ready_at.get(t, -1) for t in op.inputs), default=-1), step)
            else:
                rank[name] = (step, -1)
            ready_at.update(dict.fromkeys(op.outputs, rank[name][0]))
        return sorted(order, key=rank.__getitem__)

    def _overwrites(self, order: Sequence[Hashable]) -> dict[str, str]:
        step = {op: at for at, op in enumerate(order)}
        return {
            new: old
            for op, (new, old, others) in self._offers.items()
            if all(step[other] < step[op] for other in others)
        }

    def _with(self, overwrites: Mapping[str, str]) -> Graph:
        aliases = {**self._views, **overwrites}
        return structure(self._proto, self._sizes, aliases, self._workspaces, as_runtime=True)
