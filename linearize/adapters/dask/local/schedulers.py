"""Running a job for one of Dask's local schedulers.

Where tasks run in this process, our own loop replaces Dask's. Processes, other executors and a few
settings need Dask's loop, which a callback then steers by leaving it only the admitted tasks.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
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

from linearize.adapters.dask import _compat
from linearize.adapters.dask.dispatch import Dispatcher
from linearize.adapters.dask.local.callbacks import CallbackRelay, State
from linearize.adapters.dask.local.loop import TaskPool, run_tasks
from linearize.adapters.dask.plan import JobPlan, MakePlan
from linearize.adapters.dask.sizing.measured import measure
from linearize.adapters.dask.task_graph import Key

Scheduler = Callable[..., Any]

_SPECIAL = ("cache", "rerun_exceptions_locally")  # settings that only Dask's loop has


def is_local(scheduler: Scheduler) -> bool:
    """An executor reaches a scheduler as `partial(get_async, executor.submit, workers)`."""
    local = dask.local.get_sync, dask.threaded.get, dask.multiprocessing.get
    return scheduler in local or getattr(scheduler, "func", None) is dask.local.get_async


def _workers(scheduler: Scheduler, kwargs: dict[str, Any]) -> int:
    if scheduler is dask.local.get_sync:
        return 1
    if isinstance(scheduler, partial):
        return scheduler.args[1]
    if pool := _setting("pool", kwargs):
        return _compat.pool_size(pool)
    return _setting("num_workers", kwargs) or CPU_COUNT


def run_locally(
    scheduler: Scheduler, dsk: Any, keys: Any, make_plan: MakePlan, kwargs: dict[str, Any]
) -> Any:
    """Return what `scheduler(dsk, keys, **kwargs)` does."""
    workers = _workers(scheduler, kwargs)
    with local_callbacks(kwargs.pop("callbacks", None)) as callbacks, ExitStack() as stack:
        pool = _thread_pool(scheduler, workers, kwargs, stack)
        in_process = pool is not None or scheduler is dask.local.get_sync
        if not in_process or any(_setting(name, kwargs) not in (None, False) for name in _SPECIAL):
            steering = _LoopSteering(make_plan, workers)
            kwargs["chunksize"] = 1  # a batch of tasks would hold all of its results at once
            hooks = None, steering.start_state, None, steering.posttask, None
            results = scheduler(dsk, keys, callbacks=[*callbacks, hooks], **kwargs)
            steering.dispatcher.plan.check_peak(steering.dispatcher.peak)
            return results

        graph = _compat.tasks_of(dsk)
        relay = CallbackRelay(callbacks, graph, stack) if callbacks else None
        priority = dask.order.order(graph)
        plan = _prepared(make_plan(graph, priority))
        if relay:
            relay.begin(set(flatten([keys])), priority)
        del priority
        dispatcher = Dispatcher(plan, workers)
        values = run_tasks(dispatcher, pool.submit if pool else None, relay)
    plan.check_peak(dispatcher.peak)
    return dask.local.nested_get(keys, values)


def _setting(name: str, kwargs: dict[str, Any]) -> Any:
    return dask.config.get(name, None, override_with=kwargs.get(name))


def _thread_pool(
    scheduler: Scheduler, workers: int, kwargs: dict[str, Any], stack: ExitStack
) -> TaskPool | ThreadPoolExecutor | None:
    if isinstance(scheduler, partial):
        pool = getattr(scheduler.args[0], "__self__", None)
    elif scheduler is not dask.threaded.get:
        return None
    elif not (pool := _setting("pool", kwargs)):
        return stack.enter_context(closing(TaskPool(workers)))
    return pool if isinstance(pool, ThreadPoolExecutor) else None


def _prepared(plan: JobPlan) -> JobPlan:
    plan.improve(int(plan.tasks.literal.sum()))
    plan.check_budget()
    return plan


class _LoopSteering:
    """Leaves on the ready list of Dask's loop only the tasks that are to start."""

    def __init__(self, make_plan: MakePlan, workers: int) -> None:
        self._make_plan, self._workers = make_plan, workers
        self._inputs: dict[Key, dict[Key, Any]] = {}  # of each running task

    def start_state(self, dsk: dict[Key, Any], state: State) -> None:
        # Only now is the graph final: a cache's callback replaces the tasks that it has.
        plan = _prepared(self._make_plan(dsk, _compat.running_priorities()))
        self.dispatcher = Dispatcher(plan, self._workers, clock=None)
        self._dispatch(state)

    def posttask(self, key: Key, value: Any, dsk: Any, state: State, worker: Any) -> None:
        number = self.dispatcher.plan.tasks.number
        self.dispatcher.finish(number[key], *measure(value, self._inputs.pop(key), number))
        self._dispatch(state)

    def _dispatch(self, state: State) -> None:
        tasks = self.dispatcher.plan.tasks
        for key in _compat.hold_back(state):
            self.dispatcher.offer(tasks.number[key])
        for task in reversed(list(self.dispatcher.take())):
            key = tasks.keys[task]
            self._inputs[key] = {k: state["cache"][k] for k in tasks.nodes[task].dependencies}
            del state["waiting"][key]
            state["ready"].append(key)
