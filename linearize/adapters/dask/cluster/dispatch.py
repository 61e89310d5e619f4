"""The dispatcher for a cluster, whose scheduler places tasks and copies their inputs.

A worker fetches inputs while it computes, so more tasks are admitted than there are threads. The
replicas that this makes count towards the limit, and are dropped to make room.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from linearize.adapters.dask.cluster.placement import preferred_worker
from linearize.adapters.dask.cluster.replicas import Replicas
from linearize.adapters.dask.dispatch import Dispatcher
from linearize.adapters.dask.plan import JobPlan, tasks_in_flight
from linearize.adapters.dask.task_graph import Key
from linearize.graph.arrays import MAX_TOTAL_BYTES, Ints

_PREFETCH = 3  # times the tasks in flight; more hides transfers better, and holds more memory


class ClusterDispatcher(Dispatcher):
    """Goes on while any worker has a free slot, and counts copies towards the limit."""

    def __init__(self, plan: JobPlan, scheduler: Any, done: list[int]) -> None:
        self._scheduler, self._latest = scheduler, 0
        self._workspace = int(plan.arrays.workspace.max())
        self.replicas = Replicas(scheduler, plan.tasks)
        super().__init__(plan, tasks_in_flight(scheduler.total_nthreads), done=done)

    def take(self) -> Iterator[int]:
        """Each task must be given to a worker before the next is taken."""
        # Tasks that wait in a worker's queue take no workspace yet.
        self.ledger.most_scratch = max(1, self._scheduler.total_nthreads) * self._workspace
        for task in super().take():
            self._latest = max(self._latest, self._step[task])
            yield task
            self.replicas.count_inputs(task, self.ledger)
        self.replicas.trim(self.limit - self.ledger.busy())

    def finish(self, task: int, size: int | None, base: int = -1) -> None:
        super().finish(task, size, base)
        self.replicas.count_inputs(task, self.ledger)

    def rank(self, task: int) -> int:
        """Return a task's place in its worker's queue. One that frees memory goes first."""
        return self._step[task] - len(self._step) * self.ledger.shrinks(task)

    def worker_for(self, task: int, state: Any) -> Any:
        """Return the worker on which a task saves a copy, if there is one."""
        tasks, last = self.plan.tasks, len(self._step)

        def step(key: Key) -> int:
            return self._step[tasks.number[key]] if key in tasks.number else last

        return preferred_worker(self._scheduler, state, int(self.plan.sizes.size[task]), step)

    def _need(self, task: int, step: int) -> int:
        ledger, need = self.ledger, super()._need(task, step)
        # To hold back a task that frees memory would only let the queued ones pile up results.
        limit = self._ceiling if step < self._latest and ledger.shrinks(task) else self.limit
        if need <= limit and (fetched := self.replicas.to_fetch(task)) + ledger.taken(task):
            busy = ledger.busy(task) + fetched
            need = max(need, busy + self.replicas.trim(self.limit - busy))
        return 0 if need <= limit else need

    def _spare(self) -> Ints | int:
        """A task goes to its largest input, and copies those of the others that are elsewhere."""
        plan = self.plan
        readers, sizes = plan.tasks.reads.rows(), plan.sizes.size[plan.tasks.reads.items]
        largest = np.zeros(len(plan.tasks), np.int64)
        np.maximum.at(largest, readers, sizes)
        others = np.bincount(readers, sizes, len(largest)) - largest
        elsewhere = 1 - 1 / max(1, len(self._scheduler.workers))
        return np.ceil(elsewhere * others[plan.order]).astype(np.int64)

    def _has_worker(self, step: int) -> bool:
        scheduler, running = self._scheduler, len(self.running)
        # A task that was overtaken must get into its worker's queue, ahead of the later ones.
        if step < self._latest or scheduler.idle_task_count or not running:
            return True
        # As in Dask's own queue, a task that only adds to memory waits for a free slot.
        task, size = self._order[step], self.plan.sizes.size
        is_source = 2 * size[self.plan.tasks.reads.row(task)].sum() < size[task]
        return running < _PREFETCH * self.workers and not is_source

    def _idle_share(self) -> float:
        scheduler = self._scheduler
        idle = sum(max(0, w.nthreads - len(w.processing)) for w in scheduler.idle_task_count)
        return min(idle, len(self._ready)) / max(1, scheduler.total_nthreads)

    def _limits(self) -> tuple[int, int]:
        plan = self.plan
        # Tasks that are tied to one worker can use up any room, and leave the others idle.
        ceiling = MAX_TOTAL_BYTES if plan.budget is None else plan.limit(self.workers)
        threads = self._scheduler.total_nthreads
        return plan.parallel_limit(self.workers, threads, len(self._started)), ceiling
