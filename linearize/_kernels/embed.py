"""Places nodes on a line so that those which share bytes are near one another.

This is power iteration on the graph's weighted adjacency, as in spectral graph drawing. The places
only suggest an order, so their quality cannot make a result wrong.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.linearize._kernels.base import degree, i32, i64, int32s, p32
from cython.cimports.linearize._kernels.containers import vector
from cython.cimports.linearize._kernels.dag import Dag, dag_of


def relax(problem: Any, places: Any, rounds: i32, hub: i32) -> Any:
    """Move each node to the mean of its neighbours, weighted by bytes, `rounds` times over.

    From noise this tends to the Fiedler vector, whose prefixes are the cuts of a spectral
    bisection; after a few rounds it only gathers clusters. A node with more than `hub` edges,
    such as a final sum, would pull all others together, so its edges are left out.
    """
    dag: Dag = dag_of(problem)
    result = np.empty(dag.count, np.int32)
    given: p32 = int32s(places, dag.count)
    out: p32 = int32s(result, dag.count)
    place = vector[cython.double](dag.count)
    weighted_sum = vector[cython.double](dag.count)
    total_weight = vector[cython.double](dag.count)
    weight: cython.double
    with cython.nogil:
        for node in range(dag.count):
            place[node] = given[node]
        for _ in range(rounds):
            for node in range(dag.count):
                weighted_sum[node], total_weight[node] = place[node], 1
            for node in range(dag.count):
                fan: i32 = degree(dag.succs, node)
                if not 0 < fan <= hub:
                    continue
                weight = max(dag.delta[node], dag.hill[node] // 8) / cython.cast(cython.double, fan)
                for other in dag.succs.items[dag.succs.ptr[node] : dag.succs.ptr[node + 1]]:
                    if degree(dag.preds, other) <= hub:
                        weighted_sum[node] += weight * (place[other] + place[node] / 4)
                        weighted_sum[other] += weight * (place[node] + place[other] / 4)
                        total_weight[node] += weight * 1.25
                        total_weight[other] += weight * 1.25
            for group in range(dag.group_count):
                sharers: i32 = degree(dag.users, group)
                if sharers > hub:
                    continue
                weight = dag.refund[group] / cython.cast(cython.double, sharers)
                centre: cython.double = 0
                for user in dag.users.items[dag.users.ptr[group] : dag.users.ptr[group + 1]]:
                    centre += place[user]
                for user in dag.users.items[dag.users.ptr[group] : dag.users.ptr[group + 1]]:
                    weighted_sum[user] += weight * centre / sharers
                    total_weight[user] += weight
            low: cython.double = 1e300
            high: cython.double = -1e300
            for node in range(dag.count):
                place[node] = weighted_sum[node] / total_weight[node]
                low, high = min(low, place[node]), max(high, place[node])
            weight = 1e9 / (high - low) if high > low else 0
            for node in range(dag.count):
                place[node] = (place[node] - low) * weight
        for node in range(dag.count):
            out[node] = cython.cast(i64, place[node])
    return result
