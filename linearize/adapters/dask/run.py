"""`compute` and `get`: Dask's own, in a low-memory order and within a budget.

`get` is a Dask scheduler that wraps another. It changes only when and where tasks start, never
what they read, so the results are those of the wrapped scheduler.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import dask
import dask.multiprocessing
import dask.order
import dask.threaded
from dask.base import get_scheduler, unpack_collections

from linearize.adapters.dask._compat import HLGExpr, is_caller
from linearize.adapters.dask.cluster.submit import cluster_of, run_remotely
from linearize.adapters.dask.local.schedulers import is_local, run_locally
from linearize.adapters.dask.plan import JobPlan
from linearize.adapters.dask.sizing.estimates import Stated
from linearize.adapters.dask.sizing.metadata import ArrayMetadata
from linearize.adapters.dask.task_graph import TaskGraph
from linearize.graph.budgets import Budget
from linearize.graph.memory import Order


def compute(
    *collections: Any,
    budget: Budget | None = None,
    sizes: Stated = None,
    order: Order | None = None,
    traverse: bool = True,
    optimize_graph: bool = True,
    scheduler: Any = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Return what `dask.compute` does, holding fewer chunks in memory on the way.

    Tasks run in parallel as far as `budget` allows: bytes, a size such as "2GiB", a share
    of Dask's own peak such as "50%", or "min". The default is the scheduled peak and room for each
    worker. A budget that no order can meet raises `BudgetError` before any task runs; one that
    turns out too small is warned of. `sizes` is as for `to_graph`. `order` lists the keys of the
    unoptimised graph, as `schedule` does, and replaces the search. The rest goes to Dask.

    >>> import dask.array as da
    >>> compute(da.arange(10, chunks=2).sum(), budget="1MB")
    (np.int64(45),)
    """
    found, repack = unpack_collections(*collections, traverse=traverse)
    if not found:
        return collections
    inner = get_scheduler(scheduler=scheduler, collections=found)
    steered = partial(get, budget=budget, sizes=sizes, order=order, scheduler=inner)
    optimize_graph = optimize_graph and order is None
    return repack(dask.compute(*found, scheduler=steered, optimize_graph=optimize_graph, **kwargs))


def get(
    dsk: Any,
    keys: Any,
    *,
    budget: Budget | None = None,
    sizes: Stated = None,
    order: Order | None = None,
    scheduler: Any = None,
    **kwargs: Any,
) -> Any:
    """Return the values of `keys` in a Dask graph, computed as by `compute`.

    This is a Dask scheduler, so it also serves `x.persist(scheduler=get)`, `da.store` and
    `dask.config.set(scheduler=get)`. It runs on `scheduler`: by default the current client, or
    else threads.

    >>> get({"a": 1, "b": (sum, ["a", "a"])}, "b")
    2
    """
    if scheduler is None or is_caller(scheduler):
        configured = dask.config.get("scheduler", None)  # may be this function, or one around it
        with dask.config.set(scheduler=None if is_caller(configured) else configured):
            scheduler = get_scheduler() or dask.threaded.get
    inner = get_scheduler(scheduler=scheduler)
    is_raw = isinstance(dsk, Mapping)
    metadata = ArrayMetadata(
        [dsk] if is_raw else [part.hlg for part in dsk.find_operations(HLGExpr)]
    )

    def make_plan(graph: Any, priority: Any = None) -> JobPlan:
        tasks = TaskGraph(graph, keys, lambda needed: priority or dask.order.order(needed))
        return JobPlan(tasks, metadata, sizes, budget, order)

    if cluster_of(inner) and is_caller(dask.persist):
        kwargs["sync"] = False  # futures, so that the results stay on the workers
    if inner is dask.multiprocessing.get and order is not None:
        kwargs["optimize_graph"] = False
    return (run_locally if is_local(inner) else run_remotely)(inner, dsk, keys, make_plan, kwargs)
