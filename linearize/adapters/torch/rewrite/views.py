"""Follow each factor of a tensor's shape through the views that are taken of it.

Most views only rename dimensions. They get no op in the graph that is fitted: an op reads the
*root* tensor under its argument's views, and is labelled in the root's own factors. Other views,
such as slices, stay ops, and their results are roots too.
"""

import operator
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import torch
from torch import fx

from linearize.adapters.torch.lengths import Length
from linearize.adapters.torch.program import Index, Program, is_view, nodes_in, spec_of
from linearize.adapters.torch.rewrite.factors import Extent, unify
from linearize.adapters.torch.rewrite.rules import Labelled, is_reshape, labelled, name_of

aten = torch.ops.aten

_RENAMES = {"t", "transpose", "permute", "expand", "select", "alias"}


class Root(NamedTuple):
    """One tensor in a node's result."""

    node: fx.Node
    place: Index = ()


class Factor(NamedTuple):
    """`source` is the factor's place among the root's, or any other key if a view broadcasts it.

    It is None if the factor cannot be traced back to either.
    """

    length: Length
    source: Hashable | None


Factors = list[list[Factor]]  # of each dimension, outermost first


class Views:
    """The roots of a traced program, and the factors of each root and each view."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.rules: dict[fx.Node, Labelled] = {}
        self._axes: dict[Root, list[Extent]] = {}
        self._factors: dict[Root, Factors] = {}
        # A view that is an op may be joined from parts, and then shares no memory with its base.
        shared = {storage.group for info in program.values() for storage in info.writes}
        shared |= {
            program[n].results[0].group for n in program if name_of(n.target) == "as_strided"
        }
        self.folded = {
            node
            for node in program
            if node.target is not operator.getitem
            and is_view(program, node)
            and (self._renames(node) or program[node].results[0].group in shared)
        }
        for node, info in program.items():
            if node.target is not operator.getitem:
                for index, spec in info.specs.items():
                    self._axes[Root(node, index)] = [*map(Extent, spec.lengths)]
                self._unify(node)

    def tensor(self, node: fx.Node) -> Root:
        """Return the tensor that a node stands for, whether it is a root or a folded view."""
        index: Index = ()
        while node.target is operator.getitem:
            node, index = node.args[0], (node.args[1], *index)
        return Root(node, index)

    def unfolded(self, node: fx.Node) -> tuple[Root, list[fx.Node]]:
        """Return the root under a node, and the views that lead from there to the node."""
        views = []
        while node in self.folded:
            views.append(node)
            node = node.args[0]
        return self.tensor(node), views[::-1]

    def factors(self, tensor: Root) -> Factors:
        if tensor not in self._factors:
            lengths = [[f.length for f in axis.factors()] for axis in self._axes.get(tensor, ())]
            folded = tensor.node in self.folded
            sources = iter(self._sources(tensor.node, lengths) if folded else range(1 << 10))
            self._factors[tensor] = [[Factor(n, next(sources)) for n in dim] for dim in lengths]
        return self._factors[tensor]

    def _renames(self, view: fx.Node) -> bool:
        if name_of(view.target) == "slice":
            return (
                spec_of(self._program, view).lengths == spec_of(self._program, view.args[0]).lengths
            )
        return is_reshape(view.target) or name_of(view.target) in _RENAMES

    def _unify(self, node: fx.Node) -> None:
        if is_reshape(node.target):
            unify(self._axes[self.tensor(node.args[0])], self._axes[Root(node)])
        elif node.op == "call_function" and (rule := labelled(self._program, node)):
            self.rules[node] = rule
            windows, first = {window.label for window in rule.windows}, dict[Hashable, Extent]()
            for tensor, term in self.terms(node):
                for label, axis in zip(term, self._axes.get(tensor, ()), strict=False):
                    if label != "_" and label not in windows:
                        unify([first.setdefault((label, axis.length), axis)], [axis])

    def terms(self, node: fx.Node) -> Iterator[tuple[Root, str]]:
        """Yield each argument and then each result of a node that has a rule, with its term."""
        rule, arguments = self.rules[node], nodes_in((node.args, node.kwargs))
        yield from zip(map(self.tensor, arguments), rule.inputs, strict=True)
        yield from ((Root(node, index), term) for index, term in rule.outputs.items())

    def _sources(self, view: fx.Node, lengths: list[list[Length]]) -> list[Hashable | None]:
        base = self.factors(self.tensor(view.args[0]))
        if is_reshape(view.target):
            return _matched([*chain(*base)], [*chain(*lengths)])
        rule = self.rules.get(view)
        if rule is None:
            return [None for _ in chain(*lengths)]
        sources: list[Hashable | None] = []
        for dim, (label, own) in enumerate(zip(rule.outputs[()], lengths, strict=True)):
            if label == "_" or any(window.label == label for window in rule.windows):
                sources += [None] * len(own)
            elif label in rule.inputs[0]:
                sources += _matched(base[rule.inputs[0].index(label)], own)
            else:
                sources += [(view, dim, at) for at in range(len(own))]
        return sources


def places(lengths: Sequence[Length]) -> list[tuple[Length, Length]]:
    """Key each factor by the product of those before it, and its own length.

    In two products of one length, factors with one key count the same positions.
    """
    keys: list[tuple[Length, Length]] = []
    before: Length = 1
    for length in lengths:
        keys.append((before, length))
        before = before * length
    return keys


def _matched(base: Sequence[Factor], lengths: Sequence[Length]) -> list[Hashable | None]:
    known = dict(zip(places([f.length for f in base]), (f.source for f in base), strict=True))
    return [*map(known.get, places(lengths))]
