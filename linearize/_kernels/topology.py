"""Graphs as compressed sparse rows: building them, topological sorts and reachability.

The methods are the textbook ones: a counting sort, Kahn's algorithm with a heap, and breadth-first
search. None recurses, so the depth of a graph is no limit.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.libcpp.algorithm import sort
from cython.cimports.linearize._kernels.base import i32, i64, int32s, int64s, p32, p64
from cython.cimports.linearize._kernels.containers import priority_queue


def group_pairs(rows: Any, items: Any, count: i32) -> tuple[Any, Any]:
    """Return the offsets and the items of `count` sorted rows, without repeats."""
    pairs: i32 = len(rows)
    if pairs and not 0 <= rows.min() <= rows.max() < count:
        raise IndexError("each pair needs one of the rows")
    offsets, grouped = np.zeros(count + 2, np.int32), np.empty(pairs, np.int32)
    row, item = int32s(rows, pairs), int32s(items, pairs)
    start, out = int32s(offsets, count + 2), int32s(grouped, pairs)
    begin: i32 = 0
    kept: i32 = 0
    with cython.nogil:
        for at in range(pairs):
            start[row[at] + 2] += 1
        for at in range(count):
            start[at + 2] += start[at + 1]
        for at in range(pairs):
            out[start[row[at] + 1]] = item[at]
            start[row[at] + 1] += 1
        for at in range(count):
            end: i32 = start[at + 1]
            for place in range(begin + 1, end):
                if out[place] < out[place - 1]:
                    sort(out + begin, out + end)
                    break
            for place in range(begin, end):
                if kept == start[at] or out[place] != out[kept - 1]:
                    out[kept] = out[place]
                    kept += 1
            start[at + 1], begin = kept, end
    return offsets[: count + 1], grouped[:kept]


def row_numbers(offsets: Any) -> Any:
    """Return the row of each item."""
    count: i32 = max(len(offsets) - 1, 0)
    start: p32 = int32s(offsets, count + 1)
    rows = np.empty(start[count], np.int32)
    out: p32 = int32s(rows, start[count])
    with cython.nogil:
        for row in range(count):
            for at in range(start[row], start[row + 1]):
                out[at] = row
    return rows


def sort_by_rank(succ_ptr: Any, succ: Any, ranks: Any) -> Any:
    """Always run the ready op of lowest rank. Ops on or behind a cycle are left out."""
    count: i32 = len(ranks)
    order = np.empty(count, np.int32)
    waiting = np.bincount(succ, minlength=count).astype(np.int32)
    start: p32 = int32s(succ_ptr, count + 1)
    after: p32 = int32s(succ, start[count])
    rank, out, waits = int32s(ranks, count), int32s(order, count), int32s(waiting, count)
    ready = priority_queue[i64]()
    done: i32 = 0
    op: i32
    with cython.nogil:
        for op in range(count):
            if not waits[op]:
                ready.push(-((cython.cast(i64, rank[op]) << 32) | op))
        while not ready.empty():
            op = -ready.top() & 0x7FFFFFFF
            ready.pop()
            out[done] = op
            done += 1
            for follower in after[start[op] : start[op + 1]]:
                waits[follower] -= 1
                if not waits[follower]:
                    ready.push(-((cython.cast(i64, rank[follower]) << 32) | follower))
    return order[:done]


def distances(edge_ptr: Any, edges: Any, starts: Any) -> Any:
    """Return the fewest edges from one of the distinct `starts` to each node, or -1."""
    result = np.full(len(edge_ptr) - 1, -1, np.int32)
    result[starts] = 0
    pending = np.empty(len(result), np.int32)
    at: i32 = 0
    end: i32 = len(starts)
    pending[:end] = starts
    start: p32 = int32s(edge_ptr, len(result) + 1)
    head: p32 = int32s(edges, start[len(result)])
    distance, queue = int32s(result, len(result)), int32s(pending, len(result))
    with cython.nogil:
        while at < end:
            node = queue[at]
            at += 1
            for edge in range(start[node], start[node + 1]):
                if distance[head[edge]] < 0:
                    distance[head[edge]] = distance[node] + 1
                    queue[end] = head[edge]
                    end += 1
    return result


def reachable(edge_ptr: Any, edges: Any, starts: Any) -> Any:
    """Return a mask of the nodes that the distinct `starts` reach, themselves included."""
    return distances(edge_ptr, edges, starts) >= 0


def longest_paths(pred_ptr: Any, pred: Any, order: Any) -> Any:
    """Return the number of edges on the longest path to each op."""
    count: i32 = len(order)
    depths = np.zeros(count, np.int32)
    start: p32 = int32s(pred_ptr, count + 1)
    before: p32 = int32s(pred, start[count])
    ops, depth = int32s(order, count), int32s(depths, count)
    with cython.nogil:
        for op in ops[:count]:
            for edge in range(start[op], start[op + 1]):
                depth[op] = max(depth[op], depth[before[edge]] + 1)
    return depths


def tree_sizes(pred_ptr: Any, pred: Any) -> Any:
    """Count each node's ancestors once per path to it, up to 2**31. Nodes are in order."""
    count: i32 = len(pred_ptr) - 1
    sizes = np.ones(count, np.int64)
    start: p32 = int32s(pred_ptr, count + 1)
    before: p32 = int32s(pred, start[count])
    size: p64 = int64s(sizes, count)
    with cython.nogil:
        for node in range(count):
            for edge in range(start[node], start[node + 1]):
                size[node] = min(size[node] + size[before[edge]], 0x7FFFFFFF)
    return sizes
