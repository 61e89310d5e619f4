"""The search for copies, as a task for the engine: rounds of annealing from several starts."""

import math
from collections.abc import Iterator
from itertools import count

from linearize._kernels.recompute import Annealer
from linearize.fitting.recompute.problem import Problem
from linearize.fitting.recompute.starts import (
    MOST_RUNS_PER_OP,
    checkpointings,
    nested_checkpointings,
)
from linearize.graph.arrays import Ints

# The default work grows with the graph up to the ample, about four seconds, and then slowly.
_WORK_PER_OP, _AMPLE_WORK, _LEAST_WORK_PER_OP = 300_000, 160_000_000, 3_000
_WORK_PER_SECOND = 20_000_000  # on a slow machine
_SLICE_WORK = 400_000
_FEWEST_SLICES = 32
_TINY = 64  # a graph with a fraction of so many ops gets as much work, in more and hotter walks
_CLOSE_ENOUGH = 0.03  # per cent of the graph's cost, above the bound

# Temperatures are in mean ops, softness in budgets, and prices in whole graphs per budget.
_HOT, _WARM, _COLD = 0.4, 0.05, 0.002
_SOFT, _HARD = 0.03, 0.004
_FIRST_PRICE, _HIGHEST_PRICE = 0.05, 1000.0
_DRIFT_WORK, _MOST_DRIFT = 200_000, 0.1


class CopySearch:
    """Holds the best `sequence` and its `peak`: the cheapest that fits, or else the lowest.

    `pivot` is the op at the peak of the starting order, and `bounds` yields proved bounds on the
    extra cost. With few `seconds`, the walks are shortened so that they cool in time.
    """

    def __init__(
        self,
        problem: Problem,
        budget: int,
        pivot: int,
        bounds: Iterator[float],
        seed: int,
        seconds: float | None,
    ) -> None:
        self._problem, self._budget = problem, budget
        self._ops = ops = len(problem.original)
        self._total = math.fsum(problem.arrays.columns.cost) or 1
        self._annealer = Annealer(problem, self._budget, seed % 2**64)
        repeats = max(1, _TINY // ops)
        most = max(_AMPLE_WORK, _LEAST_WORK_PER_OP * ops)
        self._usual_work = min(_WORK_PER_OP * ops * repeats, most)
        self.default_work = self._usual_work
        # A small graph gains most from restarts, and a large one from slow cooling.
        self._restarts = max(1, min(4, 1000 // ops)) * repeats
        affordable = math.inf if seconds is None else seconds * _WORK_PER_SECOND
        self._walk_work = int(min(self.default_work / self._restarts, affordable)) // 4 + 1
        self.cost_bound = 0.0
        self.finished = not problem.copyable.any()
        self.sequence = problem.start
        self.peak, self._weight = self._measure(self.sequence)
        self._slices = self._rounds(pivot, bounds)

    @property
    def value(self) -> float:
        """The extra cost in per cent, once the budget is met."""
        return 100 * self._weight / self._ops if self.peak <= self._budget else math.inf

    @property
    def bound(self) -> float:
        return 100 * self.cost_bound / self._total

    @property
    def work(self) -> int:
        return self._annealer.work

    def step(self) -> None:
        next(self._slices)

    def _rounds(self, pivot: int, bounds: Iterator[float]) -> Iterator[None]:
        """Each round anneals from the checkpoints, from no copies, and twice from the best."""
        yield from checkpointings(self._problem, pivot, self._budget, self._fits)
        checkpoints = self.sequence
        for bound in bounds:
            self.cost_bound = max(self.cost_bound, bound)
            yield
        for done in count():
            work = self._walk_work << min(done // (2 * self._restarts), 6)
            yield from self._anneal(checkpoints, self._budget, _HOT, work)
            heat = _HOT * (1, 4, 16)[done % 3] if self._ops <= _TINY // 2 else _HOT
            yield from self._anneal(self._problem.start, self._budget, heat, work)
            yield from self._anneal(self.sequence, self._budget, _HOT, work)
            if not done and self.peak > self._budget:
                yield from self._last_resort(pivot, work)
            # If the budget is out of reach, pay as little as possible for the lowest peak.
            yield from self._anneal(self.sequence, max(self._budget, self.peak), _WARM, work)

    def _last_resort(self, pivot: int, work: int) -> Iterator[None]:
        """Nest the checkpoints. That reaches lower, but a walk sheds its extra cost slowly."""
        self._usual_work += 2 * work
        self._revise_effort()
        before = self.sequence
        for start in nested_checkpointings(self._problem, pivot, self._budget):
            if self._fits(start):
                break
            yield
        if self.sequence is not before:
            yield from self._anneal(self.sequence, self._budget, _HOT, 2 * work)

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
                MOST_RUNS_PER_OP * self._ops + 64,
                _between(heat, _COLD, share),
                _between(_SOFT, _HARD, share) * aim,
                1 + min(_MOST_DRIFT, _DRIFT_WORK / work),
                _HIGHEST_PRICE * self._ops / aim,
            )
            self._offer()
            yield
        self._revise_effort()

    def _revise_effort(self) -> None:
        """Try harder while the budget is missed. Stop near the bound; with a time limit, at it."""
        if self.peak > self._budget:
            self.default_work = max(self._usual_work, min(_AMPLE_WORK, 4 * self._usual_work))
            return
        cost = self._problem.cost
        gap = 100 * (math.fsum(cost[self.sequence]) - math.fsum(cost)) / self._ops - self.bound
        self.finished = gap <= 1e-6
        self.default_work = self.work if gap <= _CLOSE_ENOUGH else max(self.work, self._usual_work)

    def _fits(self, start: Ints) -> bool:
        """Offer a sequence, and say whether it meets the budget."""
        peak, _ = self._measure(start)
        self._offer()
        return peak <= self._budget

    def _measure(self, sequence: Ints) -> tuple[int, float]:
        self._annealer.forget()
        self._annealer.walk(sequence, 0, 0, 0.0, 1.0, 1.0, 0.0)
        return self._annealer.best_peak, self._annealer.best_cost

    def _rank(self, peak: int, weight: float) -> tuple[int, float]:
        return max(peak, self._budget), weight

    def _offer(self) -> None:
        """Take the annealer's best sequence if it is better than ours."""
        peak, best = self._annealer.best_peak, self._rank(self.peak, self._weight)
        if self._rank(peak, self._annealer.best_cost) < best:
            # The annealer's own cost is a running sum, and rounding can take that below zero.
            sequence = self._annealer.best()
            weight = self._problem.weight_of(sequence)
            if self._rank(peak, weight) < best and not self._problem.overflows(sequence):
                self.sequence, self.peak, self._weight = sequence, peak, weight


def _between(start: float, end: float, share: float) -> float:
    """Interpolate geometrically, by square roots alone: they round alike on every machine."""
    for _ in range(12):
        middle = math.sqrt(start * end)
        start, end, share = (
            (start, middle, 2 * share) if share < 0.5 else (middle, end, 2 * share - 1)
        )
    return start
