"""The search for an order and its addresses together.

It alternates between the two: the order search lowers the peak, and `Packer` packs that order,
the given one, and random neighbours of it. No arena is smaller than the peak of its order, so
the order search's bound holds for every arena too.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from linearize._kernels.topology import sort_by_rank
from linearize.arena.heuristics import PACKING_SLICE
from linearize.arena.packer import Packer, is_hopeless
from linearize.arena.rows import rows_of
from linearize.graph.arrays import Arrays, Ints
from linearize.graph.memory import peak_of, profile_of, steps_of
from linearize.search.result import Best
from linearize.search.solver import Solver

_SHUFFLES = 16  # between two packed orders: more differ more, but cost a pass over the graph each
_WIDEST_SHUFFLE = 32  # steps; a wider shuffle would nearly always raise the peak


class Planner:
    """Holds the `order` and the `packer` of the smallest arena so far. `bound` is for all orders.

    Unless it is `timed`, it is finished once the scheduler's default order packs to its peak.
    """

    def __init__(
        self, arrays: Arrays, alignment: int, capacity: int | None, seed: int, *, timed: bool
    ) -> None:
        self._arrays, self._alignment = arrays, alignment
        self._capacity, self._seed = capacity, seed
        self._rng = np.random.default_rng(seed % 2**64)
        # Each live buffer but the topmost takes its padding too, so that is the peak to lower.
        columns = arrays.columns
        pad, workspace_pad = -arrays.size % alignment, -columns.workspace % alignment
        self._most_pad = int(max(pad.max(initial=0), workspace_pad.max(initial=0)))
        size = columns.size + -columns.size % alignment
        columns = replace(columns, size=size, workspace=columns.workspace + workspace_pad)
        self._padded = replace(arrays, columns=columns, size=arrays.size + pad)
        self._solver = Solver(self._padded, seed=seed)

        self.work = self._unpadded_bound = 0
        self.order, self.packer = arrays.given, self._packer_of(arrays.given)
        self._given = self._scheduled = (self.order, self.packer)
        self.default_work = self._solver.default_work + self.packer.default_work
        self.finished = False
        self.pack_latest_order()
        self._slices = self._search(timed)

    @property
    def value(self) -> int:
        return self.packer.value

    @property
    def bound(self) -> int:
        return max(self._solver.bound - self._most_pad, self._unpadded_bound)

    def step(self) -> None:
        self.finished = next(self._slices, True) is True or is_hopeless(self, self._capacity)

    def pack_latest_order(self) -> None:
        """Give the scheduler's order its constructive packings, if it has not had them."""
        order = self._solver.order
        if not np.array_equal(order, self._scheduled[0]):
            self._scheduled = (order.copy(), self._packer_of(order))
            self._keep_if_better(*self._scheduled)

    def _search(self, timed: bool) -> Iterator[None]:
        solver, share = self._solver, self.packer.default_work // 3
        while not solver.finished and solver.work < solver.default_work:
            self._advance(solver)
            yield
            self.default_work = solver.default_work + self.packer.default_work
        while True:
            self.pack_latest_order()
            yield
            yield from self._pack(*self._scheduled, share)
            yield from self._pack(*self._given, share)
            until, order = self.work + share, self._scheduled[0]
            while self.value > solver.peak and self.work < until:
                order = self._neighbour(order)
                yield from self._pack(order, self._packer_of(order), PACKING_SLICE)
                yield
            if self.value <= solver.peak and (solver.finished or not timed):
                break
            until = self.work + share
            while timed and not solver.finished and self.work < until:
                self._advance(solver)
                yield
        if self._most_pad and solver.finished and self.value == self.packer.peak:
            yield from self._prove_unpadded()

    def _prove_unpadded(self) -> Iterator[None]:
        """The bound allows for the largest padding anywhere, though the peak may have none."""
        solver = Solver(self._arrays, seed=self._seed)
        solver.adopt(Best(self.order, peak_of(self._arrays, self.order), 0))
        while True:
            self._unpadded_bound = solver.bound
            if solver.finished or solver.work >= solver.default_work:
                return
            self._advance(solver)
            yield

    def _advance(self, search: Solver | Packer) -> None:
        """Run one slice of an inner search, and count its work."""
        before = search.work
        search.step()
        self.work += search.work - before

    def _packer_of(self, order: Ints) -> Packer:
        packer = Packer(rows_of(self._arrays, order), self._alignment, self._capacity, self._seed)
        self.work += packer.work + PACKING_SLICE // 4
        return packer

    def _pack(self, order: Ints, packer: Packer, work: int) -> Iterator[None]:
        """Spend up to `work` on one order, while it can still win."""
        until = self.work + work
        self._keep_if_better(order, packer)
        while packer.bound < self.value and self.work < until:
            self._advance(packer)
            self._keep_if_better(order, packer)
            yield

    def _keep_if_better(self, order: Ints, packer: Packer) -> None:
        if packer.value < self.value:
            self.order, self.packer = order, packer

    def _neighbour(self, order: Ints) -> Ints:
        """Shuffle ops around the fullest steps, keeping the peak below the best arena."""
        arrays, rng = self._padded, self._rng
        crowded = np.argsort(-profile_of(arrays, order), kind="stable")
        for _ in range(_SHUFFLES):
            centre = crowded[int(rng.random(3).prod() * len(order))]
            width = rng.integers(1, _WIDEST_SHUFFLE // 2, endpoint=True)
            shuffled = order.copy()
            rng.shuffle(shuffled[max(centre - width, 0) : centre + width + 1])
            other = sort_by_rank(arrays.succs.ptr, arrays.succs.items, steps_of(shuffled))
            if peak_of(arrays, other) < self.value:
                order = other
        self.work += _SHUFFLES * (50_000 + 100 * len(order))
        return order
