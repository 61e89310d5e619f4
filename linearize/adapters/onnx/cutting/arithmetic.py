"""Writing new nodes into a graph, and among them those that compute lengths.

A length is an int64 tensor of one element. It is computed once, in the outermost graph that can:
only what depends on a loop's index is computed in its body. All operators exist in opset 11.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import count
from typing import Any

import numpy as np

from linearize.adapters.onnx.model import CUT_PREFIX, Proto
from linearize.adapters.onnx.symbolic.lengths import (
    Atom,
    AtomKind,
    Length,
    is_natural,
    sources_of,
    symbol,
    terms_of,
)
from linearize.adapters.onnx.symbolic.nodes import Axis
from linearize.errors import require

LEAST_OPSET = 11


class Writer:
    """Collects the new nodes of a model's own graph, or with `outer` of a loop's body."""

    def __init__(self, names: Iterator[str], outer: "Writer | None" = None) -> None:
        self.nodes: list[Proto] = []
        self._names = names
        self._top: Writer = outer._top if outer else self
        self._known: dict[Hashable, str] = {}
        self._dimensions: dict[Length, str] = {}
        if outer:
            self.counter = self.name("index")
            self.index = symbol(self, 0)

    @classmethod
    def avoiding(cls, taken: Iterable[str]) -> "Writer":
        """Return a writer for a model's own graph, whose names differ from all these."""
        used = {name.partition(".")[0] for name in taken if name.startswith(CUT_PREFIX)}
        stem = next(stem for n in count(1) if (stem := f"{CUT_PREFIX}{n}") not in used)
        return cls(f"{stem}.{n}" for n in count())

    def body(self) -> "Writer":
        return Writer(self._names, self)

    def name(self, hint: str) -> str:
        return f"{next(self._names)}/{hint.rpartition(CUT_PREFIX)[2]}"

    def op(self, kind: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        name, make_node = self.name(kind), require("onnx", "onnx").helper.make_node
        self.nodes.append(make_node(kind, inputs, [output or name], name, **attributes))
        return output or name

    def constant(self, values: Any, dtype: Any = np.int64) -> str:
        array, top = np.array(values, dtype), self._top
        if (key := (array.shape, array.dtype, array.tobytes())) not in top._known:
            tensor = require("onnx", "onnx").numpy_helper.from_array(array)
            top._known[key] = top.op("Constant", value=tensor)
        return top._known[key]

    def shared(self, kind: str, *inputs: str, **attributes: Any) -> str:
        """Write a node, unless this graph has the same one already."""
        if (key := (kind, inputs, *attributes.items())) not in self._known:
            self._known[key] = self.op(kind, *inputs, **attributes)
        return self._known[key]

    def dimension(self, length: Length) -> str:
        """Name an open length for a declared shape. Lengths of one name are equal at every size."""
        if length not in self._top._dimensions:
            self._top._dimensions[length] = self.name("length")
        return self._top._dimensions[length]

    def vector(self, lengths: Sequence[Length]) -> str:
        if all(isinstance(length, int) for length in lengths):
            return self.constant(lengths)
        return self._owner(*lengths).shared("Concat", *map(self.length, lengths), axis=0)

    def scalar(self, length: Length) -> str:
        if isinstance(length, int):
            return self.constant(length)
        return self._owner(length).shared("Reshape", self.length(length), self.constant([]))

    def length(self, length: Length) -> str:
        if isinstance(length, int):
            return self.constant([length])
        if (owner := self._owner(length)) is not self:
            return owner.length(length)
        terms = []
        for atoms, factor in terms_of(length):
            factors = [
                *map(self._atom, atoms),
                *[self.constant([factor])] * (factor != 1 or not atoms),
            ]
            terms.append(self._folded("Mul", factors))
        return self._folded("Add", terms)

    def _owner(self, *lengths: Length) -> "Writer":
        return self if self in sources_of(*lengths) else self._top

    def _folded(self, kind: str, operands: Sequence[str]) -> str:
        return reduce(lambda a, b: self.shared(kind, a, b), operands)

    def _atom(self, atom: Atom) -> str:
        owner = self if self in atom.sources else self._top
        if atom not in owner._known:
            owner._known[atom] = owner._compute(atom)
        return owner._known[atom]

    def _compute(self, atom: Atom) -> str:
        arguments, shared = list(map(self.length, atom.arguments)), self.shared
        if atom.kind is AtomKind.SYMBOL:
            (source,) = atom.sources
            if isinstance(source, Axis):
                return shared("Gather", shared("Shape", source.value), self.constant([source.dim]))
            return shared("Reshape", self.counter, self.constant([1]))
        if atom.kind is AtomKind.QUOTIENT:
            if not is_natural(atom.arguments[0]):  # Div rounds towards zero
                arguments[0] = shared("Sub", arguments[0], shared("Mod", *arguments))
            return shared("Div", *arguments)
        if atom.kind is AtomKind.BROADCAST:
            one = self.constant([1])
            return reduce(lambda a, b: shared("Where", shared("Equal", a, one), b, a), arguments)
        test = "Less" if atom.kind is AtomKind.IF_NEGATIVE else "Equal"
        return shared("Where", shared(test, arguments[0], self.constant([0])), *arguments[1:])
