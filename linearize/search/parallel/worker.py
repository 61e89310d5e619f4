"""A worker on another thread or machine, and the messages that go to it and come back.

Each `Slice` carries the solver's last state, so it can run anywhere and any number of times. That
is what lets a cluster lose a machine without losing the search.
"""

import threading
from dataclasses import dataclass
from typing import Any, NamedTuple

from linearize.engine.deadline import Deadline
from linearize.graph.arrays import Arrays
from linearize.search.result import Best
from linearize.search.solver import Solver, SolverState


class SolverSpec(NamedTuple):
    """What is needed to build the solver of any worker."""

    arrays: Arrays
    method: str
    seed: int

    def solver(self, worker: int, state: SolverState | None = None) -> Solver:
        solver = Solver(self.arrays, self.method, self.seed, worker)
        if state is not None:
            solver.load_state_dict(state)
        return solver


class Progress(NamedTuple):
    """Where a worker has got to."""

    best: Best
    work: int
    default_work: int
    finished: bool

    @classmethod
    def of(cls, solver: Solver) -> "Progress":
        best = Best(solver.order, int(solver.peak), int(solver.bound))
        return cls(best, int(solver.work), solver.default_work, bool(solver.finished))


Updates = dict[int, Progress]  # by worker


class Worker:
    """Keeps a solver alive between slices, on a thread or in a cluster's process.

    The solver is only a cache: a worker that is lost, moved or behind rebuilds it from the state
    in the next slice, and replays what the state does not hold.
    """

    def __init__(self, spec: SolverSpec, index: int) -> None:
        self.spec, self.index = spec, index
        self.lock = threading.Lock()  # a slice that was given up on may still be running
        self.solver: Solver | None = None
        self.last_slice: int | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Worker, (self.spec, self.index)


@dataclass(frozen=True)
class Report:
    """The result of the slice `number`."""

    number: int | None
    progress: Progress
    state: SolverState | None


@dataclass(frozen=True)
class Slice:
    """A request to go on from `previous`, for `seconds` or until the work reaches `until`."""

    number: int
    previous: Report
    shared: Best
    seconds: float
    until: float

    def run(self, worker: Worker) -> Report:
        deadline = Deadline(self.seconds)
        with worker.lock:
            solver, worker.solver = worker.solver, None  # a slice that fails leaves none
            if solver is None or worker.last_slice != self.previous.number:
                solver = worker.spec.solver(worker.index, self.previous.state)
            solver.adopt(self.shared)
            while not solver.finished and solver.work < self.until:
                solver.step()
                if deadline.passed:
                    break
            worker.solver, worker.last_slice = solver, self.number
            return Report(self.number, Progress.of(solver), solver.state_dict())
