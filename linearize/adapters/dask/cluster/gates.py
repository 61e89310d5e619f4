"""Steering a scheduler through the graph alone, where we cannot choose its next task.

Priorities state the order. The budget becomes control edges, after which no parallel run exceeds
it. Dask has only data edges, so each is a *gate*: a task with a tiny result that reads the earlier
task, and that the later one reads and ignores. The workers need nothing but Dask for either.
"""

import operator
import warnings
from collections.abc import Callable
from typing import Any
from uuid import uuid4

from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import List, Task, TaskRef

from linearize._support.units import format_size
from linearize.adapters.dask.plan import JobPlan
from linearize.adapters.dask.sizing.estimates import Basis
from linearize.adapters.dask.task_graph import Key, TaskGraph, rewired, suffixed
from linearize.fitting.control import control_edges
from linearize.graph.memory import steps_of

Annotations = dict[str, dict[Key, Any]]

# Gates go before tasks. Both are below 1, so that the caller's own priorities come first.
_TASK_PRIORITY, _GATE_PRIORITY = 0.5, 0.75
_TINY = 256  # a result of at most this many bytes is its own gate


def run_with_gates(
    scheduler: Callable[..., Any],
    keys: Any,
    plan: JobPlan,
    annotations: Annotations,
    workers: int,
    kwargs: dict[str, Any],
) -> Any:
    """Call `scheduler` on a graph that is held to the plan."""
    limit, peak = plan.limit(workers), plan.peak()
    if peak > limit:
        warnings.warn(
            f"this job is expected to take {format_size(peak)}, above the budget of "
            f"{format_size(limit)}; raise the budget or use smaller chunks",
            stacklevel=2,
        )
    edges = control_edges(plan.graph, plan.order.tolist(), budget=max(limit, peak))
    names = _new_names(plan.tasks)
    return scheduler(_gated(plan, edges, annotations, names), _renamed(keys, names), **kwargs)


def _new_names(tasks: TaskGraph) -> dict[Key, Key]:
    """A cluster takes equal keys for equal tasks, and would mix the gates of different runs.

    A peer-to-peer shuffle finds its barrier by name, so a job with one keeps its keys.
    """
    if any(node.block_fusion for node in tasks.nodes):
        return {key: key for key in tasks.keys}
    run = uuid4().hex
    return {key: suffixed(key, run) for key in tasks.keys}


def _renamed(keys: Any, names: dict[Key, Key]) -> Any:
    return [_renamed(key, names) for key in keys] if type(keys) is list else names.get(keys, keys)


def _gated(
    plan: JobPlan, edges: list[Any], annotations: Annotations, names: dict[Key, Key]
) -> HighLevelGraph:
    tasks, sizes, keys = plan.tasks, plan.sizes, list(names.values())
    nodes = {key: rewired(node, key, names) for key, node in zip(keys, tasks.nodes, strict=True)}
    annotations = {
        kind: {names[key]: value for key, value in values.items() if key in names}
        for kind, values in annotations.items()
    }
    name = f"gate-{uuid4().hex}"
    own = annotations.get("priority", {})
    urgency = (_TASK_PRIORITY * (1 - steps_of(plan.order) / len(tasks))).tolist()
    priority = {key: own.get(key, 0) + u for key, u in zip(keys, urgency, strict=True)}
    is_tiny = (sizes.size <= _TINY) & (sizes.base < 0) & (sizes.estimates.basis == Basis.KNOWN)
    for before, after in edges:
        key, gate = keys[after], keys[before]
        # A worker awaits a coroutine, and the scheduler reads a shuffle off its barrier, only
        # if no other task wraps it.
        if nodes[key].is_coro or nodes[key].block_fusion or tasks.literal[[before, after]].any():
            continue
        if not is_tiny[before]:
            nodes[name, before] = Task((name, before), len, List(TaskRef(gate)))
            priority[name, before] = own.get(gate, 0) + _GATE_PRIORITY
            gate = name, before
        nodes[key] = Task(key, operator.getitem, List(nodes[key], TaskRef(gate)), 0)
    return annotated(nodes, {**annotations, "priority": priority})


def annotated(nodes: dict[Key, Any], annotations: Annotations) -> HighLevelGraph:
    """Return a graph that takes the annotations of its keys to a cluster."""
    name = f"linearize-{uuid4().hex}"
    lookups = {kind: values.get for kind, values in annotations.items()}
    return HighLevelGraph({name: MaterializedLayer(nodes, annotations=lookups)}, {name: set()})
