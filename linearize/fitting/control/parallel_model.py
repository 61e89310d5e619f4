"""A graph as a parallel run sees it.

An op takes the bytes of its outputs and workspace when it starts. A storage is released when all
the ops that touch it have ended. Any number of ops may be in flight.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from linearize._kernels.parallel import start_times
from linearize.graph.arrays import MAX_TOTAL_BYTES, Arrays
from linearize.graph.csr import Csr, Ints, keys
from linearize.graph.memory import steps_of


@dataclass(frozen=True, eq=False)
class ParallelModel:
    """Ops are numbered by their step in `order`. Workspaces count as storages of one user.

    Only the storages that are ever released are listed.
    """

    order: Ints
    preds: Csr
    cost: NDArray[np.float64]
    demand: Ints  # by op: the bytes that it takes
    inputs: int  # the bytes that are live from the start
    size: Ints  # by storage
    users: Csr  # storage -> ops that must end before its release
    releases: Csr  # op -> storages of which it is the last user in the order

    def starts(self, budget: int = MAX_TOTAL_BYTES) -> NDArray[np.float64]:
        """When each op starts if they get memory in order; never, if the order does not fit."""
        starts = start_times(self, budget - self.inputs)
        return np.full(len(self.cost), np.inf) if starts is None else starts

    def duration(self, budget: int = MAX_TOTAL_BYTES) -> float:
        """The time of such a run on any number of workers; without a budget, the critical path."""
        return float((self.starts(budget) + self.cost).max(initial=0))


def parallel_model(arrays: Arrays, order: Ints) -> ParallelModel:
    step, count = steps_of(order), len(order)
    busy = np.flatnonzero(arrays.workspace)
    size = np.concatenate([arrays.size, arrays.workspace[busy]])
    demand = np.zeros(count + 1, np.int64)
    np.add.at(demand, np.concatenate([arrays.producer, busy]), size)

    # An op whose tensor is read ends before that reader does, so it need not be waited for.
    read, storages, users = arrays.columns.inputs.items, arrays.users.rows(), arrays.users.items
    outlived = keys(arrays.tensor_storage[read], arrays.tensor_producer[read])
    waited = ~np.isin(keys(storages, users), outlived, kind="sort")
    storages = np.concatenate([storages[waited], len(arrays.size) + np.arange(len(busy))])
    users = step[np.concatenate([users[waited], busy])]
    released = size > 0
    released[np.flatnonzero(arrays.kept)] = False
    listed, total = released[storages], int(released.sum())
    waits = Csr.from_pairs((np.cumsum(released) - 1)[storages[listed]], users[listed], total)
    return ParallelModel(
        order=order,
        preds=Csr.from_pairs(step[arrays.preds.rows()], step[arrays.preds.items], count),
        cost=arrays.columns.cost[order],
        demand=demand[order],
        inputs=int(demand[-1]),
        size=size[released],
        users=waits,
        releases=Csr.from_pairs(waits.items[waits.ptr[1:] - 1], np.arange(total), count),
    )


def critical_path(arrays: Arrays) -> float:
    return parallel_model(arrays, arrays.given).duration()
