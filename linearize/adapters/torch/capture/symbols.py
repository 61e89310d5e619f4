"""The shapes of inputs for which a trace holds: one each, or any that meet its conditions.

For the second kind, the varying lengths are traced as symbols. PyTorch then notes each condition
that the code puts on them, such as a branch on the number of tokens.
"""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import fx

from linearize.adapters.torch import _compat
from linearize.adapters.torch.lengths import Symbolic, SymbolSizes
from linearize.adapters.torch.program import Program
from linearize.adapters.torch.specs import TensorSpec

Dimension = tuple[int, int]  # of the input tensors: which one, and which of its dimensions


class InputShapes:
    """`lengths` has the shapes with which to trace. Varying lengths that are equal share a symbol.

    A batch's rows never share one with another dimension, with which they agree only by chance.
    """

    def __init__(self, examples: Sequence[torch.Tensor], varying: Collection[Dimension]) -> None:
        self.table = _compat.SymbolTable() if varying else None
        self.example = SymbolSizes()
        self._specs = [*map(TensorSpec.of, examples)]
        self._patterns: list[list[int | str]] = [[*spec.shape] for spec in self._specs]
        self.lengths: list[list[Any]] = [[*spec.shape] for spec in self._specs]
        self._conditions: Callable[[list[int]], bool] = lambda _: True
        symbols: dict[tuple[int, bool], tuple[str, Any]] = {}
        for at, dim in sorted(varying):
            if self.table and (length := self._specs[at].shape[dim]) > 1:
                if (key := (length, dim == 0)) not in symbols:
                    symbols[key] = self.table.add(length)
                    self.example[symbols[key][0]] = length
                self._patterns[at][dim], self.lengths[at][dim] = symbols[key]

    def strides(self, at: int) -> Sequence[Any]:
        spec = self._specs[at]
        return spec.dense_strides(self.lengths[at]) if self.table else spec.stride

    def finish(self, program: Program) -> None:
        """Put the traced program's symbols in our own form, now that all conditions are known."""
        if self.table:
            self._conditions = self.table.conditions()
            for node, info in program.items():
                node.args, node.kwargs = without_sym_ints((node.args, node.kwargs))
                specs = {
                    index: dataclasses.replace(spec, lengths=without_sym_ints(spec.lengths))
                    for index, spec in info.specs.items()
                }
                program[node] = dataclasses.replace(info, specs=specs)

    def sizes_of(self, tensors: Sequence[torch.Tensor]) -> SymbolSizes | None:
        """Return the symbols' values for these inputs, or None if the trace is not for them."""
        sizes = SymbolSizes(dict.fromkeys(self.example, 0))
        for tensor, pattern, spec in zip(tensors, self._patterns, self._specs, strict=True):
            for length, expected in zip(tensor.shape, pattern, strict=True):
                if isinstance(expected, str):
                    sizes[expected] = sizes[expected] or length
                if length != (sizes[expected] if isinstance(expected, str) else expected):
                    return None
            if not self.table and tensor.stride() != spec.stride:
                return None
        return sizes if self.allow(sizes) else None

    def sizes_for(self, shapes: Sequence[Sequence[int]]) -> SymbolSizes:
        """Return the least sizes that reach these shapes."""
        sizes = SymbolSizes(self.example)
        for shape, pattern in zip(shapes, self._patterns, strict=True):
            for length, symbol in zip(shape, pattern, strict=True):
                if isinstance(symbol, str):
                    sizes[symbol] = max(sizes[symbol], length)
        return sizes

    def allow(self, sizes: SymbolSizes) -> bool:
        return min(sizes.values(), default=2) > 1 and self._conditions([*sizes.values()])

    def laid_out(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Return the inputs, with a copy of any whose strides a symbolic trace does not expect."""
        laid_out = list(tensors)
        for at, tensor in enumerate(tensors if self.table else ()):
            strides = self._specs[at].dense_strides(tensor.shape)
            if not TensorSpec.of(tensor).has_strides(strides):
                laid_out[at] = tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)
        return laid_out

    def symbols_at(self, dimensions: Collection[Dimension]) -> set[str]:
        return {s for at, dim in dimensions if isinstance(s := self._patterns[at][dim], str)}


def without_sym_ints(value: Any) -> Any:
    """Copy a nest of arguments, with `Symbolic` in place of PyTorch's symbolic numbers."""

    def convert(item: Any) -> Any:
        if not isinstance(item, torch.SymInt | torch.SymFloat | torch.SymBool):
            return item
        scale, factors = _compat.factors_of(item)
        return Symbolic(scale, factors) if factors else scale

    return fx.node.map_aggregate(value, convert)
