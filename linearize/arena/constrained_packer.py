"""Packing when some buffers have a fixed offset, or alignments differ between buffers.

Dropping the fixed offsets and keeping the alignment that all buffers share gives a relaxation,
which `Packer` solves, and whose bound holds here too. Packings come from first fit, which meets
both constraints: by size, in the order of the relaxation's offsets, and by local search. With
few buffers to place, branch and bound proves the optimum.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from linearize.arena.heuristics import Heuristics, Packings
from linearize.arena.packer import Packer, is_hopeless
from linearize.arena.packing_problem import PackingProblem
from linearize.graph.arrays import Ints

RULES = ("ascending", "room")

_MOST_ENUMERATED = 32  # free buffers; with more, branch and bound would not end anyway
_NODE_WORK = 50_000  # a few NumPy calls


class ConstrainedPacker:
    """A task for the engine, like `Packer`. `fixed` is -1 for each row that is free to move."""

    def __init__(
        self, rows: Ints, alignments: Ints, fixed: Ints, capacity: int | None, seed: int
    ) -> None:
        self.rows, self._capacity = rows, capacity
        problem = PackingProblem.from_rows(rows, 1)
        self._problem = problem = replace(
            problem, alignment=alignments[problem.source], fixed=fixed[problem.source]
        )
        self._relaxed = Packer(rows, int(np.gcd.reduce(alignments)), capacity, seed)
        self.peak, self.default_work = self._relaxed.peak, self._relaxed.default_work
        self.offsets, self.value, self._nodes = np.maximum(fixed, 0), 1 << 62, 0
        self._least = int((self.offsets + rows[:, 2]).max())
        self.bound = max(self._least, self._relaxed.bound)
        self._heuristics = Heuristics(problem, self.bound, np.random.default_rng(seed % 2**64))
        for offsets in self._heuristics.greedy_by_size():
            self._consider(offsets)
        self._searches = dict.fromkeys((self._relax(), self._heuristics.refits()), 0)
        if np.count_nonzero(problem.fixed < 0) <= _MOST_ENUMERATED:
            self._searches[self.branch()] = 0

    @property
    def work(self) -> int:
        return self._relaxed.work + self._heuristics.work + _NODE_WORK * self._nodes

    @property
    def finished(self) -> bool:
        return is_hopeless(self, self._capacity)

    def step(self) -> None:
        """Advance the search that has had the least work."""
        search, before = min(self._searches, key=self._searches.__getitem__), self.work
        self._heuristics.goal = max(self.bound, self._capacity or 0)
        for offsets in search:
            self._consider(offsets)
            self._searches[search] += self.work - before
            return
        del self._searches[search]

    def branch(self, rules: Collection[str] = RULES) -> Packings:
        """Stack the free buffers in every order, each as low as those before it allow.

        Some best packing has no buffer that could be lower, and stacking its buffers by rising
        offset rebuilds it. So only such orders are tried (`ascending`), and every later buffer
        then lies above the last offset, where each section must have `room` for its own.
        """
        problem = self._problem

        def extend(offsets: Ints, floors: Ints, last: tuple[int, int]) -> Iterator[None]:
            self._nodes += 1
            yield
            waiting = problem.total(problem.size * (offsets < 0))
            lowest = np.maximum(floors, last[0] if "ascending" in rules else 0)
            if "room" in rules and (lowest + waiting).max() >= self.value:
                return
            if not waiting.any():
                self._consider(offsets)
            for buffer in np.flatnonzero(offsets < 0).tolist():
                span = slice(problem.start[buffer], problem.end[buffer])
                offset = self._lowest_offset(buffer, floors[span].max())
                if (offset, buffer) > last or "ascending" not in rules:
                    placed, raised = offsets.copy(), floors.copy()
                    placed[buffer], raised[span] = offset, offset + problem.size[buffer]
                    yield from extend(placed, raised, (offset, buffer))

        yield from extend(problem.fixed, np.zeros(problem.sections, np.int64), (0, -1))
        self.bound = self.value

    def _lowest_offset(self, buffer: int, offset: int) -> int:
        """Return the first aligned offset from this one at which no fixed buffer is in the way."""
        problem = self._problem
        meets = (problem.start < problem.end[buffer]) & (problem.start[buffer] < problem.end)
        while True:
            self._nodes += 1
            offset += -offset % problem.alignment[buffer]
            below = meets & (problem.fixed >= 0) & (problem.fixed < offset + problem.size[buffer])
            if (top := problem.tops(problem.fixed)[below].max(initial=0)) <= offset:
                return offset
            offset = top

    def _relax(self) -> Packings:
        """Improve the relaxation, and fit the buffers in the order of each of its packings."""
        relaxed = self._relaxed
        while True:
            value = relaxed.value
            yield from self._heuristics.first_fit(
                relaxed.offsets[self._problem.source].argsort(kind="stable")
            )
            while relaxed.value == value:
                if value <= max(self.bound, self._capacity or 0):
                    return
                relaxed.step()
                self.bound = max(self.bound, relaxed.bound)
                yield None

    def _consider(self, offsets: Ints | None) -> None:
        self._nodes += 1
        if offsets is not None:
            height = int(self._problem.tops(offsets).max(initial=self._least))
            if height < self.value:
                self.offsets[self._problem.source], self.value = offsets, height
