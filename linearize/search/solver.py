"""One worker's search for an order, run in short slices.

The solver reduces the graph, builds a few greedy orders, and then runs its method's cycle of moves
on the reduced problem. Where the order can be split exactly (`Cuts.splits`), a move sees only the
part that holds the peak. The optimum is the highest of the parts' optima, so a bound on one part is
a bound on the whole.
"""

import random
from bisect import bisect_right, insort
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import numpy as np

from linearize.engine.work import SLICE
from linearize.graph.arrays import Arrays, Ints
from linearize.graph.memory import check_order, peak_of, steps_of
from linearize.graph.records import all_strings
from linearize.search.bounds.cuts import Cuts
from linearize.search.bounds.simple import end_bound, op_bound
from linearize.search.bounds.whole import after_cycle, before_cycle
from linearize.search.construction import construct
from linearize.search.effort import DefaultEffort
from linearize.search.incumbent import Incumbent, Move
from linearize.search.methods import METHODS
from linearize.search.problem import Problem
from linearize.search.reduction import REDUCTIONS, Reduction, reduce
from linearize.search.result import Best

SolverState = dict[str, Any]

_WORKERS_PER_BOUNDER = 8  # one in so many runs the moves on cuts, which the others would repeat
_QUICK_MOVES = 4  # these close most graphs, so splits are sought only after them
_SPLITS_TRIED = 3  # on each side of the peak; each try costs a minimum cut
_PAYING = 8  # a move that closes one part in so many of the gap gets its quota anew


class Solver:
    """Holds a valid `order` (op numbers) with its `peak`, and a proved `bound`, at all times.

    `work` counts effort, the same on every machine; `default_work` is how much to spend when
    the caller sets no limit. `finished` means that further steps can change nothing.

    Each move depends only on its number, the seed, the order and bound that it starts from, and
    its `DefaultEffort`, so that is all the state there is. `rules` are the reductions and splits
    in use.
    """

    rules: Collection[str] = (*REDUCTIONS, "split")

    def __init__(
        self, arrays: Arrays, method: str = "auto", seed: int = 0, worker: int = 0
    ) -> None:
        self._arrays, self._method = arrays, METHODS[method]
        self._seed, self._worker = seed, worker
        self.order: Ints = self._method.start(arrays)
        self.peak = peak_of(arrays, self.order)
        self.bound = self._floor = op_bound(arrays)
        self.work = 0
        self._effort = DefaultEffort(arrays, self._method)
        self._reduction: Reduction
        self._whole: Incumbent | None = None  # of the reduced problem, with all its parts
        self._splits: list[int] = []  # steps that no move needs to cross
        self._move_number = 0
        self._move_start: dict[str, Any] | None = None  # the start of the running move
        self._adopted: tuple[Ints, int] | None = None  # for the next move to start from
        self._running = self._run() if self._method.constructs else None

    @property
    def finished(self) -> bool:
        return self._running is None or self.peak <= self.bound

    @property
    def default_work(self) -> int:
        return self._effort.default_work(self._whole)

    def step(self) -> None:
        """Search for a few milliseconds. A move always starts a new slice."""
        if self._running is None:
            return
        stop = self.work + SLICE
        for work in self._running:
            self.work += work or 0
            if work is None or self.work >= stop:
                break
        else:
            self._running = None

    def close(self) -> None:
        """End the search. Its suspended move refers back to it, and would hold on to its memory."""
        self._running = None

    def adopt(self, best: Best) -> None:
        """Take over another worker's valid order and proved bound, where they are better."""
        if best.peak < self.peak or best.bound > self.bound:
            self.order, self.peak, self.bound = Best(self.order, self.peak, self.bound).merged(best)
            self._adopted = (self.order, self.bound)

    def state_dict(self) -> SolverState:
        """Return JSON data from which a new solver goes on to the same result."""
        start, adopted = self._move_start, self._adopted
        if start and not isinstance(start["plan"], list):  # expanded only when it is asked for
            start = {**start, "plan": self._ops(start["plan"]).tolist()}
        news = adopted and {"order": adopted[0].tolist(), "bound": adopted[1]}
        return {"order": self.order.tolist(), "bound": self.bound, "start": start, "news": news}

    def load_state_dict(self, state: SolverState) -> None:
        """Go back to the start of the move that was running; its work is done again."""
        order, start = self._checked(state["order"]), state["start"] if self._method.cycle else None
        self.adopt(Best(order, peak_of(self._arrays, order), int(state["bound"])))
        self._adopted, self._move_start, self._whole = None, start, None
        self.work = int(start["work"]) if start else 0
        self._effort = DefaultEffort(self._arrays, self._method)
        if start:
            self._effort.load_state_dict(start, self.peak, self.work)
        if adopted := state.get("news"):
            self._adopted = self._checked(adopted["order"]), min(int(adopted["bound"]), self.bound)
        if self._method.constructs:
            self._running = self._run(start)

    def _checked(self, ops: list[int]) -> Ints:
        check_order(self._arrays, order := np.array(ops, np.int32))
        return order

    def _run(self, start: dict[str, Any] | None = None) -> Iterator[int | None]:
        """Yield work, and None between moves."""
        for work in self._restore(start) if start else self._construct():
            yield None if start else work  # restoring is no progress, so it is not counted
        repeats = bool(start)  # the move began before the state's adopted order came
        while self._method.cycle and self._whole is not None:
            if not repeats:
                self._take_adopted(self._whole)
                self._effort.note(self._whole.peak, self.work)
            repeats = False
            self._move_start = {
                "plan": self._whole.order,
                "bound": self._whole.bound,
                "splits": list(self._splits),
                "task": self._move_number,
                "work": self.work,
                **self._effort.state_dict(),
            }
            yield None
            yield from self._next_move(self._whole)
            self._move_number += 1

    def _construct(self) -> Iterator[int]:
        """Reduce the problem and build the first orders."""
        self._move_number, self._splits = 0, []
        yield from self._reduce()
        problem = self._reduction.problem
        bound = max(self._reduction.floor, end_bound(problem))
        whole = self._whole = Incumbent(problem, problem.identity(), bound, random.Random(0))
        if problem.is_chain:
            whole.raise_bound(whole.peak)
        self._publish(whole, whole.order, whole.peak)
        move = partial(construct, names=self._name_ranks)
        yield from self._apply(whole, move, 2**62, 0, len(problem))

    def _name_ranks(self) -> Ints:
        """Rank the nodes by the name of their last op, if the names are strings."""
        members = self._reduction.members
        names: Any = self._arrays.op_names(self._arrays.given[members.items[members.ptr[1:] - 1]])
        nodes = range(len(names))
        return steps_of(
            np.array(sorted(nodes, key=names.__getitem__) if all_strings(names) else nodes)
        )

    def _reduce(self) -> Iterator[int]:
        problem = Problem.of(self._arrays)
        yield 100_000 + 40 * problem.extent
        self._reduction = yield from reduce(problem, self._floor, self.rules)

    def _restore(self, start: dict[str, Any]) -> Iterator[int]:
        yield from self._reduce()
        problem, order = self._reduction.problem, self._nodes(self._checked(start["plan"]))
        bound = min(int(start["bound"]), self.bound)
        self._whole = Incumbent(problem, order, max(bound, self._reduction.floor), random.Random(0))
        self._move_number, self._splits = int(start["task"]), []
        for at in start["splits"]:  # bounds rest on these, so they are proved again
            first, last = self._part_at(at)
            if first < at < last and (yield from Cuts(problem).splits(order, at)):
                insort(self._splits, at)

    def _next_move(self, whole: Incumbent) -> Iterator[int]:
        """Run the cycle's next move. Workers start at different places, so as to differ early."""
        bounding = self._worker % _WORKERS_PER_BOUNDER == 0
        cycle = self._method.cycle if bounding else self._method.side_cycle
        turn, at = divmod(self._move_number + 5 * max(0, self._worker - 1), len(cycle))
        whole.rng = random.Random(f"{self._seed} {self._worker} {self._move_number}")
        if at == _QUICK_MOVES % len(cycle) and "split" in self.rules:
            yield from self._split(whole)
        if bounding and at == 0 and self._effort.is_wide:
            for work in self._bounding(whole, before_cycle(self._arrays, whole, turn)):
                self._effort.granted += 0 if turn else work  # a large graph has no time for more
                yield work
        if bounding and at == len(cycle) - 1:
            order = self._ops(whole.order)
            yield from self._bounding(whole, after_cycle(self._arrays, whole, turn, order))
        move, share = cycle[at]
        quota = share * whole.unit << min(turn, self._method.doublings)
        if turn:
            quota = self._effort.later_quota(move, quota, self.work)
        yield from self._apply(whole, move, quota, *self._part_at(int(whole.steps.argmax())))

    def _apply(
        self, whole: Incumbent, move: Move, quota: int, start: int, end: int
    ) -> Iterator[int]:
        """Run a move on the steps `[start, end)`, and publish what it finds as it goes."""
        if whole.closed:
            return
        is_whole = end - start == len(whole.order)
        part = whole if is_whole else whole.window(start, end)
        others = 0 if is_whole else int(np.delete(whole.steps, slice(start, end)).max())
        yield 0 if is_whole else 3 * whole.pass_work

        def publish() -> None:
            whole.raise_bound(part.bound)
            peak = max(others, part.peak)
            if peak < self.peak or whole.bound > self.bound:
                order = part.order if is_whole else whole.spliced(start, part.order)
                self._publish(whole, order, peak)

        left, gap = quota, part.peak - part.bound
        for work in move(part, quota):
            publish()
            yield work
            left -= work
            if part.peak - part.bound < gap - gap // _PAYING:
                left, gap = quota, part.peak - part.bound
            if left <= 0 or part.closed:
                break
        publish()
        if not is_whole:
            whole.offer(whole.spliced(start, part.order))

    def _split(self, whole: Incumbent) -> Iterator[int]:
        """Look for exact splits at the deepest valleys on each side of the peak."""
        peak = int(whole.steps.argmax())
        start, end = self._part_at(peak)
        valleys, cuts = whole.problem.valleys(whole.order), Cuts(whole.problem)
        for side in (np.arange(peak, start, -1), np.arange(peak + 1, end)):
            lowest = np.minimum.accumulate(valleys[side])
            records = side[valleys[side] == lowest].tolist()
            for at in whole.rng.sample(records, min(len(records), _SPLITS_TRIED)):
                first, last = self._part_at(peak)
                if first < at < last and (yield from cuts.splits(whole.order, at)):
                    insort(self._splits, at)

    def _bounding(self, whole: Incumbent, works: Iterator[int]) -> Iterator[int]:
        for work in works:
            self.bound = max(self.bound, whole.bound)
            yield work

    def _part_at(self, step: int) -> tuple[int, int]:
        """Return the first step of the part that holds `step`, and the step after its last."""
        ends = [0, *self._splits, len(self._reduction.problem)]
        at = min(max(bisect_right(ends, step), 1), len(ends) - 1)
        return ends[at - 1], ends[at]

    def _take_adopted(self, whole: Incumbent) -> None:
        """Go on from the adopted order, sorted into this solver's parts, which raises no step."""
        if self._adopted is not None:
            (ops, bound), self._adopted = self._adopted, None
            order = self._nodes(ops)
            part = np.searchsorted(self._splits, steps_of(whole.order), side="right")
            whole.offer(order[np.argsort(part[order], kind="stable")])
            whole.raise_bound(bound)
            self._publish(whole, whole.order, whole.peak)

    def _publish(self, whole: Incumbent, order: Ints, peak: int) -> None:
        """Make an order of the reduced problem the solver's own, if it is better."""
        self.bound = max(self.bound, whole.bound)
        if max(peak, self._reduction.floor) < self.peak:
            self.order = self._ops(order)
            self.peak = max(peak, self._reduction.floor)

    def _ops(self, nodes: Ints) -> Ints:
        return self._arrays.given[self._reduction.expand(nodes)]

    def _nodes(self, ops: Ints) -> Ints:
        return self._reduction.project(steps_of(self._arrays.given)[ops])
