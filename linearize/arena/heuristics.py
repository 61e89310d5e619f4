"""Packings that come with no proof: greedy constructions, and local searches over them.

The local searches are squeaky wheel optimization: build greedily, give the buffers that stick
out above the goal a higher priority, and build again. Each construction is a valid packing.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import cycle

import numpy as np

from linearize._kernels.first_fit import FirstFit
from linearize._kernels.skyline import Skyline
from linearize.arena.packing_problem import Floats, PackingProblem
from linearize.arena.priorities import AT_THE_PEAK, CONSTRUCTIVE
from linearize.engine.work import MILLISECOND
from linearize.graph.arrays import Ints

PACKING_SLICE = 10 * MILLISECOND  # the work of a kernel before another search may have its turn
_PROMOTIONS = 64  # rounds under one rule: more go deeper, and fewer try the other rules sooner
_REFITS = 4  # rounds without gain, after which the next rule has its turn

Packings = Iterator[Ints | None]  # the offsets of each packing, and None between slices of one


class Heuristics:
    """Packs one problem in many ways. The local searches never end, and aim at `goal` bytes."""

    def __init__(self, problem: PackingProblem, goal: int, rng: np.random.Generator) -> None:
        self._problem, self._rng = problem, rng
        self.goal = goal
        self.work = 0

    def stack(self, priority: Floats) -> Ints:
        """Fill the lowest stretch of the skyline, again and again, with the buffers ranked so."""
        before = self._skyline.work
        offsets = self._skyline.place(np.argsort(-priority, kind="stable").astype(np.int32))
        self.work += self._skyline.work - before
        return offsets

    def greedy_by_size(self) -> Packings:
        """Follow TFLite Micro's rule, so as never to lose to it; then with its ties reversed."""
        problem = self._problem
        for ties in (-problem.source, problem.source):
            yield from self.first_fit(np.lexsort((ties, -problem.size)))

    def promotions(self) -> Packings:
        """Stack again and again, each time with more priority for the buffers that stuck out."""
        problem = self._problem
        for rule in cycle(CONSTRUCTIVE):
            priority = rule(problem)
            for _ in range(_PROMOTIONS):
                yield (offsets := self.stack(priority))
                over = problem.tops(offsets) > self.goal
                priority[over] *= np.square(1 + self._rng.random(over.sum()))

    def refits(self) -> Packings:
        """Stack the fullest section with no gap, and fit the other buffers around, largest first.

        Those that stick out move up the queue. This suits long programs with one high peak.
        """
        problem, rng = self._problem, self._rng
        fullest = problem.load.argmax()
        distance = np.maximum(problem.start - fullest, fullest + 1 - problem.end).clip(0)
        stacked = distance == 0
        for rule in cycle(AT_THE_PEAK):
            queue = np.lexsort((distance, -problem.size, -rule(problem) * stacked))
            lowest, stalls = None, 0
            while stalls < _REFITS:
                for offsets in self.first_fit(queue):
                    yield offsets
                assert offsets is not None
                tops = problem.tops(offsets)[queue]
                stalls += 1
                if lowest is None or tops.max() < lowest:
                    lowest, stalls = tops.max(), 0
                over, place = tops > self.goal, np.arange(len(queue), dtype=float)
                if rng.integers(2):
                    place[over] *= rng.random(over.sum())
                else:  # to just behind the stack
                    place[over] = np.minimum(place[over], stacked.sum() - 0.5)
                queue = queue[np.argsort(place, kind="stable")]

    @cached_property
    def _skyline(self) -> Skyline:
        return Skyline(self._problem.start, self._problem.end, self._problem.size)

    def first_fit(self, queue: Ints) -> Packings:
        """Leave the fixed buffers in place, and give the others in turn the lowest gap."""
        problem = self._problem
        queue = queue[np.argsort(problem.fixed[queue] < 0, kind="stable")].astype(np.int32)
        arena, offsets = FirstFit(problem.sections), problem.fixed.copy()
        while len(queue):
            before = arena.work
            done = arena.place(problem, queue, offsets, PACKING_SLICE)
            self.work += arena.work - before + 600 * done
            if len(queue := queue[done:]):
                yield None
        yield offsets


def first_fit_size(rows: Ints, fixed: Ints) -> int:
    """Return the arena that TFLite Micro's greedy planner needs for `(start, end, size)` rows.

    A row keeps its offset in `fixed` unless that is negative. The others go largest first, the
    later of equals first, each into the lowest gap.
    """
    problem = PackingProblem.from_rows(rows, 1)
    problem = replace(problem, fixed=fixed[problem.source].astype(np.int64))
    packings = Heuristics(problem, 0, np.random.default_rng(0)).greedy_by_size()
    offsets = next(offsets for offsets in packings if offsets is not None)
    return int(problem.tops(offsets).max(initial=(fixed.clip(0) + rows[:, 2]).max(initial=0)))
