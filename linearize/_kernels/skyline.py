"""Skyline packing: the lowest stretch of the skyline takes the best buffer that fits in it.

This is the best-fit heuristic of strip packing. A stretch in which no buffer fits is raised to its
lower neighbour. A buffer always lies on top of all that was placed in its span, so no two overlap.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.libcpp.algorithm import nth_element
from cython.cimports.linearize._kernels.base import i32, i64, int32s, int64s, p32
from cython.cimports.linearize._kernels.containers import copy_int32s, copy_int64s, vector

NONE = cython.declare(i32, 0x7FFFFFFF)
WALL = cython.declare(i64, 0x7FFFFFFFFFFFFFFF)

# Of the unplaced buffers under a node of the tree: the best rank with its buffer's span, the
# latest start and the earliest end.
Node = cython.struct(rank=i32, start=i32, end=i32, latest=i32, earliest=i32)


@cython.final
@cython.cclass
class Skyline:
    """Packs one set of buffers, live over the sections `[start, end)`, in any order of priority.

    A k-d tree over (start, end) finds the best buffer within a stretch, so the cost of a packing
    does not depend on how many buffers are live at once. Nothing outside a valley can change it,
    so taking the nearest valley gives the same packing as taking the lowest, with no queue.
    """

    count: i32
    sections: i32
    leaves: i32
    start: vector[i32]
    end: vector[i32]
    size: vector[i64]
    leaf: vector[i32]
    tree: vector[Node]
    # A stretch is known by its first section.
    height: vector[i64]
    right: vector[i32]
    left: vector[i32]
    work = cython.declare(i64, visibility="readonly")

    def __init__(self, start: Any, end: Any, size: Any) -> None:
        self.count, self.sections = len(start), end.max()
        copy_int32s(cython.address(self.start), start, self.count)
        copy_int32s(cython.address(self.end), end, self.count)
        copy_int64s(cython.address(self.size), size, self.count)
        self.leaves = 1 << (len(start) - 1).bit_length()
        self.leaf.resize(self.count)
        self.tree.resize(2 * self.leaves)
        self.right.resize(self.sections + 1)
        self.left.resize(self.sections + 1)
        with cython.nogil:
            self._assign_leaves()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _assign_leaves(self) -> cython.int:
        """Build the k-d tree: halve the buffers by start and by end in turn."""
        keys = vector[i64](self.count)
        for at in range(self.count):
            keys[at] = at
        width: i32 = self.leaves
        by_start: cython.bint = True
        while width > 1:
            for at in range(self.count):
                buffer: i32 = keys[at] & NONE
                key: i64 = self.start[buffer] if by_start else self.end[buffer]
                keys[at] = key << 32 | buffer
            first: i32 = 0
            while first + width // 2 < self.count:
                last: i32 = min(first + width, self.count)
                nth_element(
                    keys.data() + first, keys.data() + first + width // 2, keys.data() + last
                )
                first += width
            width //= 2
            by_start = not by_start
        for at in range(self.count):
            self.leaf[keys[at] & NONE] = self.leaves + at

    def place(self, priority: Any) -> Any:
        """Return the offsets. `priority` lists the buffers, the most urgent first."""
        offsets = np.empty(self.count, np.int64)
        ranked, offset = int32s(priority, self.count), int64s(offsets, self.count)
        with cython.nogil:
            self._reset(ranked)
            waiting: i32 = self.count
            first: i32 = 0
            while waiting:
                level, last = self.height[first], self.right[first]
                before = self.height[self.left[first]] if first else WALL
                if min(before, self.height[last]) < level:
                    first = self.left[first] if before < level else last
                    continue
                rank = self._best_within(first, last)
                if rank == NONE:
                    first = self._set(first, last, min(before, self.height[last]))
                    continue
                buffer = ranked[rank]
                offset[buffer] = level
                waiting -= 1
                self._remove(buffer)
                start, end = self.start[buffer], self.end[buffer]
                if end < last:
                    self._link(end, last, level)
                if first < start:
                    self._link(first, start, level)
                first = self._set(start, end, level + self.size[buffer])
        return offsets

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _reset(self, ranked: p32) -> cython.int:
        for node in range(self.leaves + self.count, 2 * self.leaves):
            self.tree[node] = Node(NONE, 0, 0, -1, NONE)
        for rank in range(self.count):
            start, end = self.start[ranked[rank]], self.end[ranked[rank]]
            self.tree[self.leaf[ranked[rank]]] = Node(rank, start, end, start, end)
        for node in range(self.leaves - 1, 0, -1):
            self._join(node)
        self.height.assign(self.sections + 1, WALL)
        self._link(0, self.sections, 0)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _join(self, node: i32) -> cython.void:
        tree = self.tree.data()
        one, other = 2 * node, 2 * node + 1
        tree[node] = tree[one + (tree[other].rank < tree[one].rank)]
        tree[node].latest = max(tree[one].latest, tree[other].latest)
        tree[node].earliest = min(tree[one].earliest, tree[other].earliest)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _remove(self, buffer: i32) -> cython.void:
        node = self.leaf[buffer]
        self.tree[node] = Node(NONE, 0, 0, -1, NONE)
        while node > 1:
            node >>= 1
            self._join(node)
            self.work += 4

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _best_within(self, first: i32, last: i32) -> i32:
        """Return the best rank of the unplaced buffers that lie within `[first, last)`."""
        tree = self.tree.data()
        stack = cython.declare(i32[64])
        stack[0] = 1
        top: i32 = 1
        best: i32 = NONE
        while top:
            top -= 1
            node = stack[top]
            self.work += 6
            if tree[node].rank >= best or tree[node].latest < first or tree[node].earliest > last:
                continue
            if first <= tree[node].start and tree[node].end <= last:
                best = tree[node].rank
            else:
                better: i32 = 2 * node + (tree[2 * node + 1].rank < tree[2 * node].rank)
                stack[top], stack[top + 1] = better ^ 1, better
                top += 2
        return best

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _set(self, first: i32, last: i32, level: i64) -> i32:
        """Make `[first, last)` a stretch, joined with its equals beside it. Return its start."""
        if self.height[last] == level:
            last = self.right[last]
        if first and self.height[self.left[first]] == level:
            first = self.left[first]
        self._link(first, last, level)
        return first

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _link(self, first: i32, last: i32, level: i64) -> cython.void:
        self.height[first], self.right[first], self.left[last] = level, last, first
        self.work += 10
