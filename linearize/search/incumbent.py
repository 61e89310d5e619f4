"""The incumbent, which is the best order known, and the signature of the moves that work on it.

A move can only `offer` an order, which is measured afresh, or raise the bound. So a poor move
wastes work, but cannot make the incumbent worse.
"""

import random
from collections.abc import Callable, Iterator

import numpy as np

from linearize.engine.work import MILLISECOND
from linearize.graph.arrays import Ints
from linearize.search.problem import Problem


class Incumbent:
    """A problem, the best order of it so far, and a `bound` below which no gain counts."""

    def __init__(self, problem: Problem, order: Ints, bound: int, rng: random.Random) -> None:
        self.problem, self.bound, self.rng = problem, bound, rng
        self.order, self.steps = order, problem.steps(order)
        self.peak = int(self.steps.max(initial=0))

    @property
    def closed(self) -> bool:
        """Whether the peak has met the bound."""
        return self.peak <= self.bound

    @property
    def pass_work(self) -> int:
        """The work of measuring one order."""
        return 40_000 + 10 * self.problem.extent

    @property
    def unit(self) -> int:
        """The work of which a move's first quota is a small multiple."""
        return max(MILLISECOND, 10 * self.pass_work)

    def offer(self, order: Ints) -> bool:
        """Take a valid order unless it is worse; tell whether it is better.

        Of two orders with one peak, the one that reaches it less often is better.
        """
        steps = self.problem.steps(order)
        peak = int(steps.max(initial=0))
        new, old = (peak, (steps == peak).sum()), (self.peak, (self.steps == self.peak).sum())
        if new <= old:
            self.order, self.steps, self.peak = order, steps, peak
        return bool(new < old)

    def raise_bound(self, bound: int) -> None:
        self.bound = max(self.bound, bound)

    def peak_step(self) -> int:
        """Return one of the highest steps, at random."""
        highest = np.flatnonzero(self.steps == self.peak)
        return int(highest[self.rng.randrange(len(highest))])

    def window(self, start: int, end: int) -> "Incumbent":
        """Return an incumbent for `order[start:end]`. What it proves holds for that window only."""
        problem = self.problem.window(self.order, start, end)
        return Incumbent(problem, problem.identity(), self.bound, self.rng)

    def spliced(self, start: int, inner: Ints) -> Ints:
        """Return the order with the window at `start` reordered."""
        order = self.order.copy()
        order[start : start + len(inner)] = self.order[start + inner]
        return order

    def random_ranks(self) -> Ints:
        """Return a random rank for each node."""
        bits = np.frombuffer(self.rng.randbytes(8 * len(self.problem)), "<u8")
        return np.argsort(bits, kind="stable").astype(np.int32)


# A move yields its work as it goes. It plans for a quota of work, and is ended once that is spent.
Move = Callable[[Incumbent, int], Iterator[int]]


def limited(move: Move, incumbent: Incumbent, quota: int) -> Iterator[int]:
    """Run a move until its quota is spent or the incumbent is closed."""
    left = quota
    for work in () if incumbent.closed else move(incumbent, quota):
        yield work
        left -= work
        if left < 0 or incumbent.closed:
            return
