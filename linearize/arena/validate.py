"""The check that every plan passes before it is returned. It shares no code with the packer."""

import numpy as np

from linearize.arrays import Ints


def find_fault(rows: Ints, offsets: Ints, arena: int, alignment: int) -> str | None:
    """Say what is wrong with these offsets for `(start, end, size)` rows, in O(n log² n)."""
    start, end, size = rows.T
    for wrong, fault in (
        ((offsets < 0) | (offsets > arena - size), "lies outside the arena"),
        (offsets % alignment != 0, "is not aligned"),
    ):
        if wrong.any():
            return f"buffer {wrong.argmax()} {fault}"
    real = np.flatnonzero((start < end) & (size > 0))
    real = real[np.argsort(offsets[real])]
    clash = _find_clash(start[real], end[real], offsets[real], offsets[real] + size[real])
    return clash and "buffers {} and {} overlap".format(*sorted(real[list(clash)]))


def _find_clash(start: Ints, end: Ints, low: Ints, high: Ints) -> tuple[int, int] | None:
    """Find two of these buffers, which are sorted by address, that share a time and a byte.

    Two spans meet if one starts within the other. Each span is cut into aligned blocks of 1, 2,
    4, ... times, so it is enough to compare the buffers that fill a block with each other and
    with those that start in it. Sorted by address, only neighbours need comparing.
    """
    count, times = len(start), np.unique(start)
    begins, last = np.searchsorted(times, start), np.searchsorted(times, end)
    first, index = begins, np.arange(count)
    while (uncut := first < last).any():
        head, tail = uncut & (first % 2 == 1), uncut & (last % 2 == 1)
        blocks = np.concatenate([first[head], last[tail] - 1])
        filling = np.sort(blocks * count + np.concatenate([index[head], index[tail]]))
        visiting = np.concatenate([filling, np.sort(begins * count + index)])
        for side, shift in (("left", -1), ("right", 0)):
            near = np.searchsorted(filling, visiting, side) + shift  # type: ignore[call-overload]
            found = (near >= 0) & (near < len(filling))
            block, one = np.divmod(visiting[found], count)
            same, other = np.divmod(filling[near[found]], count)
            clash = (block == same) & (low[one] < high[other]) & (low[other] < high[one])
            if clash.any():
                return one[clash.argmax()], other[clash.argmax()]
        first, last, begins = (first + 1) // 2, last // 2, begins // 2
    return None
