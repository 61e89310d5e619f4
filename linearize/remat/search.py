"""The search for copies, as a task for the engine: rounds of annealing from several starts."""

import math
from collections.abc import Iterator
from itertools import count

from linearize._kernels.recompute import Annealer, tune
from linearize.arrays import Ints
from linearize.remat.problem import Problem
from linearize.remat.starts import checkpointings

tune([0.8, 0.35, 0.2, 0.15, 0.15, 0.3, 0.2, 0.05, 0.5])

_MOST_WORK = 160_000_000  # by default; about four seconds
_WORK_PER_OP = 200_000
_SLICE_WORK = 400_000
_MOST_RUNS_PER_OP = 8
_FEWEST_SLICES = 32

# Temperatures are in mean ops, softness in budgets, and prices in whole graphs per budget.
_HOT, _WARM, _COLD = 0.4, 0.05, 0.002
_SOFT, _HARD = 0.03, 0.004
_FIRST_PRICE, _HIGHEST_PRICE = 0.05, 1000.0
_DRIFT = 1.005


class CopySearch:
    """Holds the best `sequence` and its `peak`: the cheapest that fits, or else the lowest.

    It aims at `floor`, a proved bound, where the budget lies below that. `pivot` is the op at the
    peak of the starting order.
    """

    bound = 0.0

    def __init__(self, problem: Problem, budget: int, floor: int, pivot: int, seed: int) -> None:
        self._problem, self._budget = problem, max(budget, floor, 1)
        self._ops = len(problem.original)
        self._annealer = Annealer(problem, self._budget, seed % 2**64)
        self._other_work = 0
        self.default_work = min(_MOST_WORK, _WORK_PER_OP * self._ops)
        self.sequence = problem.start
        self.peak, self._cost = self._measure(self.sequence)
        self._slices = self._rounds(pivot)

    @property
    def value(self) -> float:
        """The extra cost in per cent, once the aim is met."""
        return 100 * self._cost / self._ops if self.peak <= self._budget else math.inf

    @property
    def work(self) -> int:
        return self._annealer.work + self._other_work

    @property
    def finished(self) -> bool:
        return not self._problem.copyable.any()

    def step(self) -> None:
        next(self._slices)

    def _rounds(self, pivot: int) -> Iterator[None]:
        """Each round anneals from the checkpoints, from no copies, and twice from the best."""
        starts = []
        for start in checkpointings(self._problem, pivot, self._budget):
            self._other_work += 30 * (len(self._problem.reads.items) + self._ops)
            starts.append((self._rank(*self._measure(start)), len(starts), start))
            self._offer()
            yield
        checkpoints = min(starts)[2]
        for done in count():
            # A small graph gains most from restarts, and a large one from slow cooling.
            rounds = max(1, min(4, 1000 // self._ops))
            work = (self.default_work - self._other_work) // (4 * rounds)
            work = max(work, self.default_work // 32) << min(done // (2 * rounds), 6)
            yield from self._anneal(checkpoints, self._budget, _HOT, work)
            yield from self._anneal(self._problem.start, self._budget, _HOT, work)
            yield from self._anneal(self.sequence, self._budget, _HOT, work)
            # If the budget is out of reach, pay as little as possible for the lowest peak.
            yield from self._anneal(self.sequence, max(self._budget, self.peak), _WARM, work)

    def _anneal(self, sequence: Ints, aim: int, heat: float, work: int) -> Iterator[None]:
        annealer = self._annealer
        annealer.forget()
        annealer.budget = aim
        annealer.price = _FIRST_PRICE * self._ops / aim
        slices = max(_FEWEST_SLICES, work // max(_SLICE_WORK, 100 * len(sequence)))
        end = self.work + work
        for at in range(slices):
            share = at / (slices - 1)
            sequence = annealer.walk(
                sequence,
                (end - self.work) // (slices - at),
                _MOST_RUNS_PER_OP * self._ops + 64,
                _between(heat, _COLD, share),
                _between(_SOFT, _HARD, share) * aim,
                _DRIFT,
                _between(PM[0], _HIGHEST_PRICE, share) * self._ops / aim,
            )
            self._offer()
            yield

    def _measure(self, sequence: Ints) -> tuple[int, float]:
        self._annealer.forget()
        self._annealer.walk(sequence, 0, 0, 0.0, 1.0, 1.0, 0.0)
        return self._annealer.best_peak, self._annealer.best_cost

    def _rank(self, peak: int, cost: float) -> tuple[int, float]:
        return max(peak, self._budget), cost

    def _offer(self) -> None:
        peak, cost = self._annealer.best_peak, self._annealer.best_cost
        if self._rank(peak, cost) < self._rank(self.peak, self._cost):
            self.sequence, self.peak, self._cost = self._annealer.best(), peak, cost


PM = [1000.0]


def _between(start: float, end: float, share: float) -> float:
    """Interpolate geometrically, by square roots alone: they round alike on every machine."""
    for _ in range(12):
        middle = math.sqrt(start * end)
        start, end, share = (
            (start, middle, 2 * share) if share < 0.5 else (middle, end, 2 * share - 1)
        )
    return start
