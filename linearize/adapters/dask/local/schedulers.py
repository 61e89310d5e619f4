"""Running a job for one of Dask's local schedulers, on our own loop in place of Dask's.

Where tasks run in other processes or on an unknown executor, each thread of the loop hands that
scheduler one task at a time, so that pickling and remote errors stay Dask's own.
"""

import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import dask
import dask.local
import dask.multiprocessing
import dask.order
import dask.threaded
from dask.callbacks import local_callbacks
from dask.core import flatten
from dask.system import CPU_COUNT
from dask.task_spec import DataNode

from linearize.adapters.dask import _compat
from linearize.adapters.dask.dispatch import Dispatcher
from linearize.adapters.dask.job import Job
from linearize.adapters.dask.local.callbacks import CallbackRelay
from linearize.adapters.dask.local.loop import Execute, TaskPool, call, run_tasks
from linearize.adapters.dask.task_graph import Key

Scheduler = Callable[..., Any]


def is_local(scheduler: Scheduler) -> bool:
    """An executor reaches a scheduler as `partial(get_async, executor.submit, workers)`."""
    local = dask.local.get_sync, dask.threaded.get, dask.multiprocessing.get
    return scheduler in local or getattr(scheduler, "func", None) is dask.local.get_async


def run_locally(scheduler: Scheduler, job: Job, kwargs: dict[str, Any]) -> Any:
    """Return what `scheduler(job.dsk, job.keys, **kwargs)` does."""
    workers, cache = _workers(scheduler, kwargs), _setting("cache", kwargs)
    values = {} if cache is None else cache
    with local_callbacks(kwargs.pop("callbacks", None)) as callbacks, ExitStack() as stack:
        submit, execute = _pool(scheduler, workers, kwargs, stack)
        graph = _compat.tasks_of(job.dsk)
        relay = CallbackRelay(callbacks, graph, stack) if callbacks else None
        plan = job.plan(graph, dask.order.order(graph))
        plan.improve(int(plan.tasks.literal.sum()))
        job.check_budget(plan)
        plan = job.recomputed(plan, workers)
        if relay:
            relay.begin(plan.tasks, set(flatten([job.keys])), values)
        del graph
        dispatcher, rerun = Dispatcher(plan, workers), _setting("rerun_exceptions_locally", kwargs)
        run_tasks(dispatcher, values, submit, execute, relay, bool(rerun))
    plan.check_peak(dispatcher.peak)
    return dask.local.nested_get(job.keys, values)


def _setting(name: str, kwargs: dict[str, Any]) -> Any:
    return dask.config.get(name, None, override_with=kwargs.get(name))


def _workers(scheduler: Scheduler, kwargs: dict[str, Any]) -> int:
    if scheduler is dask.local.get_sync:
        return 1
    if isinstance(scheduler, partial):
        return scheduler.args[1]
    if pool := _setting("pool", kwargs):
        return _compat.pool_size(pool)
    return _setting("num_workers", kwargs) or CPU_COUNT


def _pool(
    scheduler: Scheduler, workers: int, kwargs: dict[str, Any], stack: ExitStack
) -> tuple[Callable[..., Any] | None, Execute]:
    """Return how a task is given to a thread, and how that thread runs it."""
    if scheduler is dask.local.get_sync:
        return None, call
    pool, has_processes = _setting("pool", kwargs), scheduler is dask.multiprocessing.get
    if isinstance(scheduler, partial):
        pool = getattr(scheduler.args[0], "__self__", scheduler)
    if isinstance(pool, ThreadPoolExecutor) and not has_processes:
        return pool.submit, call
    threads = stack.enter_context(closing(TaskPool(workers)))
    if not pool and not has_processes:
        return threads.submit, call
    if not pool:
        kwargs = {**kwargs, "pool": stack.enter_context(_processes(workers, kwargs))}
        kwargs.pop("initializer", None)
    return threads.submit, partial(_run_one, scheduler, kwargs)


def _processes(workers: int, kwargs: dict[str, Any]) -> ProcessPoolExecutor:
    """The pool that Dask would make. Its processes must hash alike, for a shuffle to work."""
    if os.environ.get("PYTHONHASHSEED") in (None, "0"):
        os.environ["PYTHONHASHSEED"] = "6640"
    own = kwargs.get("initializer") or dask.config.get("multiprocessing.initializer", None)
    initializer = partial(dask.multiprocessing.initialize_worker_process, own)
    return ProcessPoolExecutor(workers, dask.multiprocessing.get_context(), initializer)


def _run_one(
    scheduler: Scheduler, kwargs: dict[str, Any], key: Key, node: Any, inputs: dict[Key, Any]
) -> Any:
    graph = {key: node, **{read: DataNode(read, value) for read, value in inputs.items()}}
    plain = {"callbacks": (), "cache": {}, "rerun_exceptions_locally": False}
    return scheduler(graph, key, **{**kwargs, **plain, "optimize_graph": False})
