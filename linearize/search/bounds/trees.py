"""The tree bound: keep one successor of each op, and solve the in-forest that is left exactly.

Dropping edges and freeing storages sooner can only lower the optimum. The reductions turn a forest
into a single chain (Liu 1987), whose peak is that lower optimum.
"""

from collections.abc import Generator

import numpy as np

from linearize.graph.arrays import Arrays, Ints
from linearize.graph.csr import is_among, keys
from linearize.graph.memory import steps_of
from linearize.search.problem import Problem
from linearize.search.reduction import reduce

_LONGEST_ALIAS_CHAIN = 32  # a storage that is passed on further is freed early, which is safe


def tree_bound(arrays: Arrays, preference: Ints) -> Generator[int, None, int]:
    """Each op keeps its successor of highest `preference`. Yields work; returns the bound.

    A storage stays live only along the kept edges, while they lead to ops that touch it. One
    that goes nowhere that way counts as a workspace of its producer and of the ops that read it.
    """
    count = arrays.op_count
    by_preference = np.argsort(preference, kind="stable")
    choice = np.full(count, -1, np.int32)
    np.maximum.at(choice, arrays.preds.items, steps_of(by_preference)[arrays.preds.rows()])
    parent = np.where(choice < 0, -1, by_preference[choice])

    storages, users = arrays.users.rows(), arrays.users.items
    touches = keys(storages, users)
    end = arrays.producer.copy()
    moving = np.flatnonzero(end >= 0)
    for _ in range(_LONGEST_ALIAS_CHAIN):
        moving = moving[is_among(keys(moving, parent[end[moving]]), touches)]
        end[moving] = parent[end[moving]]
    yield 400_000 + 60 * len(touches)

    made, kept = arrays.producer >= 0, arrays.kept > 0
    held = made & (kept | (end != arrays.producer))
    delta = np.zeros(count, np.int64)
    np.add.at(delta, arrays.producer[held], arrays.size[held])
    hill = delta + arrays.workspace
    np.subtract.at(delta, end[held & ~kept], arrays.size[held & ~kept])
    inputs = arrays.columns.inputs
    direct = arrays.columns.alias_of[inputs.items] < 0  # an alias may be read before its storage
    reads = keys(arrays.tensor_storage[inputs.items[direct]], inputs.rows()[direct])
    is_read = is_among(touches, np.sort(reads))
    passing = ~held[storages] & (is_read | (arrays.producer[storages] == users))
    np.add.at(hill, users[passing], arrays.size[storages[passing]])

    node, children = steps_of(arrays.given), np.flatnonzero(parent >= 0)
    nothing = np.empty(0, np.int64)
    edges = (node[parent[children]], node[children])
    hill, delta = hill[arrays.given], delta[arrays.given]
    forest = Problem.build(0, hill, delta, edges, (nothing, nothing), nothing)
    reduction = yield from reduce(forest, 0)
    chain = reduction.problem
    return max(reduction.floor, chain.peak(chain.identity()) if chain.is_chain else 0)
