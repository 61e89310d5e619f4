"""Steering Dask's local schedulers, which run whatever is on their list of ready tasks."""

import sys
from collections.abc import Callable
from heapq import heapify, heappop, heappush
from typing import Any

import numpy as np
from dask.callbacks import Callback

from linearize.adapters.dask.ledger import Ledger
from linearize.adapters.dask.plan import Plan
from linearize.adapters.dask.tasks import Key

State = dict[str, Any]

_REFUSALS = 6  # how many ready tasks are tried in vain before a worker is left idle
_NEAR = 16  # steps per worker within which a task may take the last of the budget
_SEARCHES = 64  # the first new search waits for one in so many tasks, the next for twice that
_NEGLIGIBLE = 0.01  # an error in the sizes below this share of the budget changes no plan
_UPDATES = 16  # a large job's sizes are updated so often at once, and as often again over the run


class Dispatcher(Callback):
    """Keeps ready tasks back, and hands each free worker the earliest one that fits.

    Tasks that are kept back are listed as waiting, so other callbacks see a consistent state.
    `peak` is the most that the results took at once, as measured.
    """

    def __init__(self, make_plan: Callable[[dict[Key, Any], Any], Plan], workers: int) -> None:
        super().__init__()
        self._make_plan, self._workers = make_plan, workers
        self.peak = 0

    def _start_state(self, dsk: dict[Key, Any], state: State) -> None:
        # Only now is the graph final: a cache's callback replaces the tasks that it has. The
        # scheduler has just run `dask.order`, which on small tasks is a sixth of the whole job,
        # and has no other way to share the result.
        self.plan = plan = self._make_plan(dsk, sys._getframe(1).f_locals.get("keyorder"))
        self._started: list[int] = np.flatnonzero(plan.tasks.literal).tolist()
        self._running: dict[int, dict[Key, Any]] = {}  # the inputs of each running task
        self._ready: list[int] = []  # a heap of steps
        self._updates = 0
        self._outdated = self._unsearched = False
        self._next_search = len(plan.tasks) // _SEARCHES
        plan.improve(len(self._started))
        plan.check_budget()
        self._open_ledger([])
        self._dispatch(state)

    def _posttask(self, key: Key, value: Any, dsk: Any, state: State, worker: Any) -> None:
        task, ledger = self.plan.tasks.number[key], self._ledger
        size, error = self.plan.sizes.record(task, value, self._running.pop(task))
        if size is not None:
            ledger.resize(task, size)
            self.peak = max(self.peak, ledger.held)
        ledger.finish(task)
        if error > _NEGLIGIBLE * self._limit:
            self._outdated = self._unsearched = True
        if self._unsearched or self._outdated:
            self._revise()
        self._dispatch(state)

    def _revise(self) -> None:
        """Plan anew, but so seldom that the effort stays a small part of the run."""
        plan, count, started = self.plan, len(self.plan.tasks), len(self._started)
        search = self._unsearched and started >= self._next_search
        allowed = max(_UPDATES, 100_000 // count) * (1 + started / count)
        if not search and not (self._outdated and self._updates < allowed):
            return
        ready = plan.order[self._ready]
        is_left = np.ones(count, bool)
        is_left[self._started] = False
        plan.order = np.append(self._started, plan.order[is_left[plan.order]]).astype(np.int32)
        plan.update()
        self._updates, self._outdated = self._updates + 1, False
        if search:
            plan.improve(started, effort=1 / 3)
            self._next_search, self._unsearched = 2 * started, False
        self._open_ledger(ready.tolist())

    def _open_ledger(self, ready: list[int]) -> None:
        plan = self.plan
        self._ledger = Ledger(plan.arrays, plan.order, len(self._started), self._running)
        self._order = plan.order.data
        self._limit = plan.limit(self._workers)
        self._reserve = plan.room(self._workers)
        self._ready = [self._ledger.step[task] for task in ready]
        heapify(self._ready)

    def _dispatch(self, state: State) -> None:
        tasks, ledger, cache = self.plan.tasks, self._ledger, state["cache"]
        for key in state["ready"]:
            state["waiting"][key] = set()
            heappush(self._ready, ledger.step[tasks.number[key]])
        state["ready"].clear()
        refused: list[int] = []
        while self._ready and len(self._running) < self._workers and len(refused) < _REFUSALS:
            step = heappop(self._ready)
            task = self._order[step]
            if self._running and not self._admits(task, step):
                refused.append(step)
                continue
            ledger.start(task)
            self._started.append(task)
            key = tasks.keys[task]
            self._running[task] = {k: cache[k] for k in tasks.nodes[task].dependencies}
            del state["waiting"][key]
            state["ready"].append(key)
        state["ready"].reverse()
        for step in refused:
            heappush(self._ready, step)

    def _admits(self, task: int, step: int) -> bool:
        untried = self.plan.sizes.untried
        # Under a budget, one result of unknown size is seen before more of its kind are made.
        kind = None if self.plan.budget is None else untried(task)
        if kind is not None and kind in map(untried, self._running):
            return False
        is_near = step - self._ledger.front < _NEAR * self._workers
        return self._ledger.fits(task, self._limit, 0 if is_near else self._reserve)
