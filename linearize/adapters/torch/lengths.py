"""Lengths that differ from batch to batch, such as the number of tokens.

A trace for many batches has such lengths among its ops' arguments. Each is a product of Python
expressions in the lengths of the inputs. Keeping the factors apart shows without algebra that
`batch * tokens` divides by `tokens`, which is all that cutting needs to know.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch

_NAMES = {"math": math, "torch": torch}


@dataclass(frozen=True)
class Symbolic:
    """`scale` times the sorted `factors`. Its `repr` is code."""

    scale: int
    factors: tuple[str, ...]

    def __repr__(self) -> str:
        return "*".join([str(self.scale)] * (self.scale != 1) + [*self.factors])

    def __mul__(self, other: "Length") -> "Length":
        scale, factors = _parts(other)
        return _product(self.scale * scale, (*self.factors, *factors))

    __rmul__ = __mul__

    def __add__(self, other: "Length") -> "Length":
        return self if other == 0 else Symbolic(1, (f"({self} + {other})",))

    __radd__ = __add__

    def __sub__(self, other: "Length") -> "Length":
        return self + other * -1

    def __rsub__(self, other: int) -> "Length":
        return self * -1 + other

    def __floordiv__(self, other: int) -> "Length":
        return quotient(self, other) or Symbolic(1, (f"({self} // {other})",))


Length = int | Symbolic


def quotient(whole: Length, part: Length) -> Length | None:
    """Return `whole / part` if that is a whole number for every batch."""
    (scale, factors), (divisor, others) = _parts(whole), _parts(part)
    left = Counter(factors)
    left.subtract(others)
    if not divisor or scale % divisor or -left:
        return None
    return _product(scale // divisor, tuple(left.elements()))


class SymbolSizes(dict[str, int]):
    """The value of each symbol for one batch."""

    def of(self, value: Any) -> Any:
        """Return a `Symbolic` as a number, and anything else as it is."""
        if type(value) is not Symbolic:
            return value
        return eval(_compiled(value), _NAMES, self)

    def within(self, other: Mapping[str, int]) -> bool:
        return all(size <= other[symbol] for symbol, size in self.items())


@lru_cache(maxsize=16_384)
def _compiled(value: Symbolic) -> Any:
    return compile(repr(value), "<length>", "eval")


def _parts(length: Length) -> tuple[int, tuple[str, ...]]:
    return (length.scale, length.factors) if isinstance(length, Symbolic) else (length, ())


def _product(scale: int, factors: tuple[str, ...]) -> Length:
    return Symbolic(scale, tuple(sorted(factors))) if scale and factors else scale
