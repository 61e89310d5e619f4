"""The search for copies: simulated annealing over sequences of runs, from several starts.

As in FastSA, a move adds, removes or shifts one run, and the kernel keeps only valid sequences.
The energy is the cost of the copies plus a price for the bytes above the budget. The price rises
while the sequence does not fit, and falls while it does. A *walk* is one cooling from hot to cold.
"""

import math
from collections.abc import Callable, Iterator
from itertools import count

from linearize._kernels.recompute import CopyAnnealer
from linearize.engine.loop import Engine
from linearize.fitting.means import Goal
from linearize.fitting.recompute.caching import cachings
from linearize.fitting.recompute.problem import CopyProblem
from linearize.fitting.recompute.starts import (
    MOST_RUNS_PER_OP,
    checkpointings,
    nested_checkpointings,
)
from linearize.graph.csr import Ints

# The default work is proportional to the ops up to `_AMPLE_WORK`, about four seconds. Larger
# graphs get the smaller rate.
_WORK_PER_OP, _AMPLE_WORK, _LEAST_WORK_PER_OP = 300_000, 160_000_000, 3_000
_WORK_PER_SECOND = 20_000_000  # on a slow machine, so that a walk has cooled by the deadline
_SLICE_WORK, _FEWEST_SLICES = 400_000, 32  # the temperature falls once a slice
_TINY = 64  # ops: a smaller graph gets the work of this size, as more and hotter walks
_MOST_RESTARTS, _OPS_TO_RESTART = 4, 1000  # small graphs gain by restarts, large by slow cooling
_MOST_DOUBLINGS = 6  # of a walk's length, in a search that goes on past its default work
_WORTH_NESTING = 0.98  # of a peak that misses the budget: a smaller gain is not worth more runs
_CLOSE_ENOUGH = 0.03  # per cent of the graph's cost above the bound, at which the search stops

# A move that adds this many times the mean op's cost is accepted with probability 1/e.
_HOT, _WARM, _COLD = 0.4, 0.05, 0.002
# Part of the price is charged on a soft maximum of the steps, so that lowering one of several
# equal peaks already counts as a gain. This is its width, as a share of the budget.
_SOFT, _HARD = 0.03, 0.004
# What it costs to exceed the budget by its own size, in multiples of the whole graph's cost.
_FIRST_PRICE, _HIGHEST_PRICE = 0.05, 1000.0
# Each change of the price is by the share `_DRIFT_WORK / work`: a short walk must adapt faster.
_DRIFT_WORK, _MOST_DRIFT = 200_000, 0.1

# With less work for each op, a brief search leaves these out: they would take longer or not settle.
_WORK_TO_CHECKPOINT, _WORK_TO_ANNEAL = 2_000, 1_000

# Under a limit on the extra cost, the lowest budget is bisected with short searches.
_PROBES, _PROBE_EFFORT = 8, 0.25

CostBounds = Callable[[int], Iterator[float]]  # proved bounds on the extra cost at a budget


def best_sequence(
    problem: CopyProblem,
    pivot: int,
    bounds: CostBounds,
    goal: Goal,
    at_floor: bool,
    work: int | None = None,
) -> tuple[Ints, float]:
    """Return the cheapest sequence that meets the goal, and a bound on the cost of doing so.

    If none is found, return the one with the lowest peak within the allowance. `pivot` is the op
    at the starting order's peak. `at_floor` says that the budget is the lowest there can be, and
    so is unlikely to be within a limited allowance. `work` is as for `CopySearch`.
    """

    def run(budget: int, start: Ints, time_share: float, probe: bool = False) -> CopySearch:
        aimed = goal._replace(budget=budget, deadline=goal.deadline.share(time_share))
        search = CopySearch(problem, aimed, pivot, bounds(budget), start, probe, work)
        enough = 100 * goal.allowance / search.total if probe else None
        engine = Engine(search, target=enough, label="extra cost, per cent:", unit="")
        most = math.inf if work is not None else search.default_work if probe else None
        engine.run(aimed.deadline.left, work=most)
        return search

    unlimited = goal.allowance == math.inf
    if unlimited or not at_floor:
        search = run(goal.budget, problem.start, 1 if unlimited else 1 / 2)
        if search.affordable and (unlimited or search.peak <= goal.budget):
            return search.sequence, search.cost_bound
    best = CopySearch(problem, goal, pivot, iter(()), problem.start)
    missed = budget = goal.budget
    for left in range(_PROBES, 0, -1):
        search = run(budget, best.sequence, 1 / (left + 1), probe=True)
        if search.affordable and search.peak < best.peak:
            best = search
        if work is not None and search.affordable and budget == goal.budget:
            break  # the allowance is not what holds a brief search back
        missed = budget if best.peak > budget else missed
        budget = (missed + best.peak) // 2
        if budget <= missed or goal.deadline.passed:
            break
    # A probe stops at the first sequence within the allowance, which is rarely the cheapest.
    search = run(max(best.peak, goal.budget), best.sequence, 1)
    return (search if search.affordable else best).sequence, search.cost_bound


class CopySearch:
    """A task for the engine. Its `sequence` is the cheapest that fits, or else the lowest.

    It is never worse than `start`, and ends once `bounds` shows that the allowance is too small.
    A `probe` takes shorter walks. With `work`, the search is brief: it takes the best start, and
    anneals from there for that long.
    """

    def __init__(
        self,
        problem: CopyProblem,
        goal: Goal,
        pivot: int,
        bounds: Iterator[float],
        start: Ints,
        probe: bool = False,
        work: int | None = None,
    ) -> None:
        self._problem, self._budget, self._allowance = problem, goal.budget, goal.allowance
        self._ops = ops = len(problem.original)
        self.total = math.fsum(problem.arrays.columns.cost) or 1
        self._annealer = CopyAnnealer(problem, self._budget, goal.seed % 2**64)
        repeats = max(1, _TINY // ops)
        most = max(_AMPLE_WORK, _LEAST_WORK_PER_OP * ops)
        usual = min(_WORK_PER_OP * ops * repeats, most)
        self.default_work = self._usual_work = int(usual * _PROBE_EFFORT) if probe else usual
        self._restarts = max(1, min(_MOST_RESTARTS, _OPS_TO_RESTART // ops)) * repeats
        seconds = goal.deadline.left
        in_time = math.inf if seconds is None else seconds * _WORK_PER_SECOND
        self._walk_work = int(min(self.default_work / self._restarts, in_time)) // 4 + 1
        self.cost_bound = 0.0
        self.finished = not problem.copyable.any()
        self.sequence = start
        self.peak, self._weight = self._measure(start)
        self._nested, self._nested_peak = start, self.peak
        if work is None:
            self._slices = self._rounds(pivot, bounds)
        else:
            self._slices = self._briefly(pivot, int(work * _PROBE_EFFORT) if probe else work)

    @property
    def affordable(self) -> bool:
        return self._problem.extra_cost(self.sequence) <= self._allowance

    @property
    def value(self) -> float:
        """The extra cost in per cent, once the budget is met."""
        return 100 * self._weight / self._ops if self.peak <= self._budget else math.inf

    @property
    def bound(self) -> float:
        return 100 * self.cost_bound / self.total

    @property
    def work(self) -> int:
        return self._annealer.work

    def step(self) -> None:
        next(self._slices)

    def _rounds(self, pivot: int, bounds: Iterator[float]) -> Iterator[None]:
        """Each round anneals from the checkpoints, from no copies, and twice from the best."""
        yield from checkpointings(self._problem, pivot, self._budget, self._fits)
        checkpoints = self.sequence
        deep = self.peak > self._budget
        yield from self._cachings()
        if deep:
            yield from nested_checkpointings(self._problem, pivot, self._budget, self._try_nested)
        for bound in bounds:
            self.cost_bound = max(self.cost_bound, bound)
            self.finished = self.cost_bound > self._allowance
            yield
        for done in count():
            work = self._walk_work << min(done // (2 * self._restarts), _MOST_DOUBLINGS)
            yield from self._anneal(checkpoints, self._budget, _HOT, work)
            heat = _HOT * (1, 4, 16)[done % 3] if self._ops <= _TINY // 2 else _HOT
            yield from self._anneal(self._problem.start, self._budget, heat, work)
            yield from self._anneal(self.sequence, self._budget, _HOT, work)
            if not done and self.peak > self._budget:
                yield from self._last_resort(work)
            # If the budget is out of reach, pay as little as possible for the lowest peak.
            yield from self._anneal(self.sequence, max(self._budget, self.peak), _WARM, work)

    def _briefly(self, pivot: int, work: int) -> Iterator[None]:
        yield from self._cachings()
        if self.peak > self._budget and self._ops * _WORK_TO_CHECKPOINT <= work:
            yield from checkpointings(self._problem, pivot, self._budget, self._fits)
        if self._ops * _WORK_TO_ANNEAL <= work:
            yield from self._anneal(self.sequence, self._budget, _HOT, work // 2)
            yield from self._anneal(self.sequence, max(self._budget, self.peak), _WARM, work // 2)
        self.finished = True
        yield

    def _cachings(self) -> Iterator[None]:
        for start in cachings(self._problem, self._budget):
            if self._fits(start):
                return
            yield

    def _try_nested(self, start: Ints) -> int:
        """Offer a sequence only if it fits: it is dear, and a walk sheds its extra cost slowly."""
        peak, _ = self._measure(start)
        if peak <= self._budget:
            self._offer()
        elif peak < _WORTH_NESTING * self._nested_peak:
            self._nested, self._nested_peak = start, peak
        return peak

    def _last_resort(self, work: int) -> Iterator[None]:
        """Go on from the lowest of the nested checkpointings, if no walk has come as low."""
        if self._nested_peak < _WORTH_NESTING * self.peak:
            self._usual_work += 2 * work
            self._revise_effort()
            self._fits(self._nested)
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
