"""Packings that come with no proof: constructions, and local searches over their priorities."""

from collections.abc import Generator, Iterator
from functools import cached_property
from itertools import cycle

import numpy as np

from linearize._kernels.first_fit import FirstFit
from linearize._kernels.skyline import Skyline
from linearize.arena.priorities import AT_THE_PEAK, CONSTRUCTIVE
from linearize.arena.problem import Floats, Problem
from linearize.graph.arrays import Ints

SLICE = 10_000_000  # a unit of work takes about a nanosecond
_PROMOTIONS = 64  # rounds from one rule
_REFITS = 4  # rounds without gain, after which the next rule has its turn

Packings = Iterator[Ints | None]  # the offsets of each packing, and None between slices of one


class Heuristics:
    """Packs one problem in many ways. The local searches never end, and aim at `goal` bytes."""

    def __init__(self, problem: Problem, goal: int, rng: np.random.Generator) -> None:
        self._problem, self._rng = problem, rng
        self.goal = goal
        self.work = 0

    def stack(self, priority: Floats) -> Ints:
        """Fill the lowest stretch of the skyline, again and again, with the buffers ranked so."""
        before = self._skyline.work
        offsets = self._skyline.place(np.argsort(-priority, kind="stable").astype(np.int32))
        self.work += self._skyline.work - before
        return offsets

    def constructions(self, skipped: int) -> Packings:
        """Follow the runtimes' rule, so as never to lose to it, then the rules not yet tried."""
        problem = self._problem
        for ties in (-problem.source, problem.source):
            yield (yield from self._first_fit(np.lexsort((ties, -problem.size))))
        for rule in CONSTRUCTIVE[skipped:]:
            yield self.stack(rule(problem))

    def promotions(self) -> Packings:
        """Stack again and again, each time sending the buffers that stuck out further down."""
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
                offsets = yield from self._first_fit(queue)
                yield offsets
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

    def _first_fit(self, queue: Ints) -> Generator[None, None, Ints]:
        problem, queue = self._problem, queue.astype(np.int32)
        arena, offsets = FirstFit(problem.sections), np.zeros(len(problem), np.int64)
        while True:
            before = arena.work
            done = arena.place(queue, problem.start, problem.end, problem.size, offsets, SLICE)
            self.work += arena.work - before + 600 * done
            if not len(queue := queue[done:]):
                return offsets
            yield
