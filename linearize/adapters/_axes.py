"""Rules for cutting the kinds of op that every framework has, from their shapes."""

from collections.abc import Container, Iterable, Sequence
from math import prod
from string import ascii_letters

from linearize.graph.axes import Shape


def rule(inputs: Iterable[str], outputs: Iterable[str]) -> str:
    """Join terms into axes. An empty term stands for a tensor that is never cut."""
    return "->".join(",".join(term or "*" for term in side) for side in (inputs, outputs))


def lettered(rank: int, whole: Container[int] = ()) -> str:
    """Return a term with a label for each dimension, but for those that must stay `whole`."""
    return "".join("_" if dim in whole else ascii_letters[dim] for dim in range(rank))


def broadcast(shape: Shape, result: Shape, term: str) -> str:
    """Return the term of an operand that is broadcast to a result with this term."""
    pairs = zip(shape[::-1], result[::-1], term[::-1], strict=False)
    return "".join(label if own == length else "_" for own, length, label in pairs)[::-1]


def reduced(term: str, dims: Container[int], keep: bool) -> str:
    """Return the term of the result of reducing over `dims`."""
    return "".join("_" * keep if dim in dims else label for dim, label in enumerate(term))


def reshaped(before: Sequence[int], after: Sequence[int]) -> tuple[str, str]:
    """Return the terms of a reshape's input and output.

    Two dimensions share a label if equally many elements' worth of dimensions precede each. A
    share of one then covers the same elements as that share of the other.
    """
    terms = ["_"] * len(before), ["_"] * len(after)
    starts = {prod(after[:dim]): dim for dim, length in enumerate(after) if length > 1}
    for dim, length in enumerate(before):
        if length > 1 and (other := starts.get(prod(before[:dim]))) is not None:
            terms[0][dim] = terms[1][other] = ascii_letters[dim]
    return "".join(terms[0]), "".join(terms[1])
