"""Lengths that are known only when a model runs, as formulas that hold at every size.

A formula is a polynomial with integer coefficients. Its variables, the *atoms*, are symbols that a
run reads off a tensor's shape, and the operations that no polynomial can state. Equal atoms are one
object, so a formula stays small however deep the model is. A formula without atoms is a plain
`int`. Every rewrite here is an identity over the integers, and none assumes a size.
"""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from enum import Enum
from itertools import count
from math import prod
from typing import Union
from weakref import WeakValueDictionary

Length = Union[int, "Formula"]


class AtomKind(Enum):
    SYMBOL = "a length that the run supplies"
    QUOTIENT = "the first argument over the second, which is positive, rounded down"
    IF_NEGATIVE = "the second argument if the first is below 0, else the third"
    IF_ZERO = "the second argument if the first is 0, else the third"
    BROADCAST = "an argument that is not 1, if there is one"


@dataclass(eq=False)
class Atom:
    """`sample` is its value at the caller's sizes. A natural one is never negative.

    `sources` tells where the symbols in it are read.
    """

    kind: AtomKind
    arguments: tuple[Length, ...]
    sample: int
    is_natural: bool
    sources: frozenset[Hashable]
    serial: int = field(default_factory=count().__next__)


Monomial = tuple[Atom, ...]  # the latest first

_ATOMS = WeakValueDictionary[Hashable, Atom]()


@dataclass(frozen=True)
class Formula:
    """A sum of products of atoms, each with its coefficient. The leading term is the first."""

    terms: tuple[tuple[Monomial, int], ...]

    def __add__(self, other: Length) -> Length:
        return _summed([*self.terms, *terms_of(other)])

    def __mul__(self, other: Length) -> Length:
        return _summed(
            (tuple(sorted(a + b, key=lambda atom: -atom.serial)), m * n)
            for a, m in self.terms
            for b, n in terms_of(other)
        )

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Length:
        return self * -1

    def __sub__(self, other: Length) -> Length:
        return self + -other

    def __rsub__(self, other: Length) -> Length:
        return -self + other

    def __floordiv__(self, other: Length) -> Length:
        return _quotient(self, other)

    def __rfloordiv__(self, other: Length) -> Length:
        return _quotient(other, self)


def terms_of(length: Length) -> tuple[tuple[Monomial, int], ...]:
    return length.terms if isinstance(length, Formula) else (((), length),) * bool(length)


def symbol(source: Hashable, value: int) -> Length:
    """Return a new length that is read at `source`, and is `value` at the caller's sizes."""
    return _summed([((Atom(AtomKind.SYMBOL, (), value, True, frozenset([source])),), 1)])


def sample(length: Length) -> int:
    return sum(n * prod(atom.sample for atom in atoms) for atoms, n in terms_of(length))


def sources_of(*lengths: Length) -> frozenset[Hashable]:
    atoms = (atom for length in lengths for monomial, _ in terms_of(length) for atom in monomial)
    return frozenset().union(*(atom.sources for atom in atoms))


def is_natural(length: Length) -> bool:
    """Tell whether a length is sure never to be negative."""
    return all(n > 0 and all(a.is_natural for a in atoms) for atoms, n in terms_of(length))


def if_negative(test: Length, then: Length, otherwise: Length, natural: bool = False) -> Length:
    """`natural` promises that the result is never negative."""
    if then == otherwise or is_natural(test):
        return otherwise
    if is_natural(-test - 1):
        return then
    value = sample(then if sample(test) < 0 else otherwise)
    natural = natural or (is_natural(then) and is_natural(otherwise))
    return _atom(AtomKind.IF_NEGATIVE, (test, then, otherwise), value, natural)


def if_zero(test: Length, then: Length, otherwise: Length) -> Length:
    if then == otherwise or test == 0:
        return then
    if is_natural(test - 1) or is_natural(-test - 1):
        return otherwise
    value = sample(otherwise if sample(test) else then)
    natural = is_natural(then) and is_natural(otherwise)
    return _atom(AtomKind.IF_ZERO, (test, then, otherwise), value, natural)


def minimum(a: Length, b: Length) -> Length:
    return a if is_natural(b - a) else if_negative(a - b, a, b)


def maximum(a: Length, b: Length) -> Length:
    return b if is_natural(b - a) else if_negative(a - b, b, a, is_natural(a) or is_natural(b))


def rounded_up(a: Length, b: Length) -> Length:
    """Return `a / b`, rounded up."""
    exact = _exact_quotient(a, b) if isinstance(b, Formula) else None
    return (a + b - 1) // b if exact is None else exact


def truncated(a: Length, b: Length) -> Length:
    """Return `a / b` for a positive `b`, rounded towards zero."""
    return if_negative(a, -(-a // b), a // b)


def broadcast_length(lengths: Iterable[Length]) -> Length:
    """Return the length to which these are broadcast, given that they can be."""
    found: dict[Length, None] = {}
    for length in lengths:
        match length:
            case Formula(terms=(((Atom(kind=AtomKind.BROADCAST) as atom,), 1),)):
                found |= dict.fromkeys(atom.arguments)
            case Formula():
                found[length] = None
            case _ if length != 1:
                return length
    if len(found) <= 1:
        return next(iter(found), 1)
    arguments = sorted(found, key=lambda a: [(_rank(m), n) for m, n in terms_of(a)])
    value = next((n for n in map(sample, arguments) if n != 1), 1)
    return _atom(AtomKind.BROADCAST, tuple(arguments), value, True)


def _atom(kind: AtomKind, arguments: tuple[Length, ...], value: int, natural: bool) -> Length:
    new = Atom(kind, arguments, value, natural, sources_of(*arguments))
    return _summed([((_ATOMS.setdefault((kind, arguments), new),), 1)])


def _rank(monomial: Monomial) -> tuple[int, list[int]]:
    return len(monomial), [atom.serial for atom in monomial]


def _summed(terms: Iterable[tuple[Monomial, int]]) -> Length:
    total = Counter[Monomial]()
    for monomial, coefficient in terms:
        total[monomial] += coefficient
    kept = sorted((t for t in total.items() if t[1]), key=lambda t: _rank(t[0]), reverse=True)
    return Formula(tuple(kept)) if kept and kept[0][0] else total[()]


def _quotient(a: Length, b: Length) -> Length:
    """Return `a // b` wherever `b` is positive. Elsewhere it is some number, and no error."""
    whole: Length = 0
    if isinstance(b, int):
        whole = _summed((monomial, n // b) for monomial, n in terms_of(a))
        if isinstance(a := a - whole * b, int):
            return whole
    elif (exact := _exact_quotient(a, b)) is not None:
        return exact
    b = maximum(b, 1)
    return whole + _atom(AtomKind.QUOTIENT, (a, b), sample(a) // sample(b), is_natural(a))


def _exact_quotient(a: Length, b: Formula) -> Length | None:
    """Divide polynomials by long division, or return None if something remains."""
    result: Length = 0
    divisor, factor = b.terms[0]
    while terms := terms_of(a):
        atoms, coefficient = Counter(terms[0][0]), terms[0][1]
        if coefficient % factor or Counter(divisor) - atoms:
            return None
        step = _summed([(tuple((atoms - Counter(divisor)).elements()), coefficient // factor)])
        result, a = result + step, a - step * b
    return result
