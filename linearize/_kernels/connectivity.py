"""Finds vertices of a hypergraph that no small cut parts, by a maximum adjacency order.

Visit next the vertex that shares most weight with the visited ones. At any moment, a cut between
the last visited vertex and another one is at least the weight that the other shares (Nagamochi and
Ibaraki 1992; for hypergraphs, Klimmek and Wagner 1996).
"""

from typing import Any

import cython
from cython.cimports.libcpp.utility import pair
from cython.cimports.linearize._kernels.base import i32, i64, int64s, rows_of
from cython.cimports.linearize._kernels.containers import int32_array, priority_queue, vector


def tied_pairs(pins: Any, edges_of: Any, weights: Any, least: i64) -> tuple[Any, Any]:
    """Return some pairs of vertices that only cuts of weight `least` or more can part."""
    count: i32 = len(edges_of.ptr) - 1
    edge_count: i32 = len(weights)
    members, edges = rows_of(pins, edge_count), rows_of(edges_of, count)
    weight = int64s(weights, edge_count)
    shared = vector[i64](count)  # -1 once visited
    is_met = vector[cython.char](edge_count)
    queue = priority_queue[pair[i64, i32]]()
    firsts, seconds = vector[i32](), vector[i32]()
    with cython.nogil:
        for start in range(count):
            queue.push(pair[i64, i32](0, start))
            while not queue.empty():
                vertex: i32 = queue.top().second
                queue.pop()
                if shared[vertex] < 0:
                    continue
                shared[vertex] = -1
                for edge in edges.items[edges.ptr[vertex] : edges.ptr[vertex + 1]]:
                    if is_met[edge]:
                        continue
                    is_met[edge] = 1
                    for other in members.items[members.ptr[edge] : members.ptr[edge + 1]]:
                        if shared[other] >= 0:
                            shared[other] += weight[edge]
                            queue.push(pair[i64, i32](shared[other], other))
                            if shared[other] >= least:
                                firsts.push_back(vertex)
                                seconds.push_back(other)
    return int32_array(firsts), int32_array(seconds)
