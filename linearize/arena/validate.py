"""The check that every plan passes before it is returned. It shares no code with the packer."""

import numpy as np

from linearize._kernels.overlap import find_overlap
from linearize.graph.arrays import Ints


def find_fault(
    rows: Ints, offsets: Ints, arena: int = 1 << 62, alignment: int | Ints = 1
) -> str | None:
    """Say what is wrong with these offsets for `(start, end, size)` rows, in O(n log n)."""
    start, end, size = rows.T
    for wrong, fault in (
        ((offsets < 0) | (offsets > arena - size), "lies outside the arena"),
        (offsets % alignment != 0, "is not aligned"),
    ):
        if wrong.any():
            return f"buffer {wrong.argmax()} {fault}"
    real = np.flatnonzero((start < end) & (size > 0))
    # Spans are half-open, so at any one time the ends come first.
    by_time = np.argsort(np.concatenate([end[real], start[real]]), kind="stable")
    events = np.concatenate([~real, real]).astype(np.int64)[by_time]
    overlap = find_overlap(events, np.ascontiguousarray(offsets), offsets + size)
    return overlap and "buffers {} and {} overlap".format(*sorted(overlap))
