"""A packing problem in the form that the kernels take."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linearize.arrays import Ints


@dataclass(frozen=True, eq=False)
class Problem:
    """Buffers live over the sections `[start, end)`; a section is a maximal set live at once.

    `size` is rounded up to the alignment, by `pad` bytes, so any stack of buffers is aligned.
    """

    start: Ints
    end: Ints
    size: Ints
    pad: Ints

    @classmethod
    def from_spans(cls, start: Ints, end: Ints, size: Ints, pad: Ints) -> "Problem":
        starts = np.unique(start)
        # What is live at a start is maximal if something ends before the next start.
        moments = starts[np.unique(np.searchsorted(starts, end) - 1)]
        first, last = (np.searchsorted(moments, time).astype(np.int32) for time in (start, end))
        return cls(first, last, size, pad)

    def __len__(self) -> int:
        return len(self.size)

    @cached_property
    def sections(self) -> int:
        return int(self.end.max(initial=0))

    def total(self, amounts: Ints) -> Ints:
        """Add up, for each section, the amounts of its buffers."""
        change = np.zeros(self.sections + 1, np.int64)
        np.add.at(change, self.start, amounts)
        np.subtract.at(change, self.end, amounts)
        return np.cumsum(change[:-1])

    def height(self, offsets: Ints) -> int:
        """The size of the arena. The padding of a topmost buffer need not be in it."""
        return int((offsets + self.size - self.pad).max(initial=0))
