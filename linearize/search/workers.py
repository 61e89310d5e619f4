"""One worker on the calling thread, and the part of a worker that runs on another."""

import threading
from dataclasses import dataclass
from time import monotonic
from typing import Any, NamedTuple

from linearize.graph.arrays import Arrays
from linearize.search.result import Best
from linearize.search.solver import Solver

State = dict[str, Any]


class Recipe(NamedTuple):
    """What makes a solver."""

    arrays: Arrays
    method: str
    seed: int

    def solver(self, worker: int, state: State | None = None) -> Solver:
        solver = Solver(self.arrays, self.method, self.seed, worker)
        if state is not None:
            solver.load_state_dict(state)
        return solver


class Standing(NamedTuple):
    """Where a worker has got to."""

    best: Best
    work: int
    default_work: int
    finished: bool

    @classmethod
    def of(cls, solver: Solver) -> "Standing":
        best = Best(solver.order, int(solver.peak), int(solver.bound))
        return cls(best, int(solver.work), solver.default_work, bool(solver.finished))


def offer(solver: Solver, best: Best) -> None:
    """Hand `best` to the solver if it holds news, which spares the solver a pass over the order."""
    if best.peak < solver.peak or best.bound > solver.bound:
        solver.adopt(best.order.copy(), best.bound)


class Solo:
    """The engine's task for one worker: no thread, no copy, and one solver step a round."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self.load([])

    def __del__(self) -> None:
        if hasattr(self, "_solver"):
            self._solver.close()

    def step(self) -> list[tuple[int, Standing]]:
        try:
            self._solver.step()
        except BaseException:
            # Ctrl-C may land in the middle of a slice; only the saved state can be trusted then.
            self.load(self.states())
            raise
        return [(0, self._publish())]

    def adopt(self, best: Best) -> None:
        offer(self._solver, best)
        self._publish()

    def standings(self) -> list[Standing]:
        return [Standing.of(self._solver)]

    def states(self) -> list[State | None]:
        return [self._solver.state_dict()]

    def load(self, states: list[State | None]) -> None:
        self._solver = self._recipe.solver(0, states[0] if states else None)
        self._publish()

    def _publish(self) -> Standing:
        standing = Standing.of(self._solver)
        self.best, self.work, self.default_work, self.finished = standing
        self.value, self.bound = self.best.peak, self.best.bound
        return standing


class Worker:
    """Keeps a solver alive between slices, on a thread or in a cluster's process.

    The solver is only a cache: a worker that is lost, moved or behind rebuilds it from the state
    in the next slice, and replays what the state does not hold.
    """

    def __init__(self, recipe: Recipe, index: int) -> None:
        self.recipe, self.index = recipe, index
        self.lock = threading.Lock()  # a slice that was given up on may still be running
        self.solver: Solver | None = None
        self.last_slice: int | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Worker, (self.recipe, self.index)


@dataclass(frozen=True)
class Report:
    """The result of the slice `number`."""

    number: int | None
    standing: Standing
    state: State | None


@dataclass(frozen=True)
class Slice:
    """A request to go on from `previous`, for `seconds` or until the work reaches `until`."""

    number: int
    previous: Report
    shared: Best
    seconds: float
    until: float

    def run(self, worker: Worker) -> Report:
        end = monotonic() + self.seconds
        with worker.lock:
            solver, worker.solver = worker.solver, None  # a slice that fails leaves none
            if solver is None or worker.last_slice != self.previous.number:
                solver = worker.recipe.solver(worker.index, self.previous.state)
            offer(solver, self.shared)
            while not solver.finished and solver.work < self.until:
                solver.step()
                if monotonic() >= end:
                    break
            worker.solver, worker.last_slice = solver, self.number
            return Report(self.number, Standing.of(solver), solver.state_dict())
