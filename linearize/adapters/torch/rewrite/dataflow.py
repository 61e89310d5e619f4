"""A traced program as the graph that `linearize.fit` is given, whose ops can be cut and run again.

Its tensors are the roots of `views`, with every factor of their shapes apart.

A storage that is written in place could be remade only by repeating all its writes. So, as in
static single assignment, a write to an activation makes a new tensor, and the old one stays valid.
`builder` writes in place again where the old one is dead, and copies it otherwise. The graph counts
both, so the program that it stands for takes no more memory. Writes to weights and buffers, and
random draws, are declared as effects, from which the core derives what must keep its order.
"""

import operator
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import chain
from math import prod
from string import ascii_letters
from typing import Any, NamedTuple

from torch import fx

from linearize.adapters._axes import rule as joined
from linearize.adapters.torch import ops
from linearize.adapters.torch.lengths import SymbolSizes
from linearize.adapters.torch.program import Program, Storage, is_view, kind, nodes_in
from linearize.adapters.torch.rewrite.views import Factor, Root, Views, places
from linearize.adapters.torch.specs import TensorSpec, is_op
from linearize.graph import Graph


class Operand(NamedTuple):
    """A tensor among a call's arguments. `labels` has those of its factors, by their source."""

    root: Root
    views: list[fx.Node]
    labels: dict[Hashable, str]


@dataclass
class Call:
    """An op of the graph. Its inputs are the `operands`, less any that is no tensor.

    Its outputs are the `rewritten` operands, by their places, and then the node's results.
    """

    node: fx.Node
    operands: list[Operand]
    rewritten: list[int] = field(default_factory=list)


class AtenDataflow:
    """`graph`, with the call behind each of its ops and the root behind each of its tensors."""

    def __init__(self, program: Program, sizes: SymbolSizes) -> None:
        self.program, self.sizes, self.views = program, sizes, Views(program)
        self.graph = Graph()
        self.calls: dict[Hashable, Call] = {}
        self.roots: dict[Hashable, Root] = {}
        self._current: dict[Root, Hashable] = {}  # the tensor that each root is, at this point
        self._owners: dict[Storage, Hashable] = {}
        for node in program:
            if node.op == "placeholder":
                self._add_input(node)
            elif node.op == "output":
                self.result = Call(node, self._operands(node))
                self.results = self._inputs(self.result)
                self.graph.add_output(*self.results)
            elif node.target is not operator.getitem and node not in self.views.folded:
                self._add_op(node)

    def spec(self, root: Root) -> TensorSpec:
        return self.program[root.node].specs[root.place]

    def storage(self, root: Root) -> Storage | None:
        info = self.program[root.node]
        at = [*info.specs].index(root.place) if len(info.results) > 1 else 0
        return info.results[at] if info.results else None

    def _operands(self, node: fx.Node) -> list[Operand]:
        return [
            Operand(*self.views.unfolded(arg), {}) for arg in nodes_in((node.args, node.kwargs))
        ]

    def _inputs(self, call: Call) -> list[Hashable]:
        return [self._current[each.root] for each in call.operands if each.root in self._current]

    def _add_tensor(self, name: str, root: Root, size: int | None, **fields: Any) -> Hashable:
        shape = [self.sizes.of(factor.length) for factor in chain(*self.views.factors(root))]
        self.roots[name], self._current[root] = root, name
        return self.graph.add_tensor(name, size, shape=shape, **fields)

    def _add_input(self, node: fx.Node) -> None:
        for storage in self.program[node].results:
            if storage in self._owners:
                self._add_tensor(node.name, Root(node), None, alias_of=self._owners[storage])
            else:
                fields = {"persistent": storage.held, "may_alias": self._owners.get(storage.group)}
                self._add_tensor(node.name, Root(node), storage.size, **fields)
                self._owners[storage] = self._owners[storage.group] = node.name

    def _add_op(self, node: fx.Node) -> None:
        info = self.program[node]
        call = self.calls[node.name] = Call(node, self._operands(node))
        inputs, changed = self._inputs(call), [*info.writes]
        lasting = [
            s for s in changed if s in self._owners and s not in statistics_of(self.program, node)
        ]
        repeatable = is_op(node.target) and info.effect in ("", "random") and not lasting
        writes, outputs = [], []
        for at in ops.written_places(node) if is_op(node.target) else range(len(call.operands)):
            root = call.operands[at].root
            if (storage := self.storage(root)) in changed:
                changed.remove(storage)
                if storage in self._owners or not is_op(node.target):
                    writes.append(self._current[root])
                else:
                    call.rewritten.append(at)
                    outputs.append(self._add_tensor(f"{node.name}:{at}'", root, storage.size))
        for at, index in enumerate(info.specs):
            name, root = node.name + f":{at}" * (len(info.specs) > 1), Root(node, index)
            if is_view(self.program, node):
                outputs.append(self._add_tensor(name, root, None, alias_of=inputs[0]))
            else:
                outputs.append(self._add_tensor(name, root, info.results[at].size))
        axes, windows = self._axes(call) if node in self.views.rules and not writes else ("", ())
        self.graph.add_op(
            node.name,
            inputs,
            outputs,
            after=[
                each.root.node.name
                for each in call.operands
                if each.root not in self._current and each.root.node.op != "placeholder"
            ],
            workspace=info.workspace,
            cost=info.cost,
            type=kind(node),
            recomputable=repeatable,
            axes=axes,
            windows=windows,
            writes=writes,
            effect=info.effect,
            replayable=repeatable and bool(writes or info.effect),
            overwrites=[inputs[at] for at in self._overwritable(call)],
            scope=info.place.scope,
            source=info.place.source,
        )

    def _overwritable(self, call: Call) -> list[int]:
        """Return the operands that the op writes, or that an elementwise op could write over."""
        if call.rewritten or not ops.out_variant(call.node.target):
            return call.rewritten[:1]
        result = self.program[call.node].specs[()]
        return [
            at
            for at, (root, views, _) in enumerate(call.operands)
            if (own := self.spec(Root(views[-1]) if views else root)).is_like(result)
            and own.lengths == result.lengths
            and prod(own.shape) == prod(self.spec(root).shape)
        ]

    def _axes(self, call: Call) -> tuple[str, tuple[Any, ...]]:
        """Give a letter to each factor of a label that all the op's tensors agree on."""
        node, rule = call.node, self.views.rules[call.node]
        results = [Operand(Root(node, index), [], {}) for index in rule.outputs]
        rewritten = [call.operands[at] for at in call.rewritten]
        if not is_view(self.program, node) and not all(
            self.spec(each.root).is_dense for each in (*rewritten, *results)
        ):
            return "", ()
        carriers = defaultdict[str, list[tuple[Operand, list[Factor]]]](list)
        for each, (tensor, term) in zip(
            (*call.operands, *results), self.views.terms(node), strict=True
        ):
            for label, factors in zip(term, self.views.factors(tensor), strict=False):
                if label != "_":
                    carriers[label].append((each, factors))
        letters, windows = iter(ascii_letters), {window.label: window for window in rule.windows}
        found = []
        for label, dims in carriers.items():
            for factors in _shared([factors for _, factors in dims], label in windows):
                owned = {
                    id(each)
                    for (each, _), f in zip(dims, factors, strict=True)
                    if type(f.source) is int
                }
                if owned and owned.issuperset(map(id, rewritten)):
                    letter = next(letters)
                    found += [windows[label]._replace(label=letter)] if label in windows else []
                    for (each, _), factor in zip(dims, factors, strict=True):
                        each.labels[factor.source] = letter
        sides = ([*map(self._term, side)] for side in (call.operands, (*rewritten, *results)))
        return joined(*sides), tuple(found)

    def _term(self, operand: Operand) -> str:
        factors = chain(*self.views.factors(operand.root))
        return "".join(operand.labels.get(factor.source, "_") for factor in factors)


def _shared(dims: list[list[Factor]], has_window: bool) -> list[list[Factor]]:
    """Return the factors that correspond in all the dimensions of one label, set by set.

    Dimensions of different lengths are cut in proportion, which only their outermost factors allow.
    """
    if not has_window and len({prod(f.length for f in dim) for dim in dims}) == 1:
        keyed = [dict(zip(places([f.length for f in dim]), dim, strict=True)) for dim in dims]
        sets = [[each[key] for each in keyed] for key in keyed[0] if all(key in k for k in keyed)]
        return [factors for factors in sets if all(f.source is not None for f in factors)]
    if not all(len(dim) == 1 if has_window else dim for dim in dims):
        return []
    first = [dim[0] for dim in dims]
    return [first] if all(type(f.length) is int and type(f.source) is int for f in first) else []


def statistics_of(program: Program, node: fx.Node) -> tuple[Storage, ...]:
    """Return the running statistics that a batch norm updates. A second run leaves them out."""
    is_norm = getattr(node.target, "overloadpacket", None) in ops.BATCH_NORMS
    writes = program[node].writes
    return writes if is_norm and all(storage.held for storage in writes) else ()
