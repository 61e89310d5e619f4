"""Steering a scheduler that decides for itself, such as `distributed`, through the graph alone.

Priorities state the order. Where they could break the budget, a task also waits for a *gate*: a
task with a tiny result that follows another. The workers need nothing but Dask for either.
"""

import operator
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.system import CPU_COUNT
from dask.task_spec import List, Task, TaskRef

from linearize.adapters.dask.plan import Plan
from linearize.adapters.dask.tasks import Key
from linearize.control import control_edges
from linearize.memory import peak_of, steps_of
from linearize.units import format_size


def run_with_gates(
    scheduler: Callable[..., Any],
    dsk: Any,
    keys: Any,
    make_plan: Callable[[Mapping[Key, Any]], Plan],
    kwargs: dict[str, Any],
) -> Any:
    """Call `scheduler` on a graph that is held to the plan."""
    plan = make_plan(dict(dsk) if isinstance(dsk, Mapping) else dsk.__dask_graph__())
    if plan.is_blind and not plan.is_fixed:
        if plan.budget is not None:
            warnings.warn(
                "the budget is ignored: this job does not tell its sizes, and this scheduler "
                "needs them before the run; pass sizes=",
                stacklevel=2,
            )
        return scheduler(dsk, keys, **kwargs)
    plan.improve()
    plan.check_budget()
    client = getattr(scheduler, "__self__", None)
    workers = sum(client.nthreads().values()) if hasattr(client, "nthreads") else 0
    limit, peak = plan.limit(workers or CPU_COUNT), peak_of(plan.arrays, plan.order)
    if peak > limit:
        warnings.warn(
            f"this job is expected to take {format_size(peak)}, above the budget of "
            f"{format_size(limit)}; raise the budget or use smaller chunks",
            stacklevel=2,
        )
    edges = control_edges(plan.graph, plan.order.tolist(), budget=max(limit, peak))
    return scheduler(_gated(plan, edges, _annotations(dsk)), keys, **kwargs)


def _annotations(dsk: Any) -> dict[str, dict[Key, Any]]:
    return {} if isinstance(dsk, Mapping) else dict(dsk.__dask_annotations__())


def _gated(plan: Plan, edges: list[Any], annotations: dict[str, dict[Key, Any]]) -> HighLevelGraph:
    tasks = plan.tasks
    nodes = dict(zip(tasks.keys, tasks.nodes, strict=True))
    name = f"gate-{tokenize(tasks.keys, edges)}"
    own = annotations.get("priority", {})
    urgency = (0.5 - 0.5 * steps_of(plan.order) / max(1, len(tasks))).tolist()
    priority = {key: own.get(key, 0) + u for key, u in zip(tasks.keys, urgency, strict=True)}
    for before, after in edges:
        if type(tasks.nodes[after]) is not Task and hasattr(tasks.nodes[after], "spec"):
            continue
        gate, key = (name, before), tasks.keys[after]
        nodes[gate] = Task(gate, len, List(TaskRef(tasks.keys[before])))
        priority[gate] = own.get(tasks.keys[before], 0) + 0.75
        nodes[key] = Task(key, operator.getitem, List(nodes[key], TaskRef(gate)), 0)
    lookups = {kind: values.get for kind, values in {**annotations, "priority": priority}.items()}
    return HighLevelGraph({name: MaterializedLayer(nodes, annotations=lookups)}, {name: set()})
