"""Few control edges that hold every parallel run within a budget, and leave it parallel.

The budget is handed from op to op, as registers are in an allocation. Each op takes its bytes
from the unused budget, or from storages whose users all precede it, and gets an edge where those
are too few. No byte has two owners in any run, so no run exceeds the budget. Which op gets memory
first is a heuristic choice, so several are tried.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from linearize._kernels.parallel import Handover
from linearize.engine.deadline import Deadline
from linearize.fitting.control.chain import chain_edges, named_edges
from linearize.fitting.control.parallel_model import ParallelModel, parallel_model
from linearize.fitting.means import Edge, sooner
from linearize.graph.arrays import Arrays
from linearize.graph.csr import Csr, Ints
from linearize.graph.memory import steps_of

# By what factor an op may start later than it could, if that saves edges.
_SLACKS = (1.0, 1.3, 1.8, 3.0, 8.0)
# How far to move from the low-memory order towards the one that runs long paths first.
_BLENDS = (1 / 256, 1 / 64, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)
_WORK, _LEAST_WORK_PER_OP = 2**25, 400  # for each plan: more finds bytes without a new edge
_SECONDS_AN_OP = 20e-6  # for one plan, which cannot be interrupted, and for adding its edges


def limiting_edges(
    arrays: Arrays, order: Ints, budget: int, keep_order: bool, deadline: Deadline
) -> list[Edge]:
    """Return at most one edge per op, given an order whose peak is within `budget`.

    With `keep_order`, that order stays valid. Of the plans that there is time for, and the edges
    that force the order, the one with the least `critical path * (ops + edges)` is taken.
    """
    count = len(order)
    work_per_op = max(_LEAST_WORK_PER_OP, _WORK // count)
    best, deadline = chain_edges(arrays, order), sooner(deadline, _SECONDS_AN_OP * count)
    least = float(arrays.columns.cost[order].cumsum()[-1]) * (count + len(best[0])), len(best[0])
    plans = _plans(arrays, order, budget, keep_order)
    while not deadline.passed and (found := next(plans, None)):
        plan, latest = found
        tails, heads = Handover().edges(plan, budget - plan.inputs, latest, work_per_op)
        preds = Csr.from_pairs(
            np.append(plan.preds.rows(), heads), np.append(plan.preds.items, tails), count
        )
        score = replace(plan, preds=preds).duration() * (count + len(tails)), len(tails)
        if len(tails) <= count and score < least:
            best, least = (plan.order[tails], plan.order[heads]), score
    return named_edges(arrays, *best)


def _plans(
    arrays: Arrays, order: Ints, budget: int, keep_order: bool
) -> Iterator[tuple[ParallelModel, np.ndarray]]:
    """Yield the ops in the order in which they get memory, and the times by which they should."""
    plans = [model := parallel_model(arrays, order)]
    if not keep_order and (quickest := _quickest(arrays, model, budget)) is not model:
        plans.append(quickest)
    for plan in plans:
        starts = plan.starts(budget)
        for slack in _SLACKS:
            yield plan, starts * slack
    if not keep_order:  # if ops get memory in the order of their starts, none is late
        steps = np.argsort(starts, kind="stable")
        yield parallel_model(arrays, plan.order[steps]), starts[steps]


def _quickest(arrays: Arrays, model: ParallelModel, budget: int) -> ParallelModel:
    """Blend the order with one that puts the longest paths first, for as long as it fits."""
    count = len(model.order)
    # The start times in the mirror image are the longest paths that remain after each op.
    mirror = Csr.from_pairs(count - 1 - model.preds.items, count - 1 - model.preds.rows(), count)
    after = replace(model, preds=mirror, cost=model.cost[::-1].copy(), demand=0 * model.demand)
    remaining = after.starts()[::-1] + model.cost
    urgent = steps_of(np.argsort(-remaining, kind="stable"))
    best, least = model, model.duration(budget)
    for blend in _BLENDS:
        steps = np.argsort((1 - blend) * np.arange(count) + blend * urgent, kind="stable")
        plan = parallel_model(arrays, model.order[steps])
        if (length := plan.duration(budget)) == np.inf:
            break
        if length < least:
            best, least = plan, length
    return best
