"""A parallel portfolio: solvers with different seeds and moves that share their best result.

Every solver works on the whole problem, so any one's order is valid and any one's bound holds for
all. The portfolio's result is the lowest peak with the highest bound.
"""

import math
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import reduce
from itertools import count

from linearize.engine.deadline import Deadline
from linearize.engine.work import MILLISECOND
from linearize.search.parallel.cluster_pool import ClusterPool
from linearize.search.parallel.thread_pool import ThreadPool
from linearize.search.parallel.worker import Progress, Report, Slice, SolverSpec, Updates
from linearize.search.result import Best
from linearize.search.solver import SolverState

_WAIT_SECONDS = 0.05  # how soon the engine gets to look at the clock and at an interrupt
# The work between two exchanges in lockstep: short at first, when most gains come, and
# longer later, since at each exchange the quicker workers wait for the slowest.
_LEAST_INTERVAL, _MOST_INTERVAL = 20 * MILLISECOND, 400 * MILLISECOND


class Portfolio:
    """The engine's task for several workers. All of its methods run on the engine's thread.

    In a `timed` run, each worker gets the best order with every slice and never waits. Otherwise
    workers exchange orders in lockstep, at fixed marks of work, so that the result does not
    depend on which of them is quicker.
    """

    def __init__(self, spec: SolverSpec, workers: int | None, client: object) -> None:
        pool = ThreadPool(spec, workers) if client is None else ClusterPool(spec, workers, client)
        self._spec, self._pool, self.workers = spec, pool, pool.workers
        self._numbers = count()
        self._running: dict[Future[Report], int] = {}
        self._until: float = 0  # the work at which the workers stop to wait for each other
        self.load([])

    def step(self, work_limit: float, deadline: Deadline, timed: bool) -> Updates:
        """Keep every worker busy, and return those that have reported: none, on a timeout."""
        if timed or not (self._running or self._behind()):
            interval = min(max(self.work // 3, _LEAST_INTERVAL), _MOST_INTERVAL)
            self._shared = self.best
            self._until = min(work_limit, math.inf if timed else self.work + interval)
        seconds = min(self._pool.slice_seconds, math.inf if (s := deadline.left) is None else s)
        for worker in sorted(self._behind() - set(self._running.values())):
            previous = self._reports[worker]
            request = Slice(next(self._numbers), previous, self._shared, seconds, self._until)
            self._running[self._pool.submit(worker, request)] = worker
        updates = self._collect(wait(self._running, _WAIT_SECONDS, FIRST_COMPLETED).done)
        if timed or not self._behind():
            self._publish()
        return updates

    def settle(self) -> Updates:
        """End a run: take in the slices that are under way, and drop those that wait."""
        try:
            self._pool.drain(self._running)
            return self._collect({f for f in self._running if f.done() and not f.cancelled()})
        finally:
            for future in self._running:
                future.cancel()
            self._running.clear()
            self._until = 0
            self._publish()

    def adopt(self, best: Best) -> None:
        self.best: Best = self.best.merged(best)
        self.value, self.bound = self.best.peak, self.best.bound

    def progress(self) -> Updates:
        return {worker: report.progress for worker, report in enumerate(self._reports)}

    def states(self) -> list[SolverState | None]:
        return [report.state for report in self._reports]

    def load(self, states: list[SolverState | None]) -> None:
        fresh = Report(None, Progress.of(self._spec.solver(0)), None)
        self._reports = [fresh] * self.workers
        for worker, state in enumerate(states[: self.workers]):
            if state is not None:
                progress = Progress.of(self._spec.solver(worker, state))
                self._reports[worker] = Report(None, progress, state)
        self.best = self._shared = fresh.progress.best
        self._publish()

    def _behind(self) -> set[int]:
        """Return the workers that have work to do before the next exchange."""
        return {at for at, p in self.progress().items() if not p.finished and p.work < self._until}

    def _collect(self, done: set[Future[Report]]) -> Updates:
        updates = {}
        for future in sorted(done, key=self._running.__getitem__):
            worker = self._running.pop(future)
            self._reports[worker] = self._pool.result(future)
            updates[worker] = self._reports[worker].progress
        return updates

    def _publish(self) -> None:
        everyone = list(self.progress().values())
        going = [progress for progress in everyone if not progress.finished]
        self.adopt(reduce(Best.merged, (progress.best for progress in everyone)))
        self.work: int = min(progress.work for progress in going or everyone)
        self.default_work, self.finished = (going or everyone)[0].default_work, not going
