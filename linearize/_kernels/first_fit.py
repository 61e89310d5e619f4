"""First fit: buffers are placed one by one, each at the lowest offset that is free for its span.

A segment tree over time holds the address ranges that are taken. Two spans overlap exactly when
a node that tiles one is, or lies above, a node that tiles the other. So the ranges that a new
buffer must avoid are found in O(log n) sorted lists, which are scanned together.
"""

from typing import Any

import cython
from cython.cimports.linearize._kernels.base import i32, i64, int32s, int64s, p32
from cython.cimports.linearize._kernels.containers import vector

Range = cython.struct(low=i64, high=i64)
Cursor = cython.struct(at=cython.pointer(Range), stop=cython.pointer(Range))


@cython.final
@cython.cclass
class FirstFit:
    """An arena over `sections` of time, as a segment tree of sorted, merged address ranges."""

    leaves: i32
    whole: vector[vector[Range]]  # taken throughout the node's time
    partly: vector[vector[Range]]  # taken at some point of it, by buffers stored here or below
    covered: vector[i32]  # the nodes that tile the span being placed
    above: vector[i32]  # and their ancestors
    cursors: vector[Cursor]
    work = cython.declare(i64, visibility="readonly")

    def __init__(self, sections: int) -> None:
        self.leaves = 1 << (sections - 1).bit_length()
        self.whole.resize(self.leaves)
        self.partly.resize(2 * self.leaves)

    def place(self, problem: Any, queue: Any, offsets: Any, work: i64) -> int:
        """Place the buffers in `queue` until `work` is spent, and return how many were placed.

        A buffer keeps its entry in `offsets` unless that is negative.
        """
        count: i32 = len(queue)
        buffers: p32 = int32s(queue, count)
        start, end = int32s(problem.start, len(problem)), int32s(problem.end, len(problem))
        size, offset = int64s(problem.size, len(problem)), int64s(offsets, len(problem))
        alignment = int64s(problem.alignment, len(problem))
        done: i32 = 0
        work += self.work
        with cython.nogil:
            while done < count and self.work < work:
                buffer = buffers[done]
                self._locate(start[buffer], end[buffer])
                if offset[buffer] < 0:
                    offset[buffer] = self._lowest_gap(size[buffer], alignment[buffer])
                taken = Range(offset[buffer], offset[buffer] + size[buffer])
                for node in self.covered:
                    self._take(self.partly.data() + node, taken)
                    if node < self.leaves:
                        self._take(self.whole.data() + node, taken)
                for node in self.above:
                    self._take(self.partly.data() + node, taken)
                done += 1
        return done

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _locate(self, start: i32, end: i32) -> cython.int:
        """Find the nodes that tile `[start, end)`, and their ancestors."""
        self.covered.clear()
        self.above.clear()
        start += self.leaves
        end += self.leaves
        low: i32 = start
        high: i32 = end
        level: i32 = 0
        while self.leaves >> level:
            if low < high and low & 1:
                self.covered.push_back(low)
                low += 1
            if low < high and high & 1:
                high -= 1
                self.covered.push_back(high)
            low, high = low >> 1, high >> 1
            cuts_start: cython.bint = start >> level << level != start
            if cuts_start:
                self.above.push_back(start >> level)
            if end >> level << level != end and not (cuts_start and start >> level == end >> level):
                self.above.push_back(end >> level)
            level += 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _lowest_gap(self, size: i64, alignment: i64) -> i64:
        self.cursors.clear()
        for node in self.covered:
            self._add_cursor(self.partly.data() + node)
        for node in self.above:
            self._add_cursor(self.whole.data() + node)
        offset: i64 = 0
        tried: i64 = -1
        steps: i64 = 0
        while offset != tried:
            tried = offset
            for index in range(self.cursors.size()):
                cursor = self.cursors.data() + index
                while cursor.at != cursor.stop and cursor.at.low < offset + size:
                    offset = max(offset, cursor.at.high)
                    cursor.at += 1
                    steps += 1
            steps += self.cursors.size()
            if alignment > 1:
                offset += (alignment - offset % alignment) % alignment
        self.work += 2 * steps
        return offset

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def _add_cursor(self, ranges: cython.pointer(vector[Range])) -> cython.int:
        if not ranges.empty():
            self.cursors.push_back(Cursor(ranges.data(), ranges.data() + ranges.size()))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _take(self, ranges: cython.pointer(vector[Range]), taken: Range) -> cython.int:
        """Add a range, merged with those that it touches."""
        items = ranges.data()
        count: i32 = ranges.size()
        first: i32 = 0
        last: i32 = count
        while first < last:
            middle = (first + last) >> 1
            if items[middle].high < taken.low:
                first = middle + 1
            else:
                last = middle
        while last < count and items[last].low <= taken.high:
            taken = Range(min(taken.low, items[last].low), max(taken.high, items[last].high))
            last += 1
        self.work += 20
        if first == last:
            ranges.insert(ranges.begin() + first, taken)
        else:
            items[first] = taken
            ranges.erase(ranges.begin() + first + 1, ranges.begin() + last)
        if last != first + 1:
            self.work += (count - last) >> 2
