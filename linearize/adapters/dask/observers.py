"""Dask's callbacks, such as progress bars and profilers, and the state that they expect."""

from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from typing import Any

from dask.callbacks import unpack_callbacks
from dask.local import finish_task, start_state_from_dask

from linearize.adapters.dask.tasks import Key

State = dict[str, Any]


class Observers:
    """Tells `callbacks` of a run as Dask's local schedulers do. `stack` ends the run."""

    def __init__(self, callbacks: Collection[Any], graph: dict[Key, Any], stack: ExitStack) -> None:
        self._graph = graph
        self._state: State = {}
        _, self._start_state, self._pretask, self._posttask, _ = unpack_callbacks(callbacks)
        self._finish: list[Callable[..., None]] = []
        stack.push(self._end)
        for start, *_, finish in callbacks:
            if start:
                start(graph)
            if finish:
                self._finish.append(finish)

    def begin(self, results: set[Key], priority: Mapping[Key, int]) -> None:
        self._results = results
        self._state = start_state_from_dask(self._graph, keys=results, sortkey=priority.get)
        self.values: dict[Key, Any] = self._state["cache"]
        for start_state in self._start_state:
            start_state(self._graph, self._state)
        hold_back(self._state)

    def starting(self, key: Key) -> None:
        del self._state["waiting"][key]
        self._state["running"].add(key)
        for pretask in self._pretask:
            pretask(key, self._graph, self._state)

    def finished(self, key: Key, worker: int | None) -> None:
        finish_task(self._graph, key, self._state, self._results, id, delete=False)
        hold_back(self._state)
        for posttask in self._posttask:
            posttask(key, self.values[key], self._graph, self._state, worker)

    def _end(self, failure: type[BaseException] | None, *_: Any) -> None:
        for finish in self._finish:
            finish(self._graph, self._state, failure is not None)


def hold_back(state: State) -> list[Key]:
    """List the ready tasks as waiting, so that callbacks still count them, and return them."""
    ready, state["ready"] = state["ready"], []
    for key in ready:
        state["waiting"][key] = set()
    return ready
