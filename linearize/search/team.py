"""Several workers that share the best order and bound, on threads or on any other pool."""

import os
from collections.abc import Collection
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import reduce
from itertools import count
from time import monotonic
from typing import Protocol

from linearize.search.result import Best
from linearize.search.workers import Recipe, Report, Slice, Standing, State, Worker

_WAIT_SECONDS = 0.05  # how soon the engine gets to look at the clock and at an interrupt
# The work between two exchanges in lockstep: short at first, when most gains come, and
# longer later, since at each exchange the quicker workers wait for the slowest.
_LEAST_STRIDE = 20_000_000
_MOST_STRIDE = 400_000_000


class Pool(Protocol):
    """Where slices run."""

    slice_seconds: float

    def submit(self, worker: int, request: Slice) -> Future[Report]: ...

    def result(self, future: Future[Report]) -> Report: ...

    def drain(self, futures: Collection[Future[Report]]) -> None:
        """End a run: give the slices that are under way a moment to finish."""


def core_count() -> int:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Threads:
    """At most one thread a core. More workers take turns, which keeps a deadline sharp."""

    slice_seconds = 0.05

    def __init__(self, recipe: Recipe, workers: int) -> None:
        self._workers = [Worker(recipe, index) for index in range(workers)]
        self._executor: ThreadPoolExecutor | None = None

    def submit(self, worker: int, request: Slice) -> Future[Report]:
        if self._executor is None:
            self._executor = ThreadPoolExecutor(core_count(), "linearize")
        return self._executor.submit(request.run, self._workers[worker])

    def result(self, future: Future[Report]) -> Report:
        return future.result()

    def drain(self, futures: Collection[Future[Report]]) -> None:
        if self._executor is not None:
            self._executor.shutdown(cancel_futures=True)
            self._executor = None


class Team:
    """The engine's task for several workers. All of its methods run on the engine's thread.

    Against the clock, each worker gets the best order with every slice and never waits. Without
    one, workers exchange orders in lockstep, at fixed marks of work, so that the result does not
    depend on which of them is quicker.
    """

    def __init__(self, recipe: Recipe, workers: int, pool: Pool) -> None:
        self._recipe, self._count, self._pool = recipe, workers, pool
        self.best: Best
        self._numbers = count()
        self._flying: dict[Future[Report], int] = {}
        self._until: float = 0  # the work at which the workers stop to wait for each other
        self.budget: float = 0  # set by the search before each step, as are the next two
        self.deadline = 0.0
        self.lockstep = False
        self.load([])

    @property
    def value(self) -> int:
        return self.best.peak

    @property
    def bound(self) -> int:
        return self.best.bound

    def step(self) -> list[tuple[int, Standing]]:
        """Keep every worker busy, and return those that have reported: none, on a timeout."""
        if not self.lockstep or not (self._flying or self._behind()):
            self._exchange()
        seconds = min(self._pool.slice_seconds, self.deadline - monotonic())
        busy = set(self._flying.values())
        for worker in self._behind():
            if worker not in busy:
                previous = self._reports[worker]
                request = Slice(next(self._numbers), previous, self._shared, seconds, self._until)
                self._flying[self._pool.submit(worker, request)] = worker
        news = self._collect(wait(self._flying, _WAIT_SECONDS, FIRST_COMPLETED).done)
        if not self.lockstep or not self._behind():
            self._publish()
        return news

    def settle(self) -> list[tuple[int, Standing]]:
        """End a run: take in the slices that are under way, and drop those that wait."""
        try:
            self._pool.drain(self._flying)
            done = {f for f in self._flying if f.done() and not f.cancelled()}
            return self._collect(done)
        finally:
            for future in self._flying:
                future.cancel()
            self._flying.clear()
            self._until = 0
            self._publish()

    def adopt(self, best: Best) -> None:
        self.best = self.best.merged(best)

    def standings(self) -> list[Standing]:
        return [report.standing for report in self._reports]

    def states(self) -> list[State | None]:
        return [report.state for report in self._reports]

    def load(self, states: list[State | None]) -> None:
        fresh = Report(None, Standing.of(self._recipe.solver(0)), None)
        self._reports = [fresh] * self._count
        for worker, state in enumerate(states[: self._count]):
            if state is not None:
                standing = Standing.of(self._recipe.solver(worker, state))
                self._reports[worker] = Report(None, standing, state)
        self.best = self._shared = fresh.standing.best
        self._publish()

    def _behind(self) -> list[int]:
        return [
            worker
            for worker, standing in enumerate(self.standings())
            if not standing.finished and standing.work < self._until
        ]

    def _exchange(self) -> None:
        self._shared, self._until = self.best, self.budget
        if self.lockstep:
            stride = min(max(self.work // 3, _LEAST_STRIDE), _MOST_STRIDE)
            self._until = min(self.budget, self.work + stride)

    def _collect(self, done: set[Future[Report]]) -> list[tuple[int, Standing]]:
        news = []
        for future in sorted(done, key=self._flying.__getitem__):
            worker = self._flying.pop(future)
            report = self._reports[worker] = self._pool.result(future)
            news.append((worker, report.standing))
        return news

    def _publish(self) -> None:
        standings = self.standings()
        going = [standing for standing in standings if not standing.finished] or standings
        self.best = reduce(Best.merged, (standing.best for standing in standings), self.best)
        self.work: int = min(standing.work for standing in going)
        self.default_work = going[0].default_work
        self.finished = all(standing.finished for standing in standings)
