"""A job on this machine: on our own loop where tasks run in this process, and else on Dask's."""

import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import dask
import dask.local
import dask.multiprocessing
import dask.order
import dask.threaded
from dask._task_spec import convert_legacy_graph
from dask.callbacks import Callback, local_callbacks
from dask.core import flatten
from dask.system import CPU_COUNT

from linearize.adapters.dask.dispatch import Dispatcher
from linearize.adapters.dask.observers import Observers, State, hold_back
from linearize.adapters.dask.plan import MakePlan, Plan
from linearize.adapters.dask.sizes import measure
from linearize.adapters.dask.tasks import Key
from linearize.adapters.dask.threads import Threads, run_tasks

Scheduler = Callable[..., Any]

_DASKS_OWN = ("cache", "rerun_exceptions_locally")  # settings that only Dask's loop has


def local_workers(scheduler: Scheduler, kwargs: dict[str, Any]) -> int | None:
    """Return how many tasks one of Dask's local schedulers runs at once, or None for another."""
    if scheduler is dask.local.get_sync:
        return 1
    if isinstance(scheduler, partial) and scheduler.func is dask.local.get_async:  # an executor
        return scheduler.args[1]
    if scheduler not in (dask.threaded.get, dask.multiprocessing.get):
        return None
    if pool := _setting("pool", kwargs):
        return getattr(pool, "_max_workers", None) or len(pool._pool)
    return _setting("num_workers", kwargs) or CPU_COUNT


def run_locally(
    scheduler: Scheduler,
    workers: int,
    dsk: Any,
    keys: Any,
    make_plan: MakePlan,
    kwargs: dict[str, Any],
) -> Any:
    """Return what `scheduler(dsk, keys, **kwargs)` does."""
    with local_callbacks(kwargs.pop("callbacks", None)) as callbacks, ExitStack() as stack:
        pool = _thread_pool(scheduler, workers, kwargs, stack)
        in_process = pool is not None or scheduler is dask.local.get_sync
        if not in_process or any(
            _setting(name, kwargs) not in (None, False) for name in _DASKS_OWN
        ):
            steering = _Steering(make_plan, workers)
            kwargs["chunksize"] = 1  # a batch of tasks would hold all of its results at once
            results = scheduler(dsk, keys, callbacks=[*callbacks, steering._callback], **kwargs)
            steering.dispatcher.plan.check_peak(steering.dispatcher.peak)
            return results

        graph = convert_legacy_graph(dsk if isinstance(dsk, Mapping) else dsk.__dask_graph__())
        observers = Observers(callbacks, graph, stack) if callbacks else None
        priority = dask.order.order(graph)
        plan = _prepared(make_plan(graph, priority))
        if observers:
            observers.begin(set(flatten([keys])), priority)
        del priority
        dispatcher = Dispatcher(plan, workers)
        values = run_tasks(dispatcher, pool.submit if pool else None, observers)
    plan.check_peak(dispatcher.peak)
    return dask.local.nested_get(keys, values)


def _setting(name: str, kwargs: dict[str, Any]) -> Any:
    return dask.config.get(name, None, override_with=kwargs.get(name))


def _thread_pool(
    scheduler: Scheduler, workers: int, kwargs: dict[str, Any], stack: ExitStack
) -> Threads | ThreadPoolExecutor | None:
    if isinstance(scheduler, partial):
        pool = getattr(scheduler.args[0], "__self__", None)
    elif scheduler is not dask.threaded.get:
        return None
    elif not (pool := _setting("pool", kwargs)):
        return stack.enter_context(closing(Threads(workers)))
    return pool if isinstance(pool, ThreadPoolExecutor) else None


def _prepared(plan: Plan) -> Plan:
    plan.improve(int(plan.tasks.literal.sum()))
    plan.check_budget()
    return plan


class _Steering(Callback):
    """Leaves on the ready list of Dask's loop only the tasks that are to start."""

    def __init__(self, make_plan: MakePlan, workers: int) -> None:
        super().__init__()
        self._make_plan, self._workers = make_plan, workers
        self._inputs: dict[Key, dict[Key, Any]] = {}  # of each running task

    def _start_state(self, dsk: dict[Key, Any], state: State) -> None:
        # Only now is the graph final: a cache's callback replaces the tasks that it has. The
        # scheduler has just run `dask.order`, which on small tasks is a sixth of the whole job,
        # and has no other way to share the result.
        plan = _prepared(self._make_plan(dsk, sys._getframe(1).f_locals.get("keyorder")))
        self.dispatcher = Dispatcher(plan, self._workers, clock=None)
        self._dispatch(state)

    def _posttask(self, key: Key, value: Any, dsk: Any, state: State, worker: Any) -> None:
        number = self.dispatcher.plan.tasks.number
        self.dispatcher.finish(number[key], *measure(value, self._inputs.pop(key), number))
        self._dispatch(state)

    def _dispatch(self, state: State) -> None:
        tasks = self.dispatcher.plan.tasks
        for key in hold_back(state):
            self.dispatcher.offer(tasks.number[key])
        for task in reversed(list(self.dispatcher.take())):
            key = tasks.keys[task]
            self._inputs[key] = {k: state["cache"][k] for k in tasks.nodes[task].dependencies}
            del state["waiting"][key]
            state["ready"].append(key)
