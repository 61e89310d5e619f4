"""Builds an order from its end, around one level of the graph, such as its sources.

Of the level's nodes that are left, the one whose step would be lowest runs last, as in the
smallest-last ordering of Matula and Beck (1983). Minimum cuts place all other nodes between them.
The cuts are nested, as their constraints are, so the order is valid.
"""

from collections.abc import Generator

import numpy as np

from linearize._kernels.construct import OrderBuilder
from linearize.graph.arrays import Ints
from linearize.graph.memory import steps_of
from linearize.search.bounds.cuts import NONE
from linearize.search.bounds.peeling import LastSteps
from linearize.search.construction import NO_LIMIT
from linearize.search.incumbent import Incumbent


def smallest_last(
    incumbent: Incumbent, level: Ints, backward: bool, quota: int
) -> Generator[int, None, OrderBuilder | None]:
    """`level` is a mask of nodes with no path between them. None means that `quota` is too small.

    If `backward`, the order is built from its start. Ties go as in the incumbent.
    """
    problem, direction = incumbent.problem, -1 if backward else 1
    order = incumbent.order[::direction]
    left = order[level[order]][::-1].copy()
    if len(left) < 2 or 2 * len(left) * incumbent.pass_work > quota:
        return None
    cuts, undone = LastSteps(problem, backward), NONE
    earliness = np.zeros(len(problem), np.int32)  # how many of the cuts have the node done
    yield from cuts.valley(left, undone)
    while len(left):
        steps, before = np.empty(0, np.int64), cuts.work
        while len(steps) < len(left):
            found = yield from cuts.measure(left[len(steps) :], incumbent.peak)
            steps = np.append(steps, found)
            if (cuts.work - before) * len(left) ** 2 // (2 * len(steps)) > quota:
                return None
        last = int(steps.argmin())
        undone = np.append(undone, cuts.later.row(left[last]))
        yield from cuts.valley(left, undone)
        earliness += cuts.members()
        undone, left = np.append(undone, left[last]), np.delete(left, last)
        yield from cuts.valley(left, undone)
        earliness += cuts.members()
    order = order[np.argsort(-earliness[order], kind="stable")][::direction].copy()
    builder = OrderBuilder(problem, steps_of(order), NO_LIMIT)
    builder.pull(order)
    yield builder.work + incumbent.pass_work
    return builder
