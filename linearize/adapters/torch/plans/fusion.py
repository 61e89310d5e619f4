"""Have Inductor compile each stretch of an ordered program that waits for memory, not arithmetic.

The order, the parts and the recomputation stay ours. A fused kernel holds all its inputs until it
ends, so a stretch is fused only if the memory allows that, and is otherwise halved.
"""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx

from linearize.adapters.torch import ops
from linearize.adapters.torch._compat import OpOverload
from linearize.adapters.torch.lengths import Symbolic, SymbolSizes
from linearize.adapters.torch.memory.probe import Measurement, Probe
from linearize.adapters.torch.program import NodeInfo, Program, calls, graph_of, is_view
from linearize.adapters.torch.rewrite.rules import name_of
from linearize.adapters.torch.specs import TensorSpec
from linearize.graph.memory import memory_profile

# Besides the ops that PyTorch tags as pointwise.
_FUSIBLE = {
    *("_to_copy", "clone", "copy", "cat", "sum", "mean", "gelu_backward"),
    *("native_dropout_backward", "native_layer_norm", "native_layer_norm_backward"),
    *("_softmax", "_softmax_backward_data", "_log_softmax", "_log_softmax_backward_data"),
}
# On the CPU, calling a compiled function takes as long as this much work, in `ops.cost`'s unit.
_LEAST_CPU_COST = 2e6


def fused(program: Program, sizes: SymbolSizes, limit: int) -> Program:
    """Return the program, which is listed in its order, with a peak of at most `limit`."""
    return _Fuser(program, sizes, limit).program()


class FusedKernel:
    """A stretch of ops as one call. Stretches with the same code and layouts share one."""

    __name__ = "fused"
    tags = ()

    def __init__(self, graph: fx.Graph, arguments: Sequence[Any], is_dynamic: bool) -> None:
        module = fx.GraphModule({}, graph)
        self.function = torch.compile(module.forward, fullgraph=True, dynamic=is_dynamic)
        device = next(spec.device for spec in arguments if isinstance(spec, TensorSpec))
        self.measurement: Measurement = Probe(self, arguments, {}, device).measure(warm=True)

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


class _Fuser:
    def __init__(self, program: Program, sizes: SymbolSizes, limit: int) -> None:
        self._old, self._sizes, self._limit = program, sizes, limit
        self._memory = dict(zip(calls(program), memory_profile(graph_of(program)), strict=True))
        self._graph, self._new = fx.Graph(), Program()
        self._copies: dict[fx.Node, fx.Node] = {}
        self._kernels: dict[Any, FusedKernel] = {}

    def program(self) -> Program:
        for stretch in self._stretches():
            self._add(stretch)
        return self._new

    def _stretches(self) -> Iterator[list[fx.Node]]:
        """Divide the program. A compiled function that writes a storage may be given it once."""
        stretch, entries, written = list[fx.Node](), dict[Any, set[fx.Node]](), set[Any]()
        for node, info in self._old.items():
            if not is_view(self._old, node):
                written.update(info.writes)
                self._note_entries(node, entries)
                if not self._is_fusible(node) or any(len(entries[s]) > 1 for s in written):
                    yield stretch
                    stretch, entries, written = [], {}, {*info.writes}
                    self._note_entries(node, entries)
                if not self._is_fusible(node) or any(len(entries[s]) > 1 for s in written):
                    yield [node]
                    entries, written = {}, set()
                    continue
            stretch.append(node)

    def _note_entries(self, node: fx.Node, entries: dict[Any, set[fx.Node]]) -> None:
        for storage in self._old[node].writes:
            entries.setdefault(storage, set())
        for argument in node.all_input_nodes:
            for storage in self._old[argument].results:
                entries.setdefault(storage, set()).add(argument)

    def _is_fusible(self, node: fx.Node) -> bool:
        info, op = self._old[node], node.target
        if not isinstance(op, OpOverload) or info.effect or not node.all_input_nodes:
            return False
        # The probe's zeros are no valid divisor for integers, and their tensors are small anyway.
        types = (spec.dtype for spec in info.specs.values())
        is_float = all(dtype.is_floating_point or dtype is torch.bool for dtype in types)
        return is_float and (torch.Tag.pointwise in op.tags or name_of(op) in _FUSIBLE)

    def _add(self, stretch: list[fx.Node]) -> None:
        working = [node for node in stretch if not is_view(self._old, node)]
        if not self._is_worthwhile(working):
            self._copy(stretch)
        elif not self._fuse(stretch, working):
            middle = stretch.index(working[len(working) // 2])
            self._add(stretch[:middle])
            self._add(stretch[middle:])

    def _is_worthwhile(self, working: list[fx.Node]) -> bool:
        if len(working) < 2:
            return False
        devices = {
            spec.device.type for spec in self._old[working[0].all_input_nodes[0]].specs.values()
        }
        return devices != {"cpu"} or sum(self._old[n].cost for n in working) >= _LEAST_CPU_COST

    def _fuse(self, stretch: list[fx.Node], working: list[fx.Node]) -> bool:
        """Add the stretch as one call, between the views that it reads and those of its results."""
        old = self._old
        made = {storage for node in working for storage in old[node].results}
        inside = [n for n in stretch if n in working or made & {*old[n].results}]
        kept = self._needed_later(inside)
        roots = [n for n in kept if n in working or n.args[0] not in kept]
        first = old[working[0]]
        before = self._memory[working[0]] - first.workspace - sum(s.size for s in first.results)
        results = tuple(old[node].results[0] for node in roots)
        room = self._limit - before - (size := sum(storage.size for storage in results))
        if room < 0:
            return False
        kernel, arguments = self._kernel_for(inside, roots)
        specs, (real, peak) = [old[node].specs[()] for node in roots], kernel.measurement
        is_alike = len(real) == len(specs) and all(map(TensorSpec.is_like, real, specs))
        if not is_alike or peak - size > room:
            return False
        self._copy([node for node in stretch if node not in inside])
        call = self._graph.call_function(kernel, fx.map_arg(arguments, self._copies.__getitem__))
        self._new[call] = NodeInfo(
            results,
            tuple(dict.fromkeys(s for node in working for s in old[node].writes if s not in made)),
            cost=sum(old[node].cost for node in working),
            workspace=max(peak - size, 0),
            specs={(at,): spec for at, spec in enumerate(specs)},
            place=first.place,
        )
        for at, node in enumerate(roots):
            self._copies[node] = pick = self._graph.call_function(operator.getitem, (call, at))
            self._new[pick] = NodeInfo((results[at],), specs=old[node].specs, place=old[node].place)
        self._copy([node for node in kept if node not in roots])
        return True

    def _needed_later(self, inside: list[fx.Node]) -> list[fx.Node]:
        """Return the nodes that are read after the stretch, and those of which they are views."""
        needed, among = set[fx.Node](), {*inside}
        for node in reversed(inside):
            if node in needed or not among.issuperset(node.users):
                needed.add(node)
                base = node.args[0]
                if is_view(self._old, node) and (
                    node.target is not operator.getitem or is_view(self._old, base)
                ):
                    needed.add(base)
        return [node for node in inside if node in needed]

    def _kernel_for(self, inside: list[fx.Node], roots: list[fx.Node]) -> tuple[FusedKernel, Any]:
        """Return the compiled stretch, and the nodes and lengths that are its arguments."""
        graph, values, arguments = fx.Graph(), dict[Any, fx.Node](), list[Any]()

        def value_of(item: Any) -> Any:
            if not isinstance(item, fx.Node | Symbolic):
                return item
            if item not in values:
                with graph.inserting_before():
                    values[item] = graph.placeholder(f"argument_{len(arguments)}")
                arguments.insert(0, item)
            return values[item]

        for node in inside:
            args, kwargs = fx.node.map_aggregate((node.args, node.kwargs), value_of)
            op, keyword = ops.functional_variant(node.target)
            rest = {name: value for name, value in kwargs.items() if name != keyword}
            values[node] = graph.call_function(op, args, rest)
            if keyword:
                graph.call_function(torch.ops.aten.copy_.default, (kwargs[keyword], values[node]))
        graph.output([values[node] for node in roots])
        examples = [
            self._old[item].specs[()] if isinstance(item, fx.Node) else self._sizes.of(item)
            for item in arguments
        ]
        if (key := (str(graph), *examples)) not in self._kernels:
            self._kernels[key] = FusedKernel(graph, examples, bool(self._sizes))
        return self._kernels[key], tuple(arguments)

    def _copy(self, nodes: list[fx.Node]) -> None:
        for node in nodes:
            self._copies[node] = self._graph.node_copy(node, self._copies.__getitem__)
            self._new[self._copies[node]] = self._old[node]
