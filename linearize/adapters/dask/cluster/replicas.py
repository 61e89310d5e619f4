"""The copies of results on further workers, which a cluster keeps for as long as the results.

They act as a cache. The plan tells when each is next used, so they are evicted by Belady's rule,
furthest next use first. One holder always remains, so no result is lost.
"""

from collections import Counter
from heapq import heappop, heappush
from typing import Any

from linearize._kernels.ledger import Ledger
from linearize.adapters.dask._compat import drop_replica
from linearize.adapters.dask.task_graph import TaskGraph


class Replicas:
    """Counts the copies that a job's tasks cause, and drops first those that are needed last."""

    def __init__(self, scheduler: Any, tasks: TaskGraph) -> None:
        self._scheduler, self._tasks = scheduler, tasks
        self._bytes: dict[int, int] = {}  # by task, with the copies that are on their way
        self._total = 0
        self._latest: list[tuple[int, int]] = []  # a heap of (-next use, task); some are stale

    def to_fetch(self, task: int) -> int:
        """Return the most bytes that a task copies, on any worker that has one of its inputs."""
        total, present = 0, Counter[Any]()
        for _, state in self._inputs(task):
            total += state.get_nbytes()
            for worker in state.who_has:
                present[worker] += state.get_nbytes()
        return total - min(present.values(), default=0)

    def count_inputs(self, task: int, ledger: Ledger) -> None:
        """Note the copies that a task makes, as it is given to a worker and as it ends."""
        reader = self._scheduler.tasks.get(self._tasks.keys[task])
        worker = reader and reader.processing_on
        for read, state in self._inputs(task):
            is_coming = worker is not None and worker not in state.who_has
            if count := len(state.who_has) + is_coming - 1:
                self._set(read, count * state.get_nbytes())
                heappush(self._latest, (-ledger.next_use(read), read))

    def forget(self, task: int) -> None:
        self._total -= self._bytes.pop(task, 0)

    def trim(self, room: int) -> int:
        """Drop copies that no worker is about to read until they fit; return the bytes left."""
        while self._latest and self._total > room:
            _, task = heappop(self._latest)
            if task not in self._bytes:
                continue
            state = self._scheduler.tasks[self._tasks.keys[task]]
            holders = sorted(state.who_has, key=lambda worker: worker.nbytes)
            spare = [w for w in holders if all(state not in t.dependencies for t in w.processing)]
            for worker in spare if len(spare) < len(holders) else spare[1:]:
                drop_replica(self._scheduler, worker, state.key)
            coming = sum(state in w.needs_what for w in self._scheduler.workers.values())
            self._set(task, (len(state.who_has) + coming - 1) * state.get_nbytes())
        return self._total

    def _inputs(self, task: int) -> list[tuple[int, Any]]:
        """The results of this job that a task reads, with the scheduler's state of each."""
        reader, number = self._scheduler.tasks.get(self._tasks.keys[task]), self._tasks.number
        states = reader.dependencies if reader else ()
        return [(number[s.key], s) for s in states if s.key in number and s.who_has]

    def _set(self, task: int, size: int) -> None:
        self.forget(task)
        if size:
            self._bytes[task] = size
            self._total += size
