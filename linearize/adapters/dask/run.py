"""`compute` and `get`: Dask's own, in a low-memory order and within a budget.

`get` is a Dask scheduler that wraps another. It changes when and where tasks start, and may run one
without an effect again, so the results are those of the wrapped scheduler.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from typing import Any

import dask
import dask.threaded
from dask.base import get_scheduler, unpack_collections
from dask.highlevelgraph import HighLevelGraph

from linearize.adapters.dask._compat import ClientStandIn, Expr, is_caller
from linearize.adapters.dask.cluster.submit import cluster_of, run_remotely
from linearize.adapters.dask.job import Job, JobOptions, Recompute
from linearize.adapters.dask.local.schedulers import is_local, run_locally
from linearize.adapters.dask.sizing.estimates import Stated
from linearize.errors import LinearizeError
from linearize.graph.budgets import Budget, Share
from linearize.graph.memory import Order


def compute(
    *collections: Any,
    budget: Budget | None = None,
    sizes: Stated = None,
    order: Order | None = None,
    recompute: Recompute | None = None,
    max_extra_cost: Share | None = None,
    traverse: bool = True,
    optimize_graph: bool = True,
    scheduler: Any = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Return what `dask.compute` does, holding fewer chunks in memory on the way.

    Tasks run in parallel as far as `budget` allows: bytes, a size such as "2GiB", a share
    of Dask's own peak such as "50%", or "min". The default is the scheduled peak and room for each
    worker. A budget that cannot be met raises `BudgetError` before the job starts; one that
    turns out too small is warned of. With `recompute`, tasks that have no effect may run again,
    for at most `max_extra_cost`; it may list the names of those that are allowed.

    `sizes` is as for `to_graph`. `order` lists the keys of the unoptimised graph, as `schedule`
    does, and replaces the search. The rest goes to Dask.

    >>> import dask.array as da
    >>> x = da.arange(10_000, chunks=100)
    >>> compute((x - x.min()).max(), budget="8kB", recompute=True)
    (np.int64(9999),)
    """
    if len(collections) == 2 and isinstance(collections[0], Expr | HighLevelGraph):
        raise LinearizeError(
            "compute is no Dask scheduler; pass scheduler=get or scheduler=BudgetScheduler(budget),"
            " both from linearize.adapters.dask, or call compute(job) in place of dask.compute"
        )
    found, repack = unpack_collections(*collections, traverse=traverse)
    if not found:
        return collections
    given = _given(
        budget=budget, sizes=sizes, order=order, recompute=recompute, max_extra_cost=max_extra_cost
    )
    inner = get_scheduler(scheduler=scheduler, collections=found)
    steered = partial(inner, **given) if _is_ours(inner) else partial(get, scheduler=inner, **given)
    optimize_graph = optimize_graph and order is None
    return repack(dask.compute(*found, scheduler=steered, optimize_graph=optimize_graph, **kwargs))


class BudgetScheduler:
    """A Dask scheduler that computes as `compute` does with these arguments.

    It runs on `scheduler`: by default the current client, or else threads. To a library that asks
    Dask whether a cluster is in use, as to choose a file's lock, it answers as that one would.

    >>> import dask.array as da
    >>> with dask.config.set(scheduler=BudgetScheduler("1MB", recompute=True)):
    ...     da.ones(10, chunks=2).sum().compute()
    np.float64(10.0)
    """

    def __init__(
        self,
        budget: Budget | None = None,
        *,
        sizes: Stated = None,
        recompute: Recompute = False,
        max_extra_cost: Share | None = None,
        scheduler: Any = None,
    ) -> None:
        self._options = JobOptions(budget, sizes, None, recompute, max_extra_cost)
        self._scheduler = scheduler

    def __call__(
        self,
        dsk: Any,
        keys: Any,
        *,
        budget: Budget | None = None,
        sizes: Stated = None,
        order: Order | None = None,
        recompute: Recompute | None = None,
        max_extra_cost: Share | None = None,
        scheduler: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Return the values of `keys` in a Dask graph. An argument overrides the scheduler's own.

        >>> get({"a": 1, "b": (sum, ["a", "a"])}, "b")
        2
        """
        given = _given(
            budget=budget, sizes=sizes, order=order, recompute=recompute,
            max_extra_cost=max_extra_cost,
        )  # fmt: skip
        job, inner = Job(dsk, keys, replace(self._options, **given)), self._wrapped(scheduler)
        if cluster_of(inner) and is_caller(dask.persist):
            kwargs["sync"] = False  # futures, so that the results stay on the workers
        return (run_locally if is_local(inner) else run_remotely)(inner, job, kwargs)

    @property
    def __self__(self) -> Any:
        """xarray takes a scheduler for a cluster's if it is a method of a client."""
        if client := cluster_of(self._wrapped()):
            return ClientStandIn(client)
        raise AttributeError("__self__")

    def __eq__(self, other: object) -> bool:
        """Dask chooses a store's lock by comparing the scheduler with a client's `get`."""
        return other is self or other == self._wrapped()

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        given = {field.name: getattr(self._options, field.name) for field in fields(JobOptions)}
        return f"BudgetScheduler({', '.join(f'{k}={v!r}' for k, v in given.items() if v)})"

    def _wrapped(self, scheduler: Any = None) -> Callable[..., Any]:
        """Return the first that is not ours: of those given, the configured one and the client."""
        for choice in (scheduler, self._scheduler, dask.config.get("scheduler", None)):
            if choice is not None and not _is_ours(choice) and not is_caller(choice):
                return get_scheduler(scheduler=choice)
        if "distributed" in sys.modules:
            with suppress(ValueError):  # there is no client
                return get_scheduler(scheduler=sys.modules["distributed"].get_client())
        return dask.threaded.get


get = BudgetScheduler()


def _is_ours(scheduler: Any) -> bool:
    return isinstance(getattr(scheduler, "func", scheduler), BudgetScheduler)


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}
