"""Dask's callbacks, such as progress bars and profilers, on our own loop.

They read the state of Dask's loop, so that state is kept with Dask's own functions, and only if
there is a callback.
"""

from collections.abc import Collection
from contextlib import ExitStack
from typing import Any

from linearize.adapters.dask._compat import finish_task, hold_back, start_state_from_dask
from linearize.adapters.dask.task_graph import Key, TaskGraph

State = dict[str, Any]

_START, _START_STATE, _PRETASK, _POSTTASK, _FINISH = range(5)  # a callback is a tuple of these


class CallbackRelay:
    """Tells `callbacks` of a run as Dask's local schedulers do. `stack` ends the run."""

    def __init__(self, callbacks: Collection[Any], graph: dict[Key, Any], stack: ExitStack) -> None:
        self._graph = graph
        self._state: State = {}
        self._callbacks: list[Any] = []  # as in Dask, only those that have started hear of the end
        stack.push(self._end)
        for callback in callbacks:
            if callback[_START]:
                callback[_START](graph)
            self._callbacks.append(callback)

    def begin(self, tasks: TaskGraph, results: set[Key], values: dict[Key, Any]) -> None:
        """Start the run of `tasks`, which may have more than the graph that was announced."""
        self._results, self._values = results, values
        self._graph.update(zip(tasks.keys, tasks.nodes, strict=True))
        self._state = start_state_from_dask(self._graph, values, tasks.number.get, results)
        self._call(_START_STATE, self._graph, self._state)
        hold_back(self._state)

    def starting(self, key: Key) -> None:
        del self._state["waiting"][key]
        self._state["running"].add(key)
        self._call(_PRETASK, key, self._graph, self._state)

    def finished(self, key: Key, worker: int | None) -> None:
        finish_task(self._graph, key, self._state, self._results, id, delete=False)
        hold_back(self._state)
        self._call(_POSTTASK, key, self._values[key], self._graph, self._state, worker)

    def _end(self, failure: type[BaseException] | None, *_: Any) -> None:
        self._call(_FINISH, self._graph, self._state, failure is not None)

    def _call(self, hook: int, *arguments: Any) -> None:
        for function in filter(None, (callback[hook] for callback in self._callbacks)):
            function(*arguments)
