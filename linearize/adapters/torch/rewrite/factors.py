"""Take each dimension apart into the factors from which reshapes have made it.

A linear layer flattens rows and tokens into one dimension, and attention does so with rows and
heads. A label on that dimension could cut it between rows only. So the graph is given shapes with
every factor apart, in which a reshape changes nothing and tokens keep a label of their own.

The factors are found by unification, as types are inferred: dimensions that share a label are one,
and a reshape equates two products, which splits the longer dimension where the shorter one ends.
"""

from collections.abc import Sequence

from linearize.adapters.torch.lengths import Length, quotient


class Extent:
    """A dimension. Once it is known to be a product of others, those are its `parts`."""

    __slots__ = ("length", "parts")

    def __init__(self, length: Length) -> None:
        self.length = length
        self.parts: list[Extent] | None = [] if length == 1 else None

    def factors(self) -> list["Extent"]:
        """Return the factors that cannot be taken apart, outermost first."""
        found, waiting = [], [self]
        while waiting:
            if (axis := waiting.pop()).parts is None:
                found.append(axis)
            else:
                waiting += reversed(axis.parts)
        if self.parts is not None:
            self.parts = found  # keeps the chains short
        return found


def unify(first: Sequence[Extent], second: Sequence[Extent]) -> None:
    """Note that two products list the same elements, as far as their factors can be matched."""
    for end in (0, -1):  # from the outside, and if that fails halfway, from the inside
        left, right = list(first), list(second)
        while _front(left, end) and _front(right, end):
            a, b = left.pop(end), right.pop(end)
            if a.length == b.length:
                if a is not b:
                    b.parts = [a]
            elif not (_split(a, b, left, end) or _split(b, a, right, end)):
                break
        else:
            return


def _front(axes: list[Extent], end: int) -> bool:
    """Take apart the axis at one end, and tell whether there is one."""
    while axes and axes[end].parts is not None:
        at = end % len(axes)
        axes[at : at + 1] = axes[at].factors()
    return bool(axes)


def _split(long: Extent, short: Extent, rest: list[Extent], end: int) -> bool:
    if not (length := quotient(long.length, short.length)):
        return False
    remainder = Extent(length)
    long.parts = [remainder, short] if end else [short, remainder]
    rest.insert(len(rest) if end else 0, remainder)
    return True
