"""One worker's search for an order, run in short slices."""

import random
from bisect import bisect_right, insort
from collections.abc import Iterator
from typing import Any

import numpy as np

from linearize.graph.arrays import Arrays, Ints
from linearize.graph.memory import check_order, peak_of, steps_of
from linearize.search.board import Board, Move
from linearize.search.bounds.cuts import Cuts
from linearize.search.bounds.simple import end_bound, op_bound
from linearize.search.bounds.trees import tree_bound
from linearize.search.methods import METHODS
from linearize.search.moves import construct
from linearize.search.problem import SLICE, Problem
from linearize.search.reduction import Reduction, reduce

_WORK_PER_OP = 2000
_WORKERS_PER_PROVER = 8
_QUICK_MOVES = 3  # these close most graphs, so splits are sought only after them
_SPLITS_TRIED = 3  # on each side of the peak


class Solver:
    """Holds a valid `order` (op numbers) with its `peak`, and a proved `bound`, at all times.

    `work` counts effort, the same on every machine; `default_work` is how much to spend when
    the caller sets no limit. `finished` means that further steps can change nothing.

    The search is a sequence of tasks on the reduced problem. Each depends only on its number,
    the seed, and the plan and bound that it starts from, so that is all the state there is.
    """

    def __init__(
        self, arrays: Arrays, method: str = "auto", seed: int = 0, worker: int = 0
    ) -> None:
        self._arrays, self._method = arrays, METHODS[method]
        self._seed, self._worker = seed, worker
        self.order: Ints = self._method.start(arrays)
        self.peak = peak_of(arrays, self.order)
        self.bound = self._floor = op_bound(arrays)
        self.work = 0
        self.default_work = (
            self._method.work + _WORK_PER_OP * arrays.op_count if self._method.cycle else 2**62
        )
        self._reduction: Reduction
        self._plan: Board | None = None
        self._splits: list[int] = []  # steps of the plan that no move needs to cross
        self._task = 0
        self._saved: dict[str, Any] | None = None  # the start of the running task
        self._loaded: dict[str, Any] | None = None  # the same as data, until it is restored
        self._news: tuple[Ints, int] | None = None  # adopted, for the next task to start from
        self._running = self._run() if self._method.constructs else None

    @property
    def finished(self) -> bool:
        return self._running is None or self.peak <= self.bound

    def step(self) -> None:
        """Search for a few milliseconds. A task always starts a new slice."""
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
        """End the search. Its suspended task refers back to it, and would hold on to its memory."""
        self._running = None

    def adopt(self, order: Ints, bound: int) -> None:
        """Take over another worker's valid order and proved bound, where they are better."""
        peak = self.peak if order is self.order else peak_of(self._arrays, order)
        if peak < self.peak or bound > self.bound:
            if peak < self.peak:
                self.order, self.peak = order, peak
            self.bound = max(self.bound, bound)
            self._news = (self.order, self.bound)

    def state_dict(self) -> dict[str, Any]:
        """Return JSON data from which a new solver goes on to the same result."""
        start = self._saved and {**self._saved, "plan": self._ops(self._saved["plan"]).tolist()}
        start = start or self._loaded
        news = self._news and {"order": self._news[0].tolist(), "bound": self._news[1]}
        return {"order": self.order.tolist(), "bound": self.bound, "start": start, "news": news}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go back to the start of the task that was running; its work is done again."""
        order, start = np.array(state["order"], np.int32), state["start"]
        check_order(self._arrays, order)
        self.adopt(order, int(state["bound"]))
        self._news, self._saved, self._plan, self.work = None, None, None, 0
        self._loaded = start if self._method.cycle else None
        if start and self._method.cycle:
            check_order(self._arrays, np.array(start["plan"], np.int32))
            self.work = int(start["work"])
        if news := state.get("news"):
            self._news = np.array(news["order"], np.int32), min(int(news["bound"]), self.bound)
            check_order(self._arrays, self._news[0])
        if self._method.constructs:
            self._running = self._run(start if self._method.cycle else None)

    def _run(self, start: dict[str, Any] | None = None) -> Iterator[int | None]:
        """Yield work, and None between tasks."""
        for work in self._restore(start) if start else self._open():
            yield None if start else work
        repeats = bool(start)  # the task began before any news that the state holds
        while self._method.cycle and self._plan is not None:
            if not repeats:
                self._take_news(self._plan)
            repeats = False
            self._saved = {
                "plan": self._plan.order,
                "bound": self._plan.bound,
                "splits": list(self._splits),
                "task": self._task,
                "work": self.work,
            }
            yield None
            yield from self._do_task(self._plan)
            self._task += 1

    def _open(self) -> Iterator[int]:
        """Reduce the problem and build the first orders."""
        self._task, self._splits = 0, []
        yield from self._reduce()
        problem = self._reduction.problem
        bound = max(self._reduction.floor, end_bound(problem))
        plan = self._plan = Board(problem, problem.identity(), bound, random.Random(0))
        if problem.is_chain:
            plan.prove(plan.peak)
        self._publish(plan, plan.order, plan.peak)
        yield from self._apply(plan, construct, 2**62, 0, len(problem))

    def _reduce(self) -> Iterator[int]:
        problem = Problem.of(self._arrays)
        yield 100_000 + 40 * problem.extent
        self._reduction = yield from reduce(problem, self._floor)

    def _restore(self, start: dict[str, Any]) -> Iterator[int]:
        yield from self._reduce()
        problem, order = self._reduction.problem, self._nodes(np.array(start["plan"], np.int32))
        bound = min(int(start["bound"]), self.bound)
        self._plan = Board(problem, order, max(bound, self._reduction.floor), random.Random(0))
        self._task, self._splits = int(start["task"]), []
        for at in start["splits"]:  # proofs rest on these, so they are proved again
            first, last = self._piece(at)
            if first < at < last and (yield from Cuts(problem).splits(order, at)):
                insort(self._splits, at)

    def _do_task(self, plan: Board) -> Iterator[int]:
        proves = self._worker % _WORKERS_PER_PROVER == 0
        cycle = self._method.cycle if proves else self._method.side_cycle
        turn, at = divmod(self._task + 5 * max(0, self._worker - 1), len(cycle))
        plan.rng = random.Random(f"{self._seed} {self._worker} {self._task}")
        unit = max(1_000_000, 10 * plan.pass_work) << min(turn, self._method.doublings)
        if at == _QUICK_MOVES % len(cycle):
            yield from self._split(plan)
        if proves and at == len(cycle) - 1 and turn < 4:
            yield from self._bound_by_tree(plan, turn)
        move, share = cycle[at]
        yield from self._apply(plan, move, share * unit, *self._piece(int(plan.steps.argmax())))

    def _apply(self, plan: Board, move: Move, budget: int, start: int, end: int) -> Iterator[int]:
        """Run a move on one piece of the plan, and publish what it finds as it goes."""
        if plan.closed:
            return
        whole = end - start == len(plan.order)
        board = plan if whole else plan.window(start, end)
        others = 0 if whole else int(np.delete(plan.steps, slice(start, end)).max())
        yield 0 if whole else 3 * plan.pass_work

        def publish() -> None:
            plan.prove(board.bound)
            peak = max(others, board.peak)
            if peak < self.peak or plan.bound > self.bound:
                self._publish(
                    plan, board.order if whole else plan.spliced(start, board.order), peak
                )

        for work in move(board, budget):
            publish()
            yield work
            budget -= work
            if budget <= 0 or board.closed:
                break
        publish()
        if not whole:
            plan.offer(plan.spliced(start, board.order))

    def _split(self, plan: Board) -> Iterator[int]:
        """Look for exact splits at the deepest valleys on each side of the peak."""
        peak = int(plan.steps.argmax())
        start, end = self._piece(peak)
        valleys, cuts = plan.problem.valleys(plan.order), Cuts(plan.problem)
        for side in (np.arange(peak, start, -1), np.arange(peak + 1, end)):
            lowest = np.minimum.accumulate(valleys[side])
            records = side[valleys[side] == lowest].tolist()
            for at in plan.rng.sample(records, min(len(records), _SPLITS_TRIED)):
                first, last = self._piece(peak)
                if first < at < last and (yield from cuts.splits(plan.order, at)):
                    insort(self._splits, at)

    def _bound_by_tree(self, plan: Board, turn: int) -> Iterator[int]:
        arrays = self._arrays
        step = steps_of(self._ops(plan.order))
        fan_in = arrays.preds.lengths()
        plan.prove((yield from tree_bound(arrays, (fan_in, step, -step, -fan_in)[turn])))
        self.bound = max(self.bound, plan.bound)

    def _piece(self, step: int) -> tuple[int, int]:
        ends = [0, *self._splits, len(self._reduction.problem)]
        at = min(max(bisect_right(ends, step), 1), len(ends) - 1)
        return ends[at - 1], ends[at]

    def _take_news(self, plan: Board) -> None:
        if self._news is not None:
            (ops, bound), self._news = self._news, None
            order = self._nodes(ops)
            piece = np.searchsorted(self._splits, steps_of(plan.order), side="right")
            plan.offer(order[np.argsort(piece[order], kind="stable")])
            plan.prove(bound)
            self._publish(plan, plan.order, plan.peak)

    def _publish(self, plan: Board, order: Ints, peak: int) -> None:
        self.bound = max(self.bound, plan.bound)
        if max(peak, self._reduction.floor) < self.peak:
            self.order = self._ops(order)
            self.peak = max(peak, self._reduction.floor)

    def _ops(self, nodes: Ints) -> Ints:
        return self._arrays.given[self._reduction.expand(nodes)]

    def _nodes(self, ops: Ints) -> Ints:
        return self._reduction.project(steps_of(self._arrays.given)[ops])
