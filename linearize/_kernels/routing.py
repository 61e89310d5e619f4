"""Routes a flow from one vertex to many, spread over all the shortest paths.

The passes are those of Brandes's betweenness algorithm (2001), with a weight on each path. Whatever
the weights, the result is a flow: what enters a vertex stays as its demand or leaves by its arcs.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.linearize._kernels.base import Rows, float64s, i32, rows_of
from cython.cimports.linearize._kernels.containers import vector


def route(arcs: Any, source: i32, demands: Any, weights: Any) -> Any:
    """Return the flow through each vertex, if each one that `source` reaches gets its demand.

    A path's share is the product of the positive `weights` of its vertices.
    """
    count: i32 = len(demands)
    if not 0 <= source < count:
        raise ValueError(f"there is no vertex {source}")
    result = np.zeros(count)
    out: Rows = rows_of(arcs, count)
    demand, weight = float64s(demands, count), float64s(weights, count)
    flow = float64s(result, count)
    distance, queue = vector[i32](count, -1), vector[i32](count)
    arriving = vector[cython.double](count)  # the weight of the paths up to a vertex
    leaving = vector[cython.double](count)  # the same with the vertex's own, scaled by distance
    start: i32 = 0
    end: i32 = 1
    with cython.nogil:
        queue[0], distance[source], arriving[source] = source, 0, 1
        while start < end:
            first, start, step = start, end, distance[queue[start]] + 1
            most: cython.double = 0
            for at in range(first, start):
                most = max(most, arriving[queue[at]])
            for at in range(first, start):
                vertex = queue[at]
                paths: cython.double = max(arriving[vertex] / most * weight[vertex], 1e-100)
                leaving[vertex] = paths
                for other in out.items[out.ptr[vertex] : out.ptr[vertex + 1]]:
                    if distance[other] < 0:
                        distance[other], queue[end] = step, other
                        end += 1
                    if distance[other] == step:
                        arriving[other] += paths
        for at in range(end - 1, -1, -1):  # `arriving` becomes the flow per weight of path
            vertex = queue[at]
            step = distance[vertex] + 1
            onward: cython.double = 0
            for other in out.items[out.ptr[vertex] : out.ptr[vertex + 1]]:
                if distance[other] == step:
                    onward += arriving[other]
            flow[vertex] = demand[vertex] + leaving[vertex] * onward
            arriving[vertex] = flow[vertex] / arriving[vertex]
    return result
