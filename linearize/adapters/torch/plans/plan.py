"""Order a traced program and, if that is not enough for the budget, have the core rewrite it.

The graph that is fitted only estimates the program that is built from it. So the program's own
graph has the last word, and a miss is followed by a fit with a lower aim.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from linearize.adapters.torch.capture.trace import Trace
from linearize.adapters.torch.codegen import GIVE_OUTPUTS, function_for
from linearize.adapters.torch.lengths import SymbolSizes
from linearize.adapters.torch.memory.kernels import Kernels
from linearize.adapters.torch.plans.disk import remembered_fit
from linearize.adapters.torch.plans.fusion import fused
from linearize.adapters.torch.plans.grouping import grouped
from linearize.adapters.torch.program import Program, graph_of, listed, reads
from linearize.adapters.torch.rewrite.builder import build, replay_bytes
from linearize.adapters.torch.rewrite.dataflow import AtenDataflow
from linearize.adapters.torch.rewrite.lowering import TorchLowering
from linearize.engine.deadline import Deadline
from linearize.fitting.api import Fit
from linearize.fitting.means import total_cost
from linearize.graph.budgets import Budget, Share, is_min, is_share, resolve_share, resolve_size
from linearize.graph.memory import memory_profile, peak_memory
from linearize.graph.records import in_bulk
from linearize.search import Schedule, schedule

SLACK = 200  # a fit leaves one part in so many of the budget for errors in the workspaces
_MOST_AIMS = 3
# The shares of the time left that go to a first order, and then to each fit.
_TIME_FOR_ORDER, _TIME_FOR_FIT = 0.2, 0.7


class Settings(NamedTuple):
    """What the user has asked of every plan. `search` has further keywords for `schedule`.

    A region of a model may hold only `held_share` of its budget, besides its outputs, from its
    forward to its backward pass.
    """

    budget: Budget | None = None
    max_extra_cost: Share | None = None
    time_limit: float | None = None
    split: bool = True
    search: Mapping[str, Any] = {}
    held_share: float | None = None

    def checked(self) -> "Settings":
        """Refuse a wrong value now, and not at the first batch."""
        if not (self.budget is None or is_min(self.budget) or is_share(self.budget)):
            resolve_size(self.budget)
        if self.max_extra_cost is not None:
            resolve_share(self.max_extra_cost)
        Deadline(self.time_limit)
        return self

    @property
    def for_tracer(self) -> dict[str, Any]:
        return {
            "recomputes": self.budget is not None,
            "splits": self.budget is not None and self.split,
        }


@dataclass(eq=False)
class Plan:
    """`program` is in the order of `schedule`. It keeps the budget up to each of `covered`."""

    trace: Trace
    program: Program
    schedule: Schedule
    sizes: SymbolSizes  # of the batch that it was made for
    fit: Fit | None = None
    extra_cost: float = 0
    is_lowest: bool = False  # no lower budget would give a lower peak
    is_fused: bool = False  # its compiled kernels are measured for the planned sizes only
    key: Any = None
    covered: list[SymbolSizes] = field(default_factory=list)
    is_confirmed: bool = False  # every kernel in it has been measured

    @cached_property
    def run(self) -> Callable[..., Any]:
        return function_for(self.program)


class TracePlanner:
    """Plans one trace for one batch, of which `program` has the sizes."""

    def __init__(
        self,
        trace: Trace,
        program: Program,
        sizes: SymbolSizes,
        settings: Settings,
        kernels: Kernels,
        name: str,
    ) -> None:
        self._trace, self._program, self._sizes = trace, program, sizes
        self._settings, self._kernels, self._name = settings, kernels, name
        self._deadline = Deadline(settings.time_limit)

    @in_bulk()
    def plan(self, budget: int | None, fuses: bool) -> Plan:
        """Return a plan within the budget, or else the one with the lowest peak."""
        if budget and (share := self._settings.held_share) is not None:
            self._program = _with_room(self._program, int(budget * (1 - share)))
        deadline = self._deadline.share(1 if budget is None else _TIME_FOR_ORDER)
        plan = self._scheduled(
            self._program, **{"time_limit": deadline.left, **self._settings.search}
        )
        if budget is not None and plan.schedule.peak > budget:
            plan = self._fitted(budget, plan)
        limit = max(plan.schedule.peak, (budget or 0) - (budget or 0) // SLACK)
        is_fused = fuses and not self._trace.dry and (not budget or plan.schedule.peak <= budget)
        if is_fused:
            self._relist(plan, fused(plan.program, self._sizes, limit))
        profile = memory_profile(plan.schedule.graph, plan.schedule.order)
        plan.program, plan.is_fused = grouped(plan.program, profile, limit), is_fused
        if plan.schedule.peak < limit and plan.schedule.peak < peak_memory(graph_of(plan.program)):
            self._relist(plan, plan.program)
        return plan

    def _relist(self, plan: Plan, program: Program) -> None:
        plan.program, plan.schedule = program, self._scheduled(program, method="given").schedule

    def _fitted(self, budget: int, ordered: Plan) -> Plan:
        flow = AtenDataflow(self._program, self._sizes)
        aim = budget - budget // SLACK - replay_bytes(self._program)
        for _ in range(_MOST_AIMS):
            if aim <= 0:
                break
            plan = self._built(flow, aim)
            if (excess := plan.schedule.peak - budget) <= 0:
                return plan
            assert plan.fit
            aim = plan.fit.fits and plan.fit.peak - 2 * excess
        plan = min(ordered, self._built(flow, "min"), key=lambda plan: plan.schedule.peak)
        plan.is_lowest = True
        return plan

    def _built(self, flow: AtenDataflow, aim: Budget) -> Plan:
        settings = self._settings
        fitted = remembered_fit(
            flow.graph,
            aim,
            max_extra_cost=settings.max_extra_cost,
            time_limit=self._deadline.share(_TIME_FOR_FIT).left,
            means=("order", "recomputation", *["splitting"] * settings.split),
            options={"splitting": {"lowering": TorchLowering.of(flow)}},
        )
        plan = self._scheduled(build(flow, fitted, self._kernels), method="given")
        plan.fit, plan.extra_cost = fitted, fitted.extra_cost / (total_cost(flow.graph) or 1)
        return plan

    def _scheduled(self, program: Program, **options: Any) -> Plan:
        best = schedule(graph_of(program, self._name), **options)
        return Plan(self._trace, listed(program, best.order), best, self._sizes)


def _with_room(program: Program, size: int) -> Program:
    """Leave so many bytes, the outputs included, to the code that runs between the two passes."""
    pause = next(node for node in program if node.target is GIVE_OUTPUTS)
    outputs = sum(storage.size for storage in reads(program, pause) if not storage.held)
    seeds = sum(storage.size for storage in program[pause].results)
    return program | {pause: replace(program[pause], workspace=max(size - outputs - seeds, 0))}
