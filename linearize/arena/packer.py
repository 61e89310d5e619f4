"""The search for the smallest arena of buffers whose lifetimes are given.

This is dynamic storage allocation, which is NP-hard. Greedy constructions give a first packing.
Two local searches and an exact one then share the work. The exact search decides whether the
buffers fit in one capacity, with randomized restarts. The bound starts at the fullest section's
load, and rises only when an exact search has run to its end without a packing.
"""

from collections.abc import Generator, Iterator
from itertools import count

import numpy as np

from linearize._kernels.valleys import FOUND, IMPOSSIBLE, RUNNING, ValleySearch
from linearize.arena.heuristics import PACKING_SLICE, Heuristics, Packings
from linearize.arena.packing_problem import PackingProblem
from linearize.arena.priorities import CONSTRUCTIVE, SEARCHING
from linearize.engine.loop import Task
from linearize.engine.work import SECOND
from linearize.graph.arrays import Ints

_DEFAULT_WORK_PER_BUFFER = 10_000  # besides one second's, when there is no time limit
_AT_ONCE = 3  # constructive rules that run whatever the time limit
_SHARES = np.array([4, 1, 1])  # of the work: the exact search, and the two local searches
_DEAD_ENDS = 100  # in the shortest attempt: more go deeper, and fewer restart sooner
_NOISE = 0.35  # the most by which a restart scales a priority: variety against a good rule
_HALVINGS = 6  # the smallest gain tried is the gap to the goal, halved this often


def is_hopeless(task: Task, capacity: int | None) -> bool:
    """Once a capacity is proved out of reach, more than the default work would not change that."""
    return capacity is not None and task.bound > capacity and task.work >= task.default_work


class Packer:
    """Holds a valid packing of `value` bytes, and a proved `bound`, at all times."""

    def __init__(self, rows: Ints, alignment: int, capacity: int | None, seed: int) -> None:
        self.rows, self._capacity = rows, capacity
        self._rng = np.random.default_rng(seed % 2**64)
        self._problem = problem = PackingProblem.from_rows(rows, alignment)
        self._largest = int(rows[:, 2].max(initial=0))  # even if never live, it lies in the arena
        self.peak = int(problem.total(problem.size - problem.pad).max(initial=0))
        self.bound = max(problem.lower_bound(), self.peak, self._largest)
        self._heuristics = Heuristics(problem, self._goal, self._rng)
        self._work = 0
        self.default_work = SECOND + _DEFAULT_WORK_PER_BUFFER * len(problem)

        # A buffer that is always live can go to the bottom, unless its padding might be spared
        # at the top. The others split in time into parts, which are packed apart.
        always = (problem.end - problem.start == problem.sections) & (problem.pad == 0)
        self._always, self._others = np.flatnonzero(always), np.flatnonzero(~always)
        self._base = int(problem.size[always].sum())
        reach = np.maximum.accumulate(np.append(0, problem.end[~always]))[:-1]
        self._cuts = np.append(np.flatnonzero(problem.start[~always] >= reach), len(reach))
        self._heights = np.full(len(self._cuts) - 1, np.iinfo(np.int64).max)
        self._parts: dict[int, _Part] = {}
        self._offsets = np.zeros(len(problem), np.int64)
        self._offsets[always] = np.cumsum(problem.size[always]) - problem.size[always]

        for rule in CONSTRUCTIVE[:_AT_ONCE]:
            if self._heights.max(initial=0) > min(self._goal, 1 << 62):
                self._consider(self._heuristics.stack(rule(problem)))
        self._slices = self._search()

    @property
    def value(self) -> int:
        return int(self._heights.max(initial=max(self._base, self._largest)))

    @property
    def work(self) -> int:
        return self._work + self._heuristics.work

    @property
    def finished(self) -> bool:
        return is_hopeless(self, self._capacity)

    @property
    def offsets(self) -> Ints:
        """The offset of each row."""
        offsets = np.zeros(len(self.rows), np.int64)
        offsets[self._problem.source] = self._offsets
        return offsets

    def step(self) -> None:
        next(self._slices)

    @property
    def _goal(self) -> int:
        return max(self.bound, self._capacity or 0)

    def _search(self) -> Iterator[None]:
        """Always advance the search that is furthest below its share of the work.

        A gain halves the work that a search is charged with, so one that succeeds gets more turns.
        """
        heuristics = self._heuristics
        yield from self._follow(heuristics.greedy_by_size())
        yield from self._follow(heuristics.stack(r(self._problem)) for r in CONSTRUCTIVE[_AT_ONCE:])
        local = map(self._follow, (heuristics.promotions(), heuristics.refits()))
        searches, spent = [self._attempts(), *local], np.zeros(len(_SHARES))
        while True:
            turn, work, value = int((spent / _SHARES).argmin()), self.work, self.value
            heuristics.goal = self._goal
            next(searches[turn])
            spent[turn] += self.work - work
            if self.value < value:
                spent[turn] /= 2
            yield

    def _follow(self, packings: Packings) -> Iterator[None]:
        for offsets in packings:
            if offsets is not None:
                self._consider(offsets)
            yield

    def _attempts(self) -> Iterator[None]:
        """Run the exact search at the goal, then at heights ever nearer to the best packing."""
        for length in _restart_lengths():
            # The goal is often the easiest height to meet, since it prunes the most.
            for _ in range(2):
                yield from self._attempt(self._goal, length)
            for halvings in range(1, _HALVINGS + 1):
                met = True
                while met and (gain := (self.value - self._goal) >> halvings) > 0:
                    met = yield from self._attempt(self.value - gain, length)
            yield

    def _consider(self, offsets: Ints) -> None:
        """Keep, from a packing of all buffers, each part that is lower than the best so far."""
        problem, others = self._problem, self._others
        always = self._always[np.argsort(offsets[self._always])]
        beneath = np.append(0, np.cumsum(problem.size[always]))
        offsets = offsets + self._base - beneath[np.searchsorted(offsets[always], offsets)]
        heights = np.maximum.reduceat(problem.tops(offsets)[others], self._cuts[:-1])
        better = others[np.repeat(heights < self._heights, np.diff(self._cuts))]
        self._offsets[better] = offsets[better]
        self._heights = np.minimum(heights, self._heights)
        self._work += 100_000 + 200 * len(problem)

    def _attempt(self, height: int, length: int) -> Generator[None, None, bool]:
        """Try once to bring each part within `height`, highest first. Return whether all are."""
        while self.value > height:
            at = int(self._heights.argmax())
            if at not in self._parts:
                buffers = self._others[self._cuts[at] : self._cuts[at + 1]]
                self._parts[at] = _Part(self._problem.select(buffers))
            part = self._parts[at]
            part.begin(height - self._base, length * _DEAD_ENDS, self._rng)
            self._work += 50_000 + len(self._heights) + 40 * len(part.problem)
            status = RUNNING
            while status == RUNNING:
                before = part.search.work
                status = part.search.run(PACKING_SLICE)
                self._work += part.search.work - before
                if status == FOUND:
                    offsets = part.search.offsets() + self._base
                    top = part.problem.tops(offsets).max()
                    if top < self._heights[at]:  # a local search may have passed it meanwhile
                        self._offsets[part.problem.source], self._heights[at] = offsets, top
                elif status == IMPOSSIBLE:
                    self.bound = self._base + part.problem.next_height(height - self._base)
                yield
            if status != FOUND:
                return False
        return True


class _Part:
    """The exact search for one stretch of time, whose buffers are live with none outside it."""

    def __init__(self, problem: PackingProblem) -> None:
        self.problem = problem
        self.search = ValleySearch(problem)
        self._priorities = [rule(problem) for rule in SEARCHING]
        self._size_rank = np.unique(problem.size, return_inverse=True)[1]

    def begin(self, capacity: int, dead_ends: int, rng: np.random.Generator) -> None:
        """Start an attempt under a random rule, with noise that is usually small."""
        priority = self._priorities[rng.integers(len(self._priorities))]
        # Buffers of one size get the same noise, so that those that nest stay in order.
        noise = rng.random(len(priority))[self._size_rank]
        priority = priority * (1 + _NOISE * rng.random(3).prod() * noise)
        # Positive floats compare as their bits do.
        self.search.begin(capacity, priority.view(np.int64), dead_ends, rng.integers(1 << 62))


def _restart_lengths() -> Iterator[int]:
    """Yield 1, 1, 2, 1, 1, 2, 4, ... (Luby, Sinclair and Zuckerman 1993)."""
    for run in count(1):
        for power in range((run & -run).bit_length()):
            yield 1 << power
