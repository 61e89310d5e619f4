"""Which tasks start when: the earliest that are ready and fit, on any kind of worker."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from heapq import heapify, heappop, heappush
from time import monotonic

import numpy as np

from linearize.adapters.dask.ledger import open_ledger
from linearize.adapters.dask.plan import Plan
from linearize.graph.arrays import Ints
from linearize.graph.memory import steps_of

_NEVER = 1 << 63  # bytes above any limit
_REFUSALS = 6  # how many ready tasks are tried in vain before a worker is left idle
_NEAR = 16  # steps per worker within which a task may take the last of the budget
_SEARCHES = 64  # the first new search waits for one in so many tasks, the next for twice that
_NEGLIGIBLE = 0.01  # an error in the sizes below this share of the budget changes no plan
_UPDATES = 16  # a large job's sizes are updated so often at once, and as often again over the run
_IDLE = 0.08  # the share of the workers' time that may be lost to save memory


class Dispatcher:
    """Decides when the tasks of a plan start, and revises the plan as their sizes are measured.

    Memory above the plan's thrifty limit is taken only once workers have idled too long for want
    of it. So `take` must be called again after `patience` seconds; a caller that cannot do so
    passes no `clock`. `done` lists the tasks that need not run, and `peak` is the most that the
    results took at once.
    """

    def __init__(
        self,
        plan: Plan,
        workers: int,
        clock: Callable[[], float] | None = monotonic,
        done: Iterable[int] | None = None,
    ) -> None:
        self.plan, self.workers, self._clock = plan, workers, clock
        self.running: set[int] = set()
        self.peak = 0
        self.patience = math.inf
        self._started = list(np.flatnonzero(plan.tasks.literal).tolist() if done is None else done)
        self._ready: list[int] = []  # a heap of steps
        self._updates = 0
        self._outdated = self._unsearched = False
        self._next_search = len(plan.tasks) // _SEARCHES
        self._credit = self._loss = 0.0  # seconds of idling that are left, and its present rate
        self._then: float | None = None
        self._put_started_first()
        self._open([])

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
        # Even one worker of many must not wait for ever: a task may be waiting for it.
        self._loss = idle and max(idle, 2 * _IDLE)
        self.patience = self._credit / (self._loss - _IDLE) if idle else math.inf

    def finish(self, task: int, size: int | None, base: int = -1) -> None:
        """Note that a task has ended, with a result of `size` or a view of task `base`'s."""
        ledger, sizes, error = self.ledger, self.plan.sizes, 0.0
        self.running.remove(task)
        if size is not None and not sizes.is_measured(task):
            error = sizes.record(task, size, base)
            if base < 0:
                ledger.resize(task, size)
                self.peak = max(self.peak, ledger.held)
        ledger.finish(task)
        if error > _NEGLIGIBLE * self.limit:
            self._outdated = self._unsearched = True
        if self._unsearched or self._outdated:
            self._revise()

    def _has_worker(self, step: int) -> bool:
        return len(self.running) < self.workers

    def _idle_share(self) -> float:
        return min(self.workers - len(self.running), len(self._ready)) / self.workers

    def _limits(self) -> tuple[int, int]:
        """The bytes that may be taken at once, and those that may be taken at all."""
        ceiling = self.plan.limit(self.workers)
        return ceiling if self._clock is None else self.plan.thrifty_limit(), ceiling

    def _spare(self) -> Ints | int:
        """The bytes that each step may need besides those of the plan."""
        return 0

    def _fill(self) -> Generator[int, None, int]:
        """Start what fits, and return the limit that the earliest task within reach wants."""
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
        if self.plan.budget is not None:
            # Under a budget, one result of unknown size is seen before more of its kind are made.
            untried = self.plan.sizes.untried
            if (kind := untried(task)) is not None and kind in map(untried, self.running):
                return _NEVER
        is_near = step - self.ledger.front < _NEAR * self.workers
        return self.ledger.need(task, 0 if is_near else (self.workers - 1) * self._typical)

    def _raise_limit(self, limit: int) -> None:
        # A few small results must not cost a worker its room.
        self.limit = min(self._ceiling, limit + self._typical // 16)

    def _count_idling(self) -> None:
        if self._clock is not None:
            now = self._clock()
            if self._then is not None:
                self._credit += (_IDLE - self._loss) * (now - self._then)
            self._then = now

    def _revise(self) -> None:
        """Plan anew, but so seldom that the effort stays a small part of the run."""
        plan, count, started = self.plan, len(self.plan.tasks), len(self._started)
        search = self._unsearched and started >= self._next_search
        allowed = max(_UPDATES, 100_000 // count) * (1 + started / count)
        if not search and not (self._outdated and self._updates < allowed):
            return
        ready = plan.order[self._ready]
        self._put_started_first()
        plan.update()
        self._updates, self._outdated = self._updates + 1, False
        if search:
            plan.improve(started, effort=1 / 3)
            self._next_search, self._unsearched = 2 * started, False
        self._open(ready.tolist())

    def _put_started_first(self) -> None:
        plan = self.plan
        is_left = np.ones(len(plan.tasks), bool)
        is_left[self._started] = False
        plan.order = np.append(self._started, plan.order[is_left[plan.order]]).astype(np.int32)

    def _open(self, ready: list[int]) -> None:
        plan = self.plan
        started, spare = len(self._started), self._spare()
        self.ledger = open_ledger(plan.arrays, plan.order, started, self.running, spare)
        # One item of a memoryview is read several times faster than one of an array.
        self._order, self._step = plan.order.data, steps_of(plan.order).data
        (floor, self._ceiling), self._typical = self._limits(), plan.typical_need()
        self._raise_limit(max(floor, self.peak))
        self._ready = [self._step[task] for task in ready]
        heapify(self._ready)
