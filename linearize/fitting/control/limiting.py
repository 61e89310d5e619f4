"""Few control edges that hold every parallel run within a budget, and leave it parallel."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from linearize._kernels.parallel import Handover
from linearize.fitting.control.chain import chain_edges
from linearize.fitting.control.tasks import Tasks, critical_path, tasks_of
from linearize.graph.arrays import Arrays, Csr, Ints
from linearize.graph.memory import steps_of

# How much later than it could an op may start, if that saves edges.
_SLACKS = (1.0, 1.3, 1.8, 3.0, 8.0)
_BLENDS = (1 / 256, 1 / 64, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)
_WORK, _LEAST_WORK_PER_OP = 2**25, 400  # for each plan


def limiting_edges(arrays: Arrays, order: Ints, budget: int, keep_order: bool) -> tuple[Ints, Ints]:
    """Return tails and heads, at most one per op, given an order whose peak is within `budget`.

    With `keep_order`, that order stays valid. Of several plans, the one with the least
    `critical path * (ops + edges)` is taken.
    """
    count = len(order)
    work_per_op = max(_LEAST_WORK_PER_OP, _WORK // count)
    best = chain_edges(arrays, order)
    tasks = tasks_of(arrays, order)
    least = float(tasks.cost.cumsum()[-1]) * (count + len(best[0])), len(best[0])
    for plan, deadlines in _plans(arrays, tasks, budget, keep_order):
        tails, heads = Handover().edges(plan, budget - plan.inputs, deadlines, work_per_op)
        preds = Csr.from_pairs(
            np.append(plan.preds.rows(), heads), np.append(plan.preds.items, tails), count
        )
        score = critical_path(replace(plan, preds=preds)) * (count + len(tails)), len(tails)
        if len(tails) <= count and score < least:
            best, least = (plan.order[tails], plan.order[heads]), score
    return best


def _plans(
    arrays: Arrays, tasks: Tasks, budget: int, keep_order: bool
) -> Iterator[tuple[Tasks, np.ndarray]]:
    """Yield the ops in the order in which they get memory, and the times by which they should."""
    plans = [tasks]
    if not keep_order and (quickest := _quickest(arrays, tasks, budget)) is not tasks:
        plans.append(quickest)
    for plan in plans:
        starts = plan.starts(budget)
        for slack in _SLACKS:
            yield plan, starts * slack
    if not keep_order:  # in order of time, every deadline is met
        steps = np.argsort(starts, kind="stable")
        yield tasks_of(arrays, plan.order[steps]), starts[steps]


def _quickest(arrays: Arrays, tasks: Tasks, budget: int) -> Tasks:
    """Blend the order with one that puts the longest paths first, for as long as it fits."""
    count = len(tasks.order)
    mirror = Csr.from_pairs(count - 1 - tasks.preds.items, count - 1 - tasks.preds.rows(), count)
    after = replace(tasks, preds=mirror, cost=tasks.cost[::-1].copy(), demand=0 * tasks.demand)
    remaining = after.starts()[::-1] + tasks.cost
    urgent = steps_of(np.argsort(-remaining, kind="stable"))
    best, least = tasks, (tasks.starts(budget) + tasks.cost).max()
    for blend in _BLENDS:
        steps = np.argsort((1 - blend) * np.arange(count) + blend * urgent, kind="stable")
        plan = tasks_of(arrays, tasks.order[steps])
        if (length := (plan.starts(budget) + plan.cost).max()) == np.inf:
            break
        if length < least:
            best, least = plan, length
    return best
