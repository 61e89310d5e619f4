"""Which peak to aim at, so that the memory is least or a budget is met most cheaply.

Memory is the peak plus the overhead that the added ops take for good. A lower target for the peak
needs more parts, and so more overhead and more cost. That makes the best target a question for
branch and bound: between two targets that have been tried, no plan takes less than the lower target
plus the higher one's overhead, or costs less than the higher one's.
"""

import heapq
from collections.abc import Iterator
from math import inf, isqrt

from linearize.fitting.split.choice import CutSearch, Effort, Path
from linearize.fitting.split.trials import Price

_MOST_TARGETS = 40
_LARGEST_GAIN = 128  # the first target from below is the peak divided by this
_RESOLUTION = 200  # targets that differ by less than one part in so many count as one

Score = tuple[float, float, float]  # memory or the budget if that is more, cost, and added ops


def score(path: Path, budget: int) -> Score:
    return max(path.peak + path.price.overhead, budget), path.price.cost, path.price.ops


class TargetSearch:
    """A task for the engine, which tries one target a step. A budget of 0 asks for the least.

    `found` has each path that was seen, with its target. `value` is the least memory among them.
    """

    bound, default_work = 0, inf

    def __init__(self, search: CutSearch, effort: Effort, budget: int, ceiling: float) -> None:
        self._search, self._effort, self._budget = search, effort, budget
        self.found: dict[tuple[Price, int], tuple[Path, int]] = {}
        self.value: float = search.stretch.peak
        self.finished = False
        self._best: Score = (budget, inf, inf) if budget else (min(self.value, ceiling), 0, 0)
        self._steps = self._both_kinds()

    @property
    def work(self) -> float:
        return self._effort.work

    def step(self) -> None:
        self.finished = next(self._steps, True)

    def _both_kinds(self) -> Iterator[bool]:
        """Plain cuts are quick to try, and the best of them rules out most nested ones."""
        for self._effort.nests in (False, True):
            yield from self._targets()

    def _between(self, low: int, high: int) -> int:
        """A target that is too low fails early, and a high one has every section tried.

        So targets rise from below. But they fall from above where each plan that is found rules
        out others: by its overhead, or because cuts inside cuts must beat it.
        """
        if self._effort.nests or not self._effort.lowering.writes_in_place:
            return max(isqrt(low * high), high * 3 // 4)
        return max(min(isqrt(low * high), low * 5 // 4), high // _LARGEST_GAIN, low + 1)

    def _targets(self) -> Iterator[bool]:
        budget, top = self._budget, int(self._best[0]) + 1
        # Each gap between targets: a bound on its score, its ends, and the price at its top.
        gaps: list[tuple[Score, int, int, Price]] = [((0, 0, 0), 0, top, Price())]
        for _ in range(_MOST_TARGETS):
            if not gaps or gaps[0][0] >= self._best:
                return
            _, low, high, above = heapq.heappop(gaps)
            target = budget if low < budget < high else self._between(low, high)
            self._effort.most_overhead = self._best[0] - max(low, target * 3 // 4)
            paths = self._search.paths(target)
            halves = [(target, high, above)]
            for path in paths:
                self.found[path.price, path.peak] = path, target
                self.value = min(self.value, score(path, 0)[0])
                self._best = min(self._best, score(path, budget))
            if paths:
                least = Price(*map(min, zip(*(path.price for path in paths), strict=True)))
                halves.append((low, max(path.peak for path in paths), least))
            for low, high, price in halves:
                if (high - low) * _RESOLUTION > high and high - low > 1:
                    bound = max(low + 1 + price.overhead, budget), price.cost, price.ops
                    heapq.heappush(gaps, (bound, low, high, price))
            yield False
