"""What each amount of memory costs: as given, in the best order, and rewritten for a budget.

The searches run as their commands do, on a fixed amount of work, and are only interrupted when
the report's time is up. So a command finds the figure that the report shows for it, or goes on
to a better one.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from typing import NamedTuple, Protocol

from linearize.engine.deadline import Deadline
from linearize.engine.events import Events
from linearize.engine.loop import Engine, observing
from linearize.errors import GraphError, LinearizeError
from linearize.fitting.api import Fit, closest_fit
from linearize.fitting.means import total_cost
from linearize.graph.budgets import Budget, BudgetError
from linearize.graph.memory import persistent_memory
from linearize.graph.whole_arena import ModelArenas
from linearize.search import Schedule

_BUDGETS = (0.75, 0.5, 0.25)  # of the best order's peak
# For all rewrites, where the caller sets no limit. A model is built and loaded for each.
_SECONDS_FOR_A_GRAPH, _SECONDS_FOR_A_MODEL = 12, 30
_MOST_OPS_TO_REWRITE = 30_000  # setting a search up cannot be interrupted, and takes seconds
_MOST_BYTES_TO_RUN = 2_000_000_000  # a try runs the model, on a machine that may be short of memory
_EXTRA_COST_FOR_A_MODEL = 0.1


class OptimizedModel(Protocol):
    """What the report reads of an adapter's result: two peaks in the model's own runtime."""

    @property
    def before(self) -> int: ...
    @property
    def after(self) -> int: ...
    @property
    def extra_cost(self) -> float: ...


class Offer(NamedTuple):
    """A way to run in `total` bytes: the peak and the persistent tensors, or the whole arena.

    `extra_cost` is a share of the graph's cost. `budget` and `max_extra_cost` are the arguments
    that reach it; with no budget it is the order alone, or with no `means` the graph as it is.
    """

    total: int
    means: tuple[str, ...] = ()
    extra_cost: float = 0
    budget: Budget | None = None
    max_extra_cost: float | None = None
    fit: Fit | None = None


class Offers(NamedTuple):
    """`rows` fall in memory. No total is below `floor`. If `cut_short`, some were not tried.

    If `in_runtime`, the totals are those of the model's runtime, which fuses and reorders ops.
    `remark` says why no lower budget was tried.
    """

    rows: list[Offer]
    capacity: int | None
    floor: int = 0
    cut_short: bool = False
    in_runtime: bool = False
    remark: str = ""

    @property
    def fitting(self) -> Offer | None:
        """The cheapest row within the device's `capacity`."""
        capacity = -1 if self.capacity is None else self.capacity
        return next((row for row in self.rows if row.total <= capacity), None)

    @property
    def is_plan(self) -> bool:
        """Whether the one row is a result of `fit` that the caller brought."""
        return self.rows[0].fit is not None


def offer_of(result: Schedule, fit: Fit, capacity: int | None) -> Offers:
    """Return the one row of a plan that is already made. `result` is the order of its graph."""
    total = persistent_memory(result.graph) + result.peak
    share = fit.extra_cost / (total_cost(fit.graph) - fit.extra_cost or 1)
    return Offers([Offer(total, fit.means, share, fit.budget, fit=fit)], capacity)


def find_offers(
    result: Schedule, capacity: int | None = None, time_limit: float | None = None, seed: int = 0
) -> Offers:
    """Try some lower budgets, and first the one that fills a device of `capacity` bytes."""
    graph = result.graph
    default = _SECONDS_FOR_A_MODEL if graph.arenas else _SECONDS_FOR_A_GRAPH
    deadline = Deadline(default if time_limit is None else time_limit)
    if arenas := graph.arenas:
        rows = [Offer(arenas.given.total), Offer(arenas.optimized.total, ("order", "packing"))]
        with observing(timer := _Timer(deadline)):
            rows += _cut_models(arenas, timer, seed)
        return Offers(_worthwhile(rows), capacity, 0, timer.has_cut_short)
    held, rows = persistent_memory(graph), _orders(result)
    if len(graph) > _MOST_OPS_TO_REWRITE:
        return Offers(_worthwhile(rows), capacity, held, True)
    room = [capacity - held] if capacity and held < capacity < held + result.peak else []
    budgets = [*room, *(int(share * result.peak) for share in _BUDGETS)] if result.peak else []
    floor, missed, timer = 0, -1, _Timer(deadline)
    for at, budget in enumerate(budgets):
        if budget <= missed or not timer.starts(1 / 2 if at < len(budgets) - 1 else 1):
            continue
        with observing(timer):
            fit = closest_fit(graph, budget, seed=seed)
        floor, missed = max(floor, fit.lower_bound), missed if fit.fits else budget
        extra, argument = fit.extra_cost / (total_cost(graph) or 1), budget if fit.fits else "min"
        rows.append(Offer(held + fit.peak, fit.means, extra, argument, fit=fit))
    return Offers(_worthwhile(rows), capacity, held + floor, timer.has_cut_short)


def find_model_offers(
    result: Schedule,
    optimize: Callable[..., OptimizedModel] | None,
    capacity: int | None = None,
    time_limit: float | None = None,
) -> Offers:
    """Offer only what a model's runtime can follow, which recomputation is not.

    `optimize(budget=, max_extra_cost=)` cuts the model, if its adapter can.
    """
    held, (given, ordered) = persistent_memory(result.graph), _orders(result)
    uncut = Offers(_worthwhile([given, ordered]), capacity)
    if optimize is None:
        return uncut._replace(remark="This kind of model is only reordered.")
    if given.total > _MOST_BYTES_TO_RUN:
        return uncut._replace(remark="Splitting was not tried, since that runs this large model.")
    timer = _Timer(Deadline(_SECONDS_FOR_A_MODEL if time_limit is None else time_limit))
    tries: list[tuple[Budget, float | None]] = [("min", _EXTRA_COST_FOR_A_MODEL)]
    if capacity and held < capacity:
        tries.insert(0, (capacity - held, None))
    rows, before = [], None
    for at, (budget, allowance) in enumerate(tries):
        if not timer.starts(1 / (len(tries) - at)):
            break
        try:
            with observing(timer):
                model = optimize(budget=budget, max_extra_cost=allowance)
        except BudgetError as missed:
            model, budget = missed.result, missed.peak
        except LinearizeError as error:  # a model can be read without being able to run
            return uncut._replace(remark=f"Splitting failed: {error}.")
        before = model.before
        rows.append(Offer(held + model.after, ("splitting",), model.extra_cost, budget, allowance))
    if before is None:
        return uncut._replace(cut_short=True)
    given = Offer(held + before)
    return Offers(_worthwhile([given, given, *rows]), capacity, 0, timer.has_cut_short, True)


def _orders(result: Schedule) -> list[Offer]:
    held = persistent_memory(result.graph)
    return [Offer(held + result.given_peak), Offer(held + result.peak, ("order",))]


class _Timer:
    """An observer that interrupts each search once its share of the time is up."""

    def __init__(self, deadline: Deadline) -> None:
        self._deadline = self._share = deadline
        self.has_cut_short = False

    def starts(self, share: float = 1) -> bool:
        """Give the next search this share of what is left, if anything is."""
        self._share = self._deadline.share(share)
        self.has_cut_short |= (is_over := self._deadline.passed)
        return not is_over

    def __call__(self, engine: Engine, event: Hashable) -> None:
        if event is Events.INTERRUPTED:
            self.has_cut_short = True
            if not self._share.passed:  # so it was Ctrl-C
                self._deadline = Deadline(0)
        elif self._share.passed:
            engine.interrupt()


def _cut_models(arenas: ModelArenas, timer: _Timer, seed: int) -> Iterator[Offer]:
    points = iter(arenas.sweep(seed=seed))
    with suppress(GraphError):  # operators that are out of order can be read, but not rewritten
        while timer.starts() and (point := next(points, None)):
            means = "order", "packing", "splitting"
            yield Offer(point.arena.total, means, point.extra_cost, "min", point.max_extra_cost)


def _worthwhile(rows: list[Offer]) -> list[Offer]:
    """Drop each rewrite that another beats in both memory and cost, and an order with no gain."""
    given, ordered, *rewrites = rows
    kept: list[Offer] = []
    for row in sorted(rewrites, key=lambda row: (row.extra_cost, row.total)):
        if row.total < (kept[-1].total if kept else min(given.total, ordered.total)):
            kept.append(row)
    return [given, *[ordered] * (ordered.total < given.total), *kept]
