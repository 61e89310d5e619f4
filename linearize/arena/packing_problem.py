"""Buffers in the form that the packing kernels take, with time compressed into sections.

Whether two buffers may share an address depends only on whether they are ever live together. So
time is reduced to the maximal cliques of the interval graph, which keeps exactly that relation.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from linearize.graph.arrays import Ints

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class PackingProblem:
    """Buffers sorted by span, each live over the sections `[start, end)`.

    A section is a maximal set of buffers that are live at once. `size` is rounded up to the
    alignment, by `pad` bytes, so that any stack of buffers is aligned. `source` is the position
    of each buffer in the rows or problem that this was made from. Only first fit honours a
    buffer's own `alignment` and its `fixed` offset, which is -1 if it has none.
    """

    start: Ints
    end: Ints
    size: Ints
    pad: Ints
    source: Ints
    alignment: Ints
    fixed: Ints

    @classmethod
    def from_rows(cls, rows: Ints, alignment: int) -> "PackingProblem":
        """The problem of those `(start, end, size)` rows that take both time and space."""
        real = np.flatnonzero((rows[:, 0] < rows[:, 1]) & (rows[:, 2] > 0))
        start, end, size = rows[real].T
        pad = -size % alignment
        return cls._from_spans(start, end, size + pad, pad, real)

    def select(self, buffers: Ints) -> "PackingProblem":
        """The problem of these buffers alone."""
        start, end, size, pad = (x[buffers] for x in (self.start, self.end, self.size, self.pad))
        return self._from_spans(start, end, size, pad, buffers)

    @classmethod
    def _from_spans(
        cls, start: Ints, end: Ints, size: Ints, pad: Ints, source: Ints
    ) -> "PackingProblem":
        events = np.argsort(np.concatenate([end, start]), kind="stable")
        ending = events < len(end)
        # What is live is maximal just before an end that follows a start.
        closed = np.empty(len(events), np.int32)
        closed[events] = np.cumsum(ending & ~np.roll(ending, 1))
        last, first = closed.reshape(2, -1)
        by_span = np.lexsort((pad, size, first.astype(np.int64) << 32 | last))
        columns = (first, last, size, pad, source, np.ones_like(size), np.full_like(size, -1))
        return cls(*(column[by_span] for column in columns))

    def __len__(self) -> int:
        return len(self.size)

    @cached_property
    def sections(self) -> int:
        return int(self.end.max(initial=0))

    @cached_property
    def grain(self) -> int:
        """The sizes' common divisor. Buffers that rest on one another have multiples as offsets."""
        return int(np.gcd.reduce(self.size))

    @cached_property
    def load(self) -> Ints:
        """The padded bytes that are live in each section."""
        return self.total(self.size)

    @cached_property
    def pressure(self) -> Floats:
        """The highest load within each buffer's span, as a share of the highest of all."""
        highest, window = np.zeros(len(self), np.int64), self.load
        length, width = self.end - self.start, 1
        while width <= self.sections:  # window[s] is the highest load in [s, s + width)
            at = np.flatnonzero(length // width == 1)
            highest[at] = np.maximum(window[self.start[at]], window[self.end[at] - width])
            window = np.maximum(window[:-width], window[width:])
            width *= 2
        return highest / highest.max()

    def total(self, amounts: Ints) -> Ints:
        """Add up, for each section, the amounts of its buffers."""
        change = np.zeros(self.sections + 1, np.int64)
        np.add.at(change, self.start, amounts)
        np.subtract.at(change, self.end, amounts)
        return np.cumsum(change[:-1])

    def tops(self, offsets: Ints) -> Ints:
        """Where each buffer ends. The padding of a topmost one need not be in the arena."""
        return offsets + self.size - self.pad

    def lower_bound(self) -> int:
        """The fullest section holds all its buffers, and the padding of all but one."""
        if not len(self):
            return 0
        fullest = int(self.load.argmax())
        live = (self.start <= fullest) & (fullest < self.end)
        return int(self.load[fullest] - self.pad[live].max())

    def next_height(self, height: int) -> int:
        """The least height above this one at which a buffer can end."""
        return height + 1 + int(((-height - 1 - self.pad) % self.grain).min())
