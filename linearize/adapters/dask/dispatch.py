"""Which tasks start when, on any kind of worker: list scheduling under a memory limit.

A free worker gets the earliest ready task of the plan that the ledger admits. With nothing running,
the earliest always starts, so a run cannot deadlock. The limit starts low and trades memory for
speed by a token bucket: credit accrues as a share of the elapsed time, workers that idle for want
of memory use it up, and when none is left the limit rises, at most to the budget.
"""

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from heapq import heapify, heappop, heappush
from time import monotonic

import numpy as np

from linearize.adapters.dask.ledger import open_ledger
from linearize.adapters.dask.plan import JobPlan
from linearize.graph.arrays import Ints
from linearize.graph.memory import steps_of

_NEVER = 1 << 63  # bytes above any limit
_REFUSALS = 6  # how many ready tasks are tried in vain before a worker is left idle
_NEAR = 16  # steps per worker; a task further ahead must leave room for the other workers
_SEARCHES = 64  # a new search waits until 1/64 of the tasks have started, and then for doublings
_NEGLIGIBLE = 0.01  # an error in the sizes below this share of the budget changes no plan
# An update of the sizes takes linear time. So many are allowed at first, and twice that by the end;
# a small job gets as many as visit `_UPDATE_WORK` tasks in all.
_UPDATES, _UPDATE_WORK = 16, 100_000
_MERE_NUMBER = 256  # bytes of a result
_REVISION_EFFORT = 1 / 3  # of the first search's, for each later one
_HEADROOM = 16  # a limit gets 1/16 of a typical task's need on top, for small results
_IDLE = 0.08  # the share of the workers' time that may be lost to save memory


class Dispatcher:
    """Decides when the tasks of a plan start, and revises the plan as their sizes are measured.

    Memory above the plan's initial limit is taken only once workers have idled too long for want
    of it. So `take` must be called again after `timeout` seconds. `done` lists the tasks that need
    not run, and `peak` is the most that the results took at once.
    """

    def __init__(
        self,
        plan: JobPlan,
        workers: int,
        clock: Callable[[], float] = monotonic,
        done: Iterable[int] | None = None,
    ) -> None:
        self.plan, self.workers, self._clock = plan, workers, clock
        self.running: set[int] = set()
        self.peak = 0
        self.timeout = math.inf
        self._started = list(np.flatnonzero(plan.tasks.literal).tolist() if done is None else done)
        self._ready: list[int] = []  # a heap of steps
        self._updates = 0
        self._needs_update = self._needs_search = False
        self._next_search = len(plan.tasks) // _SEARCHES
        self._has_data = plan.budget is not None  # until then, a new plan takes more than it saves
        self._credit = 0.0  # the seconds that may be idled
        self._idle_rate = 0.0  # the share of the workers that idle
        self._last_time: float | None = None
        self._put_started_first()
        self._rebuild([])

    def offer(self, task: int) -> None:
        """Note that a task's inputs exist."""
        heappush(self._ready, self._step[task])

    def take(self) -> Iterator[int]:
        """Yield the tasks that are to start now. If none is running, a ready one always does."""
        self._count_idling()
        while True:
            wanted = yield from self._fill()
            idle = self._idle_share() if wanted <= self._ceiling else 0
            if not idle or self._credit > 0:
                break
            self._raise_limit(wanted)
        # The credit must run out even if few workers idle: a running task may wait for a held one.
        self._idle_rate = idle and max(idle, 2 * _IDLE)
        self.timeout = self._credit / (self._idle_rate - _IDLE) if idle else math.inf

    def finish(self, task: int, size: int | None, base: int = -1) -> None:
        """Note that a task has ended, with a result of `size` or a view of task `base`'s."""
        ledger, sizes, error = self.ledger, self.plan.sizes, 0.0
        self.running.remove(task)
        if size is not None and not sizes.measured[task]:
            error = sizes.record(task, size, base)
            if base < 0:
                ledger.resize(task, size)
                self.peak = max(self.peak, ledger.held)
        ledger.finish(task)
        self._has_data |= (size or 0) > _MERE_NUMBER
        if self._has_data and error > _NEGLIGIBLE * self.limit:
            self._needs_update = self._needs_search = True
        if self._needs_search or self._needs_update:
            self._revise()

    def _has_worker(self, step: int) -> bool:
        return len(self.running) < self.workers

    def _idle_share(self) -> float:
        return min(self.workers - len(self.running), len(self._ready)) / self.workers

    def _limits(self) -> tuple[int, int]:
        """The bytes that may be taken at once, and those that may be taken at all."""
        return self.plan.initial_limit(), self.plan.limit(self.workers)

    def _spare(self) -> Ints | int:
        """The bytes that each step may need besides those of the plan."""
        return 0

    def _fill(self) -> Generator[int, None, int]:
        """Start what fits. Return the need of the earliest refused task that the ceiling allows."""
        ready, running = self._ready, self.running
        refused: list[int] = []
        wanted = _NEVER
        while ready and self._has_worker(ready[0]) and len(refused) < _REFUSALS:
            step = heappop(ready)
            task = self._order[step]
            if running and (need := self._need(task, step)) > self.limit:
                refused.append(step)
                wanted = need if wanted > self._ceiling else wanted
            else:
                self.ledger.start(task)
                self._started.append(task)
                running.add(task)
                yield task
        for step in refused:
            heappush(ready, step)
        return wanted

    def _need(self, task: int, step: int) -> int:
        """Return the lowest limit under which this task may start now."""
        if self.plan.budget is not None:
            # Under a budget, one result of unknown size is seen before more of its kind are made.
            unseen_kind = self.plan.sizes.unseen_kind
            if (kind := unseen_kind(task)) is not None and kind in map(unseen_kind, self.running):
                return _NEVER
        is_near = step - self.ledger.front < _NEAR * self.workers
        return self.ledger.need(task, 0 if is_near else (self.workers - 1) * self._typical)

    def _raise_limit(self, limit: int) -> None:
        self.limit = min(self._ceiling, limit + self._typical // _HEADROOM)

    def _count_idling(self) -> None:
        now = self._clock()
        if self._last_time is not None:
            self._credit += (_IDLE - self._idle_rate) * (now - self._last_time)
        self._last_time = now

    def _revise(self) -> None:
        """Plan anew, but so seldom that the effort stays a small part of the run."""
        plan, count, started = self.plan, len(self.plan.tasks), len(self._started)
        search = self._needs_search and started >= self._next_search
        allowed = max(_UPDATES, _UPDATE_WORK // count) * (1 + started / count)
        if not search and not (self._needs_update and self._updates < allowed):
            return
        ready = plan.order[self._ready]
        self._put_started_first()
        plan.update()
        self._updates, self._needs_update = self._updates + 1, False
        if search:
            if not (plan.may_copy and plan.peak() <= (plan.budget or 0)):  # copies fill the budget
                plan.improve(started, effort=_REVISION_EFFORT)
            self._next_search, self._needs_search = 2 * started, False
        self._rebuild(ready.tolist())

    def _put_started_first(self) -> None:
        plan = self.plan
        is_left = np.ones(len(plan.tasks), bool)
        is_left[self._started] = False
        plan.order = np.append(self._started, plan.order[is_left[plan.order]]).astype(np.int32)

    def _rebuild(self, ready: list[int]) -> None:
        """Derive the ledger, the limits and the heap of `ready` tasks from the present plan."""
        plan = self.plan
        started, spare = len(self._started), self._spare()
        self.ledger = open_ledger(plan.arrays, plan.order, started, self.running, spare)
        # One item of a memoryview is read several times faster than one of an array.
        self._order, self._step = plan.order.data, steps_of(plan.order).data
        (floor, self._ceiling), self._typical = self._limits(), plan.typical_need()
        self._raise_limit(max(floor, self.peak))
        self._ready = [self._step[task] for task in ready]
        heapify(self._ready)
