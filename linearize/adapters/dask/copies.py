"""A plan in which some tasks run again, so that their results need not be kept.

`fit` chooses the runs. Each further one becomes a task of its own under a new key, and a reader is
pointed at the run that it is to read. The result is an ordinary Dask graph, for any scheduler, and
computes the same because only repeatable tasks are copied.
"""

from typing import Any

import numpy as np

from linearize.adapters.dask.plan import JobPlan
from linearize.adapters.dask.sizing.estimates import Basis, Estimates
from linearize.adapters.dask.task_graph import TaskGraph, rewired, suffixed
from linearize.fitting.api import Fit, closest_fit
from linearize.graph.budgets import Budget, Share
from linearize.graph.csr import Csr, Mask

# A unit of this search takes about 25 ns, so it gets about 1% of the job's expected time.
_WORK_PER_COST, _MOST_WORK = 0.0004, 100_000_000
_NO_HURRY = 86_400  # seconds; with any time limit, `fit` does not search again after a miss


def choose_runs(plan: JobPlan, repeatable: Mask, aim: Budget, max_extra_cost: Share | None) -> Fit:
    """Return the fit closest to `aim`. Its op `i` is step `i` of the plan, and makes tensor `i`."""
    tasks, sizes = plan.tasks, plan.sizes
    # A result of unknown size is most often a reduction's. If it has one reader it can be made
    # just before that, and would gain nothing by a copy, so it counts only while it is made.
    is_brief = (sizes.estimates.basis == Basis.UNKNOWN) & (tasks.readers.lengths() <= 1)
    repeatable = repeatable.copy()
    repeatable[tasks.results] = False
    graph = plan.graph_of(
        plan.order,
        size=sizes.size * ~is_brief,
        workspace=sizes.estimates.workspace + sizes.size * (is_brief & (sizes.base < 0)),
        repeatable=repeatable,
    )
    work = int(min(_WORK_PER_COST * plan.costs().sum(), _MOST_WORK))
    return closest_fit(
        graph, aim, max_extra_cost=max_extra_cost, means=["recomputation"],
        options={"recomputation": {"work": work}}, time_limit=_NO_HURRY,
    )  # fmt: skip


def with_copies(plan: JobPlan, found: Fit) -> JobPlan:
    """Return the plan of the runs that `choose_runs` has found for this one."""
    old, first, ops = plan.tasks, plan.sizes.estimates, list(found.graph.ops.values())
    step = {op.outputs[0]: at for at, op in enumerate(ops)}
    tensors, origins = found.graph.tensors, found.tensor_origins
    origin: list[Any] = [origins[name].original if name in origins else name for name in step]
    keys, nodes, runs = [], [], [0] * len(old)
    for op, task in zip(ops, origin, strict=True):
        key = old.keys[task]
        runs[task] += 1
        while runs[task] > 1 and key in old.number:
            key = suffixed(key, f"run{runs[task]}")
        keys.append(key)
        reads = {old.keys[origin[step[name]]]: keys[step[name]] for name in op.inputs}
        nodes.append(rewired(old.nodes[task], key, reads))
    readers = np.repeat(np.arange(len(ops)), [len(op.inputs) for op in ops])
    read = np.array([step[name] for op in ops for name in op.inputs])
    results = [old.keys[task] for task in old.results]
    tasks = TaskGraph(keys, nodes, Csr.from_pairs(readers, read, len(ops)), results, old.absent)
    tasks.literal = old.literal[origin]
    tasks.originals = {k: old.keys[t] for k, t in zip(keys, origin, strict=True) if runs[t] > 1}
    first_run = np.array([tasks.number[key] for key in old.keys] + [-1])
    estimates = Estimates(*(column[origin] for column in first))._replace(
        base=np.array([step.get(tensors[name].alias_of, -1) for name in step]),
        parent=first_run[first.parent[origin]],
    )
    return plan.replaced(tasks, estimates)
