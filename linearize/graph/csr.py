"""Lists of lists of integers in two flat arrays, in the compressed sparse row (CSR) layout."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from linearize._kernels.topology import group_pairs, row_numbers

Ints = NDArray[Any]
Mask = NDArray[np.bool_]


class Csr(NamedTuple):
    """Rows of int32 items: row `i` is `items[ptr[i]:ptr[i + 1]]`."""

    ptr: Ints
    items: Ints

    @classmethod
    def from_lengths(cls, lengths: Ints, items: Ints) -> "Csr":
        ptr = np.zeros(len(lengths) + 1, np.int32)
        np.cumsum(lengths, out=ptr[1:])
        return cls(ptr, np.ascontiguousarray(items, np.int32))

    @classmethod
    def from_pairs(cls, rows: Ints, items: Ints, count: int) -> "Csr":
        """Group `(row, item)` pairs into `count` sorted rows, without repeats."""
        rows, items = (np.ascontiguousarray(column, np.int32) for column in (rows, items))
        return cls(*group_pairs(rows, items, count))

    def lengths(self) -> Ints:
        return self.ptr[1:] - self.ptr[:-1]

    def rows(self) -> Ints:
        """The row of each item."""
        return row_numbers(self.ptr)

    def row(self, index: int) -> Ints:
        return self.items[self.ptr[index] : self.ptr[index + 1]]

    def tuples(self, names: Sequence[Any] | None = None) -> list[tuple[Any, ...]]:
        """Return each row's items, or their `names`."""
        items = self.items.tolist()
        flat = tuple(items if names is None else map(names.__getitem__, items))
        return [flat[start:end] for start, end in pairwise(self.ptr.tolist())]

    def take(self, rows: Ints) -> "Csr":
        """Return these rows, in this order."""
        starts = self.ptr[rows]
        lengths = self.ptr[rows + 1] - starts
        shifts = np.repeat(starts - np.cumsum(lengths, dtype=np.int32) + lengths, lengths)
        return Csr.from_lengths(
            lengths, self.items[shifts + np.arange(len(shifts), dtype=np.int32)]
        )

    def transposed(self, count: int) -> "Csr":
        return Csr.from_pairs(self.items, self.rows(), count)


class Realigned:
    """Realigns its arrays when it is unpickled. Dask leaves them at any offset of a message."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: _aligned(value) for name, value in state.items()})


def _aligned(value: Any) -> Any:
    if isinstance(value, Csr):
        return Csr(*map(_aligned, value))
    return np.require(value, requirements="A") if isinstance(value, np.ndarray) else value


def keys(high: Ints, low: Ints) -> Ints:
    """Pack pairs of numbers into single ones, which sort by `high` first."""
    return (high.astype(np.int64) << 32) | low


def is_among(wanted: Ints, ascending: Ints) -> Mask:
    """Do what `np.isin` does for keys that are sorted already, and so without its sort."""
    padded = np.append(ascending, np.iinfo(np.int64).max)
    return padded[np.searchsorted(padded, wanted)] == wanted


def components(count: int, firsts: Ints, seconds: Ints) -> Ints:
    """Name each of `count` nodes by the lowest one that these undirected edges connect it to.

    Each round hooks larger names onto smaller ones, and then jumps pointers.
    """
    ends, name = np.stack([firsts, seconds]), np.arange(count, dtype=np.int32)
    while (ends := ends[:, ends[0] != ends[1]]).size:
        np.minimum.at(name, ends.max(axis=0), ends.min(axis=0))
        while (name[name] != name).any():
            name = name[name]
        ends = name[ends]
    return name
