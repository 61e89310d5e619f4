"""What the caller asks of one run, and the steps that turn its graph into a plan that meets it."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import dask.order
import numpy as np
from dask.utils import key_split

from linearize._support.units import format_size
from linearize.adapters.dask._compat import parts_of
from linearize.adapters.dask.copies import choose_runs, with_copies
from linearize.adapters.dask.plan import JobPlan
from linearize.adapters.dask.purity import Purity
from linearize.adapters.dask.sizing.estimates import Basis, Stated, estimate
from linearize.adapters.dask.sizing.metadata import ArrayMetadata
from linearize.adapters.dask.sizing.samples import Sampler, sample_here, sampled
from linearize.adapters.dask.task_graph import Key, TaskGraph
from linearize.errors import LinearizeError, suggest
from linearize.fitting.api import Fit
from linearize.graph import Graph
from linearize.graph.budgets import (
    Budget,
    BudgetError,
    Share,
    is_min,
    resolve_budget,
    resolve_share,
)
from linearize.graph.memory import Order

Recompute = bool | str | Collection[str]

_EXTRA_FOR_LOWEST = 1.0  # the default `max_extra_cost` where the lowest peak is asked for
_LEAST_GAIN = 0.1  # of the peak, for which tasks run again although no budget demands it


@dataclass(frozen=True)
class JobOptions:
    """The arguments of `compute` that are not Dask's."""

    budget: Budget | None = None
    sizes: Stated = None
    order: Order | None = None
    recompute: Recompute = False
    max_extra_cost: Share | None = None

    def __post_init__(self) -> None:
        if self.budget is not None:
            resolve_budget(Graph().frozen(), self.budget)
        if self.max_extra_cost is not None:
            resolve_share(self.max_extra_cost)
        kinds = self.recompute
        if not isinstance(kinds, bool) and not (
            isinstance(kinds, Collection) and all(isinstance(name, str) for name in kinds)
        ):
            raise LinearizeError(
                f"recompute is True or the names of tasks, such as ['load'], not {kinds!r:.60}"
            )
        if kinds and self.order is not None:
            raise LinearizeError("an order lists each task once, so it cannot go with recompute")

    @property
    def names(self) -> Collection[str] | None:
        """The kinds of task that may run again, or None for any."""
        if isinstance(self.recompute, bool):
            return None
        return [self.recompute] if isinstance(self.recompute, str) else self.recompute


class Job:
    """The values of `keys` in a graph or an expression, to be computed with some `options`."""

    def __init__(self, dsk: Any, keys: Any, options: JobOptions) -> None:
        self.dsk, self.keys, self.options = dsk, keys, options
        self._purity: Purity | None = None

    def plan(
        self, graph: Any, priority: Mapping[Key, int] | None = None, sampler: Sampler = sample_here
    ) -> JobPlan:
        """Size the tasks of `graph`, and list them in Dask's order."""
        options, (graphs, tables) = self.options, parts_of(self.dsk)
        tasks = TaskGraph.of(graph, self.keys, lambda needed: priority or dask.order.order(needed))
        order = tasks.local_order()
        estimates = estimate(tasks, order, ArrayMetadata(graphs), options.sizes)
        # The run itself measures sizes, but copies and a share of the peak are fixed before it.
        is_needed = options.recompute or (tables and "%" in str(options.budget))
        if is_needed and (estimates.basis == Basis.UNKNOWN).any():
            estimates = sampled(tasks, estimates, self._effects(tasks).repeatable, sampler, {})
        plan = JobPlan(tasks, estimates, order, options.budget, options.order)
        plan.may_copy = bool(options.recompute)
        return plan

    def check_budget(self, plan: JobPlan) -> None:
        """Refuse a budget that no order meets, and say what recomputation would do for it."""
        if self.options.recompute or plan.budget is None or not (bound := plan.refuting_bound()):
            return
        pure = self._effects(plan.tasks).pure
        if not (found := choose_runs(plan, pure, plan.budget, None)).fits:
            found = choose_runs(plan, pure, "min", None)
        fits = found.peak <= plan.budget
        remedy = "raise the budget, use smaller chunks, or pass sizes= if the metadata overstates"
        if fits:
            remedy = f"recompute=True would meet it {_price(plan, found)}"
        elif found.peak < (1 - _LEAST_GAIN) * plan.peak():
            reach = f"{format_size(found.peak)} {_price(plan, found)}"
            remedy = f"recompute=True would reach {reach}; or use smaller chunks"
        raise BudgetError(
            f"no order of this job fits the budget of {format_size(plan.budget)}: each needs at "
            f"least {format_size(bound)}, and the best found takes {format_size(plan.peak())}; "
            f"{remedy}{'' if fits else self._doubts(plan)}",
            plan.peak(),
            impossible=True,
        )

    def recomputed(self, plan: JobPlan, workers: int) -> JobPlan:
        """Return a plan with the copies that the budget needs, if they are allowed."""
        options, budget = self.options, None if is_min(self.options.budget) else plan.budget
        if not options.recompute or plan.peak() <= (budget or 0):
            return plan
        purity, most = self._effects(plan.tasks), options.max_extra_cost
        _check_names(purity, plan.tasks)
        is_view = plan.sizes.base >= 0
        repeatable = purity.repeatable | (purity.pure & is_view)
        if budget is None:
            found = choose_runs(
                plan, repeatable, "min", _EXTRA_FOR_LOWEST if most is None else most
            )
            new = with_copies(plan, found)
            gain = _LEAST_GAIN if options.budget is None else 0
            return new if new.peak() < (1 - gain) * plan.peak() else plan
        # A plan that filled the budget would leave no room for a second worker.
        aim = max(budget // 2, budget - (workers - 1) * plan.typical_need())
        found = choose_runs(plan, repeatable, aim, most)
        if found.peak > budget:  # the same for every budget, so that the peak it names can be met
            found = choose_runs(plan, repeatable, "min", most)
        new = with_copies(plan, found) if found.means else plan
        if new.known_peak() > budget:
            limit = "" if most is None else " or max_extra_cost"
            raise BudgetError(
                f"this job does not fit the budget of {format_size(budget)}: with recomputation "
                f"it reaches {format_size(new.peak())} {_price(plan, found)}; raise the budget"
                f"{limit}, or use smaller chunks{self._doubts(plan)}",
                new.peak(),
                impossible=False,
            )
        return new

    def _effects(self, tasks: TaskGraph) -> Purity:
        self._purity = self._purity or Purity(tasks, self.options.names)
        return self._purity

    def _doubts(self, plan: JobPlan) -> str:
        """Name the largest kind of task that runs once only because it may have an effect."""
        purity = self._effects(plan.tasks)
        if purity.overwritten.any():
            return ". The job overwrites its input, which is therefore read once; write elsewhere"
        if not (size := plan.sizes.size * purity.doubted).any():
            return ""
        kind = plan.sizes.estimates.kind
        task = np.flatnonzero((kind == np.bincount(kind, size).argmax()) & (size > 0))[0]
        name = key_split(plan.tasks.keys[task])
        return f". If the tasks {name!r} have no effect, allow them by recompute=[{name!r}]"


def _price(plan: JobPlan, found: Fit) -> str:
    return f"for {found.extra_cost / plan.costs().sum():.0%} more work"


def _check_names(purity: Purity, tasks: TaskGraph) -> None:
    for name in sorted(purity.unused):
        hint = suggest(name, set(map(key_split, tasks.keys)))
        warnings.warn(f"recompute names {name!r}, which is no task of this job{hint}", stacklevel=2)
    for name in sorted(purity.refused):
        warnings.warn(
            f"the tasks {name!r} run only once, since they write, draw or are impure delayed "
            "calls; give a delayed call pure=True if it has no effect",
            stacklevel=2,
        )
