"""Sending a job to a cluster, or to a scheduler that we know nothing of.

Admission control is preferred, since it measures sizes and counts replicas. It needs this package
on the scheduler and a call that waits for its results. Any other job gets gates.
"""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

from dask.highlevelgraph import HighLevelGraph
from dask.system import CPU_COUNT

from linearize.adapters.dask._compat import HLGExpr
from linearize.adapters.dask.cluster.gates import Annotations, run_with_gates
from linearize.adapters.dask.plan import JobPlan, MakePlan, tasks_in_flight


def run_remotely(
    scheduler: Callable[..., Any], dsk: Any, keys: Any, make_plan: MakePlan, kwargs: dict[str, Any]
) -> Any:
    """Return what `scheduler(dsk, keys, **kwargs)` does, for one that is not Dask's local one."""
    source = HLGExpr(dsk) if isinstance(dsk, HighLevelGraph) else dsk
    annotations = {} if isinstance(source, Mapping) else source.__dask_annotations__()
    plan = make_plan(source, None)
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
    plan.check_budget()
    if not client:
        plan.improve()
        return run_with_gates(scheduler, keys, plan, annotations, CPU_COUNT, kwargs)
    plan.improve_for_cluster()
    if can_withhold:
        return _run_with_admission(client, plan, partial(scheduler, dsk, keys, **kwargs))
    workers = tasks_in_flight(sum(client.nthreads().values()))
    return run_with_gates(scheduler, keys, plan, annotations, workers, kwargs)


def cluster_of(scheduler: Callable[..., Any]) -> Any:
    """Return the client whose `get` this is, or None for another scheduler."""
    client = getattr(scheduler, "__self__", None)
    return client if hasattr(client, "nthreads") else None


def _can_withhold(client: Any, annotations: Annotations, kwargs: dict[str, Any]) -> bool:
    """Whether the scheduler can hold this job's tasks back for as long as the call lasts."""

    def version(dask_scheduler: Any = None) -> str | None:  # nested, so that it is sent by value
        # Such a timeout would fail the tasks that are withheld.
        if getattr(dask_scheduler, "no_workers_timeout", None) is None:
            with suppress(ImportError):
                import_module("linearize.adapters.dask.cluster.admission")
                return import_module("linearize").__version__
        return None

    if "priority" in annotations or kwargs.get("actors") or not kwargs.get("sync", True):
        return False
    return not kwargs.get("asynchronous") and client.run_on_scheduler(version) == version()


def _run_with_admission(client: Any, plan: JobPlan, run: Callable[[], Any]) -> Any:
    from linearize.adapters.dask.cluster.admission import AdmissionPlugin  # needs distributed

    plugin = AdmissionPlugin(plan, client.id)
    client.register_plugin(plugin)
    try:
        results = run()
    finally:
        peak = client.run_on_scheduler(_detach, plugin.name) if client.status == "running" else 0
    plan.check_peak(peak)
    return results


def _detach(name: str, dask_scheduler: Any) -> int:
    plugin = dask_scheduler.plugins.get(name)
    return plugin.detach() if plugin else 0
