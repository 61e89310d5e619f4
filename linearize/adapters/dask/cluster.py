"""A job on a cluster or a foreign scheduler: steered from inside where it can be, else by gates."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from dask._expr import HLGExpr
from dask.highlevelgraph import HighLevelGraph
from dask.system import CPU_COUNT

from linearize.adapters.dask.gates import Annotations, run_with_gates
from linearize.adapters.dask.plan import MakePlan, Plan, tasks_in_flight


def run_remotely(
    scheduler: Callable[..., Any], dsk: Any, keys: Any, make_plan: MakePlan, kwargs: dict[str, Any]
) -> Any:
    """Return what `scheduler(dsk, keys, **kwargs)` does, for one that is not Dask's local one."""
    source = HLGExpr(dsk) if isinstance(dsk, HighLevelGraph) else dsk
    annotations = {} if isinstance(source, Mapping) else source.__dask_annotations__()
    plan = make_plan(source if isinstance(source, Mapping) else source.__dask_graph__(), None)
    if not len(plan.tasks):
        return scheduler(dsk, keys, **kwargs)
    client = cluster_of(scheduler)
    takes_turns = client and _takes_turns(client, annotations, kwargs)
    if plan.is_blind and not plan.is_fixed and not takes_turns:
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
    if takes_turns:
        return _run_in_turns(client, plan, partial(scheduler, dsk, keys, **kwargs))
    workers = tasks_in_flight(sum(client.nthreads().values()))
    return run_with_gates(scheduler, keys, plan, annotations, workers, kwargs)


def cluster_of(scheduler: Callable[..., Any]) -> Any:
    """Return the client whose `get` this is, or None for another scheduler."""
    client = getattr(scheduler, "__self__", None)
    return client if hasattr(client, "nthreads") else None


def _takes_turns(client: Any, annotations: Annotations, kwargs: dict[str, Any]) -> bool:
    """Whether the scheduler can hold this job's tasks back for as long as the call lasts."""

    def version(dask_scheduler: Any = None) -> str | None:  # nested, so that it is sent by value
        # Such a timeout would fail the tasks that are held.
        if getattr(dask_scheduler, "no_workers_timeout", None) is not None:
            return None
        if not all(map(find_spec, ("linearize", "linearize.adapters.dask.turns"))):
            return None
        return import_module("linearize").__version__

    if "priority" in annotations or kwargs.get("actors") or not kwargs.get("sync", True):
        return False
    return not kwargs.get("asynchronous") and client.run_on_scheduler(version) == version()


def _run_in_turns(client: Any, plan: Plan, run: Callable[[], Any]) -> Any:
    from linearize.adapters.dask.turns import Turns  # needs distributed, which Dask does not

    turns = Turns(plan, client.id)
    client.register_plugin(turns)
    try:
        results = run()
    finally:
        peak = client.run_on_scheduler(_let_go, turns.name) if client.status == "running" else 0
    plan.check_peak(peak)
    return results


def _let_go(name: str, dask_scheduler: Any) -> int:
    turns = dask_scheduler.plugins.get(name)
    return turns.let_go() if turns else 0
