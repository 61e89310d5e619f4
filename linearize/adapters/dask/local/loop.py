"""Our own loop for running tasks from this process, on threads or one by one.

As in Dask's, a task is ready when its count of missing inputs reaches zero, and a result is freed
when its count of readers does. Only the calling thread changes those counts. Dask's loop cannot be
woken while tasks run, as a rising limit needs, and its state takes more memory than the plan does.
"""

from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from threading import Thread, get_ident
from typing import Any

import numpy as np

from linearize.adapters.dask.dispatch import Dispatcher
from linearize.adapters.dask.local.callbacks import CallbackRelay
from linearize.adapters.dask.sizing.measured import measure
from linearize.adapters.dask.task_graph import Key
from linearize.errors import GraphError, LinearizeError

Execute = Callable[[Key, Any, dict[Key, Any]], Any]  # a task's key, node and inputs -> its result

_POLL = 0.1  # seconds; on Windows, Ctrl-C does not end a wait


class TaskPool:
    """A thread pool without futures, since making one takes longer than a small task."""

    def __init__(self, most: int) -> None:
        if most < 1:
            raise LinearizeError(f"num_workers must be at least 1, not {most}")
        self._most, self._count = most, 0
        self._jobs: SimpleQueue[Any] = SimpleQueue()

    def submit(self, function: Callable[..., None], *arguments: Any) -> None:
        self._jobs.put(partial(copy_context().run, function, *arguments))
        if self._count < self._most:
            Thread(target=self._serve, name=f"linearize-{self._count}").start()
            self._count += 1

    def close(self) -> None:
        """Let each thread end after its present task."""
        for _ in range(self._count):
            self._jobs.put(None)

    def _serve(self) -> None:
        for job in iter(self._jobs.get, None):
            job()


def call(key: Key, node: Any, inputs: dict[Key, Any]) -> Any:
    return node(inputs)


def run_tasks(
    dispatcher: Dispatcher,
    values: dict[Key, Any],
    submit: Callable[..., Any] | None = None,
    execute: Execute = call,
    relay: CallbackRelay | None = None,
    rerun_errors: bool = False,
) -> None:
    """Run a plan through a thread pool's `submit`, or on this thread, and fill in `values`.

    With `rerun_errors`, a task that fails runs again on this thread, for a debugger.
    """
    tasks = dispatcher.plan.tasks
    if absent := [key for key in tasks.absent if key not in values]:
        raise GraphError(f"a task needs the key {absent[0]!r}, which is not in the graph")
    keys, nodes = tasks.keys, tasks.nodes
    values.update((keys[task], nodes[task]()) for task in np.flatnonzero(tasks.literal).tolist())
    read_ptr, reads = (part.data for part in tasks.reads)
    reader_ptr, readers = (part.data for part in tasks.readers)
    waits = tasks.missing_inputs()
    unread = tasks.readers.lengths()
    unread[tasks.results] += 1
    for task in np.flatnonzero((waits == 0) & ~tasks.literal).tolist():
        dispatcher.offer(task)
    waits_left, reads_left = waits.data, unread.data
    ended: SimpleQueue[Any] = SimpleQueue()

    def work(task: int, inputs: dict[Key, Any]) -> None:
        try:
            value = execute(keys[task], nodes[task], inputs)
            outcome = [(task, value, *measure(value, inputs, tasks.number), get_ident())]
        except BaseException as error:
            ended.put(partial(fail, error, task))
            return
        # This thread may still be here when the next task starts, so it must keep nothing alive.
        inputs.clear()
        del value
        ended.put(outcome.pop())

    def fail(error: BaseException, task: int | None = None) -> None:
        if rerun_errors and task is not None:
            nodes[task](values)
        raise error

    def check_pool(future: Future[None]) -> None:
        try:
            future.result()
        except Exception as error:  # the pool broke or was shut down, and the task never ran
            ended.put(partial(fail, error))

    def finish(outcome: Any) -> None:
        if callable(outcome):
            outcome()
        task, values[keys[outcome[0]]], size, base, worker = outcome
        for read in reads[read_ptr[task] : read_ptr[task + 1]]:
            reads_left[read] -= 1
            if not reads_left[read]:
                del values[keys[read]]
        dispatcher.finish(task, size, base)
        for reader in readers[reader_ptr[task] : reader_ptr[task + 1]]:
            waits_left[reader] -= 1
            if not waits_left[reader]:
                dispatcher.offer(reader)
        if relay:
            relay.finished(keys[task], worker if submit else None)

    while True:
        for task in dispatcher.take():
            if relay:
                relay.starting(keys[task])
            inputs = {key: values[key] for key in nodes[task].dependencies}
            if submit is None:
                work(task, inputs)
            elif future := submit(work, task, inputs):
                future.add_done_callback(check_pool)
        if not dispatcher.running:
            return
        try:
            outcomes = [ended.get(timeout=min(dispatcher.timeout, _POLL))]
        except Empty:
            continue
        finish(outcomes.pop())
        while not ended.empty():
            finish(ended.get())
