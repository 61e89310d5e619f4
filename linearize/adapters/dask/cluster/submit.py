"""Sending a job to a cluster, or to a scheduler that we know nothing of.

Admission control is preferred, since it measures sizes and counts replicas. It needs this package
on the scheduler. Any other job gets gates.
"""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any
from uuid import uuid4

import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.system import CPU_COUNT
from dask.task_spec import Task, TaskRef
from dask.utils import key_split

from linearize.adapters.dask._compat import HLGExpr
from linearize.adapters.dask.cluster.gates import Annotations, annotated, run_with_gates
from linearize.adapters.dask.job import Job
from linearize.adapters.dask.plan import JobPlan, tasks_in_flight
from linearize.adapters.dask.task_graph import Key


def run_remotely(scheduler: Callable[..., Any], job: Job, kwargs: dict[str, Any]) -> Any:
    """Return what `scheduler(job.dsk, job.keys, **kwargs)` does, if it is not Dask's local one."""
    dsk, keys = job.dsk, job.keys
    source = HLGExpr(dsk) if isinstance(dsk, HighLevelGraph) else dsk
    annotations = {} if isinstance(source, Mapping) else source.__dask_annotations__()
    plan = job.plan(source, sampler=partial(_sample, scheduler, annotations, kwargs))
    if not len(plan.tasks):
        return scheduler(dsk, keys, **kwargs)
    client = cluster_of(scheduler)
    can_withhold = client and _can_withhold(client, annotations, kwargs)
    if plan.is_unsized and not plan.is_fixed and not can_withhold:
        if plan.budget is not None:
            warnings.warn(
                "the budget is ignored: this job does not tell its sizes, and this scheduler "
                "needs them before the run; pass sizes=",
                stacklevel=2,
            )
        return scheduler(dsk, keys, **kwargs)
    job.check_budget(plan)
    workers = tasks_in_flight(sum(client.nthreads().values())) if client else CPU_COUNT
    if client and job.options.recompute:
        _take_times(client, plan)
    plan.improve_for_cluster() if client else plan.improve()
    given, plan = plan, job.recomputed(plan, workers)
    for values in annotations.values():
        values |= {k: values[old] for k, old in plan.tasks.originals.items() if old in values}
    if not can_withhold:
        return run_with_gates(scheduler, keys, plan, annotations, workers, kwargs)
    if plan is not given:
        dsk = annotated(dict(zip(plan.tasks.keys, plan.tasks.nodes, strict=True)), annotations)
    run = partial(scheduler, dsk, keys, **kwargs)
    return _run_with_admission(client, plan, run, kwargs.get("sync", True))


def cluster_of(scheduler: Callable[..., Any]) -> Any:
    """Return the client whose `get` this is, or None for another scheduler."""
    client = getattr(scheduler, "__self__", None)
    return client if hasattr(client, "nthreads") else None


def _sample(
    scheduler: Callable[..., Any],
    annotations: Annotations,
    kwargs: dict[str, Any],
    nodes: dict[Key, Any],
) -> list[tuple[int, int]]:
    """Run some tasks where the job will, since the client may not reach their data."""

    def sizeof(value: Any) -> int:  # Dask's own holds the types it has seen, and may not pickle
        return import_module("dask.sizeof").sizeof(value)

    name = f"sizeof-{uuid4().hex}"
    sizes = {(name, i): Task((name, i), sizeof, TaskRef(key)) for i, key in enumerate(nodes)}
    kwargs = {name: value for name, value in kwargs.items() if name != "sync"}
    found = scheduler(annotated(nodes | sizes, annotations), list(sizes), **kwargs)
    return [(size, -1) for size in found]


def _take_times(client: Any, plan: JobPlan) -> None:
    """Give the plan the mean time of each kind of task that the cluster has run before."""

    def durations(dask_scheduler: Any) -> dict[str, float]:  # nested, so that it is sent by value
        return {name: kind.duration_average for name, kind in dask_scheduler.task_prefixes.items()}

    seconds, time = client.run_on_scheduler(durations), plan.sizes.estimates.time
    known = np.array([seconds.get(key_split(key), -1) for key in plan.tasks.keys])
    time[:] = np.where((time < 0) & (known >= 0), 1e9 * known, time)


def _can_withhold(client: Any, annotations: Annotations, kwargs: dict[str, Any]) -> bool:
    """Whether the scheduler can hold this job's tasks back."""

    def version(dask_scheduler: Any = None) -> str | None:  # nested, so that it is sent by value
        # Such a timeout would fail the tasks that are withheld.
        if getattr(dask_scheduler, "no_workers_timeout", None) is None:
            with suppress(ImportError):
                import_module("linearize.adapters.dask.cluster.admission")
                return import_module("linearize").__version__
        return None

    if "priority" in annotations or kwargs.get("actors") or kwargs.get("asynchronous"):
        return False
    return client.run_on_scheduler(version) == version()


def _run_with_admission(client: Any, plan: JobPlan, run: Callable[[], Any], waits: bool) -> Any:
    from linearize.adapters.dask.cluster.admission import AdmissionPlugin  # needs distributed

    plugin = AdmissionPlugin(plan, client.id, outlives_call=not waits)
    client.register_plugin(plugin)
    try:
        results = run()
    except BaseException:
        _detach(client, plugin.name)
        raise
    if waits:
        plan.check_peak(_detach(client, plugin.name))
    return results


def _detach(client: Any, name: str) -> int:
    def detach(dask_scheduler: Any) -> int:
        return dask_scheduler.plugins[name].detach() if name in dask_scheduler.plugins else 0

    return client.run_on_scheduler(detach) if client.status == "running" else 0
