"""The milestone bound: order a few nodes exactly, and relax all the others to minimum cuts.

Every order runs the milestones in some sequence. While one runs, the earlier ones are done and
the later ones are not, so its step is at least a minimum cut. The best sequence, judged by its
highest cut, bounds every order. One milestone gives the pivot bound; all nodes, the optimum.
"""

import heapq
from collections.abc import Generator, Iterator
from functools import partial
from itertools import count

import numpy as np

from linearize._kernels.topology import reachable
from linearize.graph.arrays import Ints
from linearize.search.bounds.cuts import Cuts


class Milestones:
    """`bound` is valid at every moment of `search`. Sets of milestones are bit masks."""

    def __init__(self, cuts: Cuts, nodes: Ints, bound: int, ceiling: int) -> None:
        """`nodes` are in the sequence to try first. No step at or above `ceiling` is of use."""
        self.bound = bound
        self.sequence: list[int] | None = None
        self._cuts, self._nodes, self._ceiling = cuts, nodes, ceiling
        self._all = (1 << len(nodes)) - 1
        self._known: dict[tuple[int, int], int] = {}

    def search(self, commit: bool = True) -> Iterator[int]:
        """Find the best `sequence`, or leave it None with `bound` at the ceiling; yield work.

        A hard step near the start stops a forward search at once and one near the end a backward
        search, so the two take turns. `commit` is the pruning rule of `BranchAndBound`.
        """
        problem = self._cuts.problem
        searches = []
        for backward, edges in enumerate((problem.preds, problem.succs)):
            needs = []
            for at in range(len(self._nodes)):
                reached = reachable(edges.ptr, edges.items, self._nodes[at : at + 1])[self._nodes]
                packed = np.packbits(reached, bitorder="little").tobytes()
                needs.append(int.from_bytes(packed, "little") ^ (1 << at))
                yield 10_000 + 3 * problem.extent
            searches.append(self._search(needs, bool(backward), commit))
        for works in zip(*searches, strict=False):
            yield sum(works)

    def stages(self) -> Generator[int, None, Ints]:
        """Return a key per node; an order sorted by it meets the cut of every milestone."""
        assert self.sequence is not None
        stage = np.full(len(self._cuts.problem), 2 * len(self.sequence))
        done = 0
        for rank, at in enumerate(self.sequence):
            yield from self._cuts.step(self._nodes[at], *self._parts(done))
            # The smallest minimum cuts are nested, as their constraints are.
            stage[self._cuts.members() & (stage > 2 * rank)] = 2 * rank
            stage[self._nodes[at]] = 2 * rank + 1
            done |= 1 << at
        return stage

    def _search(self, needs: list[int], backward: bool, commit: bool) -> Iterator[int]:
        """Best first, deepest first, computing each cut only when its turn comes."""
        flip = self._all if backward else 0
        cut = partial(self._cut, self._cuts.second_copy if backward else self._cuts)
        prefer = range(len(needs)) if backward else range(len(needs) - 1, -1, -1)
        came_by = {0: -1}
        committed = set()
        ties = count(0, -1)
        heap: list[tuple[int, int, int, int]] = []

        def expand(taken: int) -> None:
            for at in prefer:
                if not taken >> at & 1 and not needs[at] & ~taken:
                    heapq.heappush(heap, (0, next(ties), taken, at))

        expand(0)
        while heap:
            level, _, taken, at = heapq.heappop(heap)
            self.bound = max(self.bound, level)
            after = taken | 1 << at
            yield 1500
            if taken in committed or after in came_by:
                continue
            step = yield from cut(after ^ flip if backward else taken, at)
            if step > self.bound:
                if step < self._ceiling:
                    heapq.heappush(heap, (step, next(ties), taken, at))
                continue
            came_by[after] = at
            if after == self._all:
                path = []
                while after:
                    path.append(came_by[after])
                    after ^= 1 << came_by[after]
                self.sequence = path if backward else path[::-1]
                return
            # By submodularity, a milestone that fits and adds no bytes is as good as any other.
            if commit and (yield from cut(after ^ flip)) <= (yield from cut(taken ^ flip)):
                committed.add(taken)
            expand(after)
            yield 300 * len(needs)
        self.bound = self._ceiling

    def _cut(self, cuts: Cuts, done: int, at: int = -1) -> Generator[int, None, int]:
        """The lowest step of milestone `at` right after `done`; for -1, the valley after it."""
        if (done, at) not in self._known:
            parts = self._parts(done)
            cut = cuts.valley(*parts) if at < 0 else cuts.step(self._nodes[at], *parts)
            self._known[done, at] = yield from cut
        return self._known[done, at]

    def _parts(self, done: int) -> tuple[Ints, Ints]:
        packed = np.frombuffer(done.to_bytes(len(self._nodes) // 8 + 1, "little"), np.uint8)
        mask = np.unpackbits(packed, count=len(self._nodes), bitorder="little").view(bool)
        return self._nodes[mask], self._nodes[~mask]
