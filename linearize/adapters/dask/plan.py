"""The order of a job's tasks and the memory that it may take, revised as sizes become known.

The plan starts as Dask's own order. A short search, whose effort is in proportion to the job's,
replaces that only for a gain that errors in the sizes are unlikely to undo. Any topological order
gives the same results, so a wrong size can cost memory but never correctness.
"""

import warnings

import numpy as np
from dask.system import CPU_COUNT

from linearize._support.units import format_size
from linearize.adapters.dask.sizing.estimates import TASK_COST, Basis, Estimates
from linearize.adapters.dask.sizing.measured import Sizes
from linearize.adapters.dask.task_graph import TaskGraph
from linearize.errors import LinearizeError, OrderError, suggest
from linearize.graph import Graph
from linearize.graph.arrays import Arrays, Ints
from linearize.graph.budgets import Budget, is_min, resolve_budget
from linearize.graph.memory import Order, peak_memory, peak_of, profile_of, steps_of
from linearize.search import Search, schedule

# A unit of work takes about as long as one of cost. A search gets 3% of a short job's cost and
# 0.15% of a long one's, since in a long job a byte takes more time than it is reckoned to.
_SHORT_SHARE, _LONG_SHARE = 0.03, 0.0015
_LEAST_WORK, _AMPLE_WORK, _MOST_WORK = 20_000_000, 150_000_000, 3_000_000_000
_LARGE_GAIN, _LARGE_GAIN_EFFORT = 0.1, 4  # such a gain shows that more work is likely to pay
_BUDGET_EFFORT = 30  # times the work, while the budget is neither met nor proved out of reach
# Dask's order is left only for a gain that errors in the sizes are unlikely to undo.
_MARGIN, _UNKNOWN_MARGIN = 0.02, 0.4
_MOST_UNKNOWN = 0.5  # with a larger share of the bytes unknown, no search is made
_PADDING = 1.01  # on a limit, so that a few small results do not keep a large task from starting
_NEAR_TIE = 1.03  # peaks within this factor are about as good
_TRIES, _VIEW_EFFORT = (
    3,
    2,
)  # short searches from several seeds get stuck less often than a long one
_LEAST_ROOM = 4096  # bytes for each worker; to save fewer is not worth idling one
_TOLERANCE = 1.02  # object headers make results a little larger than their metadata says


class JobPlan:
    """An `order` of the tasks, at first Dask's own, and its `graph` with tasks as numbers.

    `given` is the order of Dask's synchronous scheduler. If it `may_copy`, recomputation will meet
    a budget that the order does not, and so the order is searched less.
    """

    def __init__(
        self,
        tasks: TaskGraph,
        estimates: Estimates,
        given: Ints,
        budget: Budget | None = None,
        order: Order | None = None,
    ) -> None:
        self.tasks, self.order, self._given = tasks, given, given
        self.sizes = Sizes(tasks, estimates)
        self.graph = self.graph_of()
        self.is_fixed, self._is_min, self.may_copy = order is not None, is_min(budget), False
        self._dask_runs: dict[int, tuple[Ints, Ints]] = {}
        self.budget = None if budget is None else self._resolve(budget)
        self.order = self.order if order is None else self._numbered(order)

    def replaced(self, tasks: TaskGraph, estimates: Estimates) -> "JobPlan":
        """Return the plan, under the same budget, of other tasks that are numbered in order."""
        order = np.arange(len(tasks), dtype=np.int32)
        plan = JobPlan(tasks, estimates, order, "min" if self._is_min else self.budget)
        plan.may_copy = True
        return plan

    @property
    def arrays(self) -> Arrays:
        return self.graph.frozen()

    @property
    def is_unsized(self) -> bool:
        """Whether too few sizes are known to tell a good order from a bad one."""
        first = self.sizes.estimates  # once its sources are sampled, the rest follows their scale
        sources = (first.basis == Basis.UNKNOWN) & (first.parent < 0) & (first.base < 0)
        return bool(sources.any()) and self.sizes.unknown_share() > _MOST_UNKNOWN

    def peak(self) -> int:
        return peak_of(self.arrays, self.order)

    def update(self) -> None:
        """Take in the sizes that were measured."""
        self.sizes.update()
        self.graph = self.graph_of()

    def improve_for_cluster(self) -> None:
        """Plan for workers that count a view in full, and get each literal as a task's result.

        No budget counts literals, so it grows by what they add to the peak.
        """
        tasks, first = self.tasks, self.sizes.estimates
        literal, tasks.literal = tasks.literal, np.zeros(len(tasks), bool)
        first.base[:] = _slices_only(first.size, first.base)
        self.sizes = Sizes(tasks, first)
        self.graph = self.graph_of()
        by_priority = np.arange(len(tasks), dtype=np.int32)  # the order that a cluster follows
        if not self.is_fixed and (
            self.is_unsized or peak_of(self.arrays, by_priority) < self.peak()
        ):
            self.order = by_priority
        self.order, self._given = (tasks.deferred(literal, o) for o in (self.order, self._given))
        self.improve()
        if self.budget is not None:
            computed = self.graph_of(size=self.sizes.size * ~literal).frozen()
            self.budget += self.peak() - peak_of(computed, self.order)

    def improve(self, started: int = 0, effort: float = 1) -> None:
        """Search for a better order of all but the first `started` tasks."""
        rest = self.order[started:]
        if self.is_fixed or self.is_unsized or len(rest) < 2:
            return
        profile = profile_of(self.arrays, self.order)
        reached, peak = int(profile[:started].max(initial=0)), int(profile[started:].max())
        if peak <= reached:
            return
        cost = self.costs()[rest].sum()
        least = np.clip(_SHORT_SHARE * cost, _LEAST_WORK, _AMPLE_WORK)
        work = effort * np.clip(_LONG_SHARE * cost, least, _MOST_WORK)
        # The priorities alone are often a better start than what the local scheduler makes of them.
        if peak_memory(self.graph_of(np.sort(rest))) < peak:
            rest = np.sort(rest)
        search = Search(self.graph_of(rest), target=reached)
        found = search.run(work=work)
        will_copy = self.may_copy and found.lower_bound > (self.budget or 0)
        if is_large_gain := found.peak < (1 - _LARGE_GAIN) * peak and not will_copy:
            found = search.run(work=_LARGE_GAIN_EFFORT * work)
        if not self.may_copy and found.lower_bound <= (self.budget or -1) < found.peak:
            found = search.run(work=_BUDGET_EFFORT * work)
        order = np.concatenate([self.order[:started], rest[np.array(found.order)]])
        # The gain is averaged with that if all guessed results are tiny, as a reduction's are.
        lean = self.graph_of(size=self.sizes.size * ~self.sizes.guessed()).frozen()
        old, new = (int(profile_of(lean, o)[started:].max()) for o in (self.order, order))
        margin = _MARGIN + _UNKNOWN_MARGIN * self.sizes.unknown_share()
        if self.budget is not None and self.budget < peak:
            margin = 0
        if found.peak + new < (1 - margin) * (peak + old):
            self.order = order
            if is_large_gain and not self.may_copy:
                self._shorten_views(started, np.sort(rest), _VIEW_EFFORT * work)

    def _shorten_views(self, started: int, rest: Ints, work: float) -> None:
        """Of orders about as good, take one that is also good if views count in full.

        Dask's profilers count them so, and a view may turn out to be a copy.
        """
        base = _slices_only(self.sizes.size, self.sizes.base)
        copying = self.graph_of(base=base).frozen()
        peak = self.peak()
        if (copied := peak_of(copying, self.order)) <= (1 + _LARGE_GAIN) * peak:
            return
        graph, target, tries = self.graph_of(rest, base=base), int(_PADDING * peak), []
        for seed in range(_TRIES):
            tries.append(Search(graph, target=target, seed=seed).run(work=work))
            if tries[-1].peak <= _NEAR_TIE * peak or tries[-1].optimal:
                break
        best = min(tries, key=lambda found: found.peak)
        order = np.concatenate([self.order[:started], rest[np.array(best.order)]])
        allowed = _NEAR_TIE * peak if self.budget is None else min(_NEAR_TIE * peak, self.budget)
        is_as_good = peak_of(self.arrays, order) <= max(peak, allowed)
        if is_as_good and peak_of(copying, order) < copied:
            self.order = order

    def known_peak(self) -> int:
        """Return what the chunks of known size take in this order."""
        return peak_of(self._known_graph().frozen(), self.order)

    def refuting_bound(self) -> int:
        """Return a peak above the budget that the chunks of known size need in any order, or 0."""
        if self.budget is None or self._is_min or self.known_peak() <= self.budget:
            return 0
        bound = schedule(self._known_graph(), target=self.budget).lower_bound
        return bound if bound > self.budget else 0

    def _known_graph(self) -> Graph:
        size = self.sizes.size * (self.sizes.estimates.basis == Basis.KNOWN)
        return self.graph_of(size=size, workspace=np.zeros_like(size))

    def check_peak(self, peak: int) -> None:
        """Warn if the `peak` that a run has measured is above the budget."""
        if self.budget is not None and not self._is_min and peak > _TOLERANCE * self.budget:
            warnings.warn(
                f"this job's results took {format_size(peak)} at once, above the budget "
                f"of {format_size(self.budget)}; raise the budget, use smaller chunks, or try "
                "recompute=True with sizes=",
                stacklevel=2,
            )

    def initial_limit(self) -> int:
        """Return the limit that a local run starts at: the peak, or under a budget Dask's own."""
        return max(self.peak(), 0 if self.budget is None else peak_of(self.arrays, self._given))

    def limit(self, workers: int) -> int:
        """Return the most that a run on so many workers may take."""
        budget = self.peak() if self._is_min else self.budget
        return self.parallel_limit(workers) if budget is None else budget

    def parallel_limit(self, workers: int, slots: int | None = None, started: int = 0) -> int:
        """Return the peak and room for each further worker, within what Dask is expected to use.

        Dask runs `slots` tasks at once, by default one a worker. The peak is that of the tasks
        after the first `started`.
        """
        peak = int(profile_of(self.arrays, self.order)[started:].max(initial=0))
        if workers == 1:
            return peak
        parallel = min(
            peak + (workers - 1) * self.typical_need(), self._dask_peak(slots or workers)
        )
        return max(peak, _LEAST_ROOM * workers, int(_PADDING * parallel))

    def typical_need(self) -> int:
        """Return the bytes that a task typically reads and makes."""
        arrays = self.arrays
        touched = arrays.size[arrays.touches.items]
        needs = np.bincount(arrays.touches.rows(), touched, len(self.tasks)) + arrays.workspace
        # The mean is weighted by size, so that many tiny tasks do not hide the large ones.
        return int(np.square(needs).sum() / max(1.0, needs.sum()))

    def _dask_peak(self, workers: int) -> int:
        """Return the peak of a simulated run of Dask's own scheduler."""
        if workers not in self._dask_runs:
            self._dask_runs[workers] = self.tasks.local_run(workers, self.costs())
        starts, ends = self._dask_runs[workers]
        arrays = self.arrays
        last = np.where(arrays.kept > 0, len(starts) - 1, 0)
        np.maximum.at(last, arrays.users.rows(), ends[arrays.users.items])
        change = np.zeros(len(starts) + 1, np.int64)
        sizes = np.append(arrays.size, arrays.workspace)
        np.add.at(change, np.append(starts[arrays.producer], starts), sizes)
        np.subtract.at(change, np.append(last, ends) + 1, sizes)
        return int(change.cumsum().max())

    def costs(self) -> Ints:
        """Return the time of each task: as measured, or else by the bytes that it moves."""
        sizes, reads = self.sizes, self.tasks.reads
        # The readers of a result share its bytes, since many readers usually take a slice each.
        share = sizes.size / np.maximum(1, self.tasks.readers.lengths())
        read = np.bincount(reads.rows(), share[reads.items], len(self.tasks))
        moved = np.where(sizes.base < 0, read + sizes.size + sizes.estimates.workspace, 0)
        return TASK_COST + np.where(sizes.estimates.time < 0, np.rint(moved), sizes.estimates.time)

    def graph_of(self, part: Ints | None = None, **changed: Ints) -> Graph:
        """Return the graph in which op `i` is task `part[i]`, and the others have already run.

        `changed` may replace the tasks' `size`, `base` or `workspace`, and mark the `repeatable`.
        """
        tasks, sizes = self.tasks, self.sizes
        part = np.arange(len(tasks)) if part is None else part
        producers = np.full(len(tasks), -1)
        producers[part] = np.arange(len(part))
        return Graph.from_arrays(
            changed.get("size", sizes.size),
            tasks.reads.take(part),
            producers=producers,
            outputs=tasks.results,
            alias_of=changed.get("base", sizes.base),
            persistent=tasks.literal,
            workspaces=changed.get("workspace", sizes.estimates.workspace)[part],
            costs=self.costs()[part],
            recomputable=changed["repeatable"][part] if "repeatable" in changed else None,
        )

    def _resolve(self, budget: Budget) -> int:
        """Return the budget in bytes. A percentage refers to the peak of Dask's own order."""
        if isinstance(budget, str) and "%" in budget and self.is_unsized:
            raise LinearizeError(
                f"the budget {budget!r} is a share of a peak that is unknown, as this job does not "
                "tell its sizes; give the budget in bytes, or pass sizes="
            )
        return resolve_budget(self.graph_of(self.order).frozen(), budget)

    def _numbered(self, order: Order) -> Ints:
        """Number the caller's order. It goes after the literals and before the final gather."""
        tasks = self.tasks
        rank = np.where(tasks.literal, -1, len(tasks) + steps_of(self.order))
        listed = np.zeros(len(tasks), bool)
        for step, key in enumerate(order):
            if key not in tasks.number:
                hint = suggest(key, tasks.keys)
                raise OrderError(f"the order names {key!r}, which is no task of this job{hint}")
            task = tasks.number[key]
            rank[task], listed[task] = min(rank[task], step), True
        needed = tasks.reads.items[~(listed | tasks.literal)[tasks.reads.items]]
        if len(needed):
            raise OrderError(f"the order lacks the task {tasks.keys[needed[0]]!r}")
        numbered = np.argsort(rank, kind="stable").astype(np.int32)
        early = np.flatnonzero(rank[tasks.reads.items] > rank[tasks.reads.rows()])
        if len(early):
            task, need = tasks.reads.rows()[early[0]], tasks.reads.items[early[0]]
            raise OrderError(
                f"the order runs {tasks.keys[task]!r} before {tasks.keys[need]!r}, which it needs"
            )
        return numbered


def _slices_only(size: Ints, base: Ints) -> Ints:
    """Return `base` with views counted as copies, except for slices, which keep more alive."""
    return np.where(size < size[base], base, -1)


def tasks_in_flight(threads: int) -> int:
    """On a cluster each thread needs a task on its way too, or it idles for a round trip."""
    return 2 * (threads or CPU_COUNT)
