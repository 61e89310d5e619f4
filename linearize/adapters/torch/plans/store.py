"""The plans of one model, and which of them serves a call.

The first plan is for its batch's exact shapes. Once a batch has other shapes, the lengths that have
varied are traced as symbols. That plan serves every batch up to its own, and any larger one whose
peak under it is still within the budget. Only a batch that would break the budget needs another,
which is made with room to grow.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from linearize.adapters.torch import _compat
from linearize.adapters.torch.capture.refusals import TraceError
from linearize.adapters.torch.capture.structure import Contents
from linearize.adapters.torch.capture.symbols import Dimension
from linearize.adapters.torch.capture.trace import CallTracer, Trace
from linearize.adapters.torch.lengths import SymbolSizes
from linearize.adapters.torch.memory.kernels import Kernels
from linearize.adapters.torch.plans.plan import SLACK, Plan, Settings, TracePlanner
from linearize.adapters.torch.program import Program, graph_of
from linearize.adapters.torch.rewrite.emitter import NoViewError, resized
from linearize.graph.budgets import is_min, is_share, resolve_budget
from linearize.graph.memory import peak_memory

_MOST_PLANS = 32
_MANY_PLANS = 8  # so many bring a warning
_GROWTH = 4  # a plan that a larger batch has forced is made for one this many times as large


@dataclass
class _Shapes:
    """What has been seen of the calls whose arguments have one structure."""

    structure: Any
    first: list[torch.Size]
    largest: list[list[int]]
    varied: set[Dimension] = field(default_factory=set)
    refusal: str | None = None  # why a trace with symbols has failed

    def note(self, tensors: Sequence[torch.Tensor]) -> None:
        for at, tensor in enumerate(tensors):
            for dim, length in enumerate(tensor.shape):
                if length != self.first[at][dim]:
                    self.varied.add((at, dim))
                    self.largest[at][dim] = max(self.largest[at][dim], length)

    @property
    def varying(self) -> set[Dimension]:
        """The number of rows counts too, since an epoch's last batch is often shorter."""
        return set() if self.refusal else self.varied | {(at, 0) for at, _ in self.varied}


class Plans:
    """`budget` is in bytes. A share is one of the largest unplanned peak so far."""

    def __init__(self, settings: Settings, name: str) -> None:
        self.settings, self.kernels, self._name = settings, Kernels(), name
        self.count, self.budget = 0, 0
        self.latest: Plan | None = None
        self._plans: list[Plan] = []
        self._seen: list[_Shapes] = []

    @property
    def has_limit(self) -> bool:
        return self.settings.budget is not None and not is_min(self.settings.budget)

    def find(
        self,
        arguments: Contents,
        mode: Any,
        tracer: Callable[[], CallTracer],
        *,
        to_run: bool = True,
        fuses: bool = False,
    ) -> tuple[Plan, SymbolSizes, int]:
        """Return a plan whose assumptions hold, the call's sizes, and the bytes over the budget.

        `mode` is all else that a trace depends on. A plan `to_run` has had every kernel measured.
        """
        tensors = arguments.tensors
        structure = (
            arguments.structure,
            [(t.dtype, t.device, t.dim(), t.requires_grad) for t in tensors],
        )
        key = structure, mode, fuses, _compat.autocast_state()
        seen = self._shapes_of(structure, tensors)
        while True:
            plan, sizes, trace, cause = self._kept(key, tensors)
            if plan is None:
                plan, sizes = self._new(arguments, seen, tracer, trace, fuses)
                plan.key, self._plans = key, [plan, *self._plans[: _MOST_PLANS - 1]]
                self._count(cause, seen.refusal)
            self.latest, excess = plan, self._excess(plan, sizes)
            if not to_run or plan.trace.dry or excess or plan.is_confirmed:
                return plan, sizes, excess
            if self._confirmed(plan, sizes):
                return plan, sizes, 0
            self._plans.remove(plan)

    def _shapes_of(self, structure: Any, tensors: Sequence[torch.Tensor]) -> _Shapes:
        seen = next((seen for seen in self._seen if seen.structure == structure), None)
        if seen is None:
            seen = _Shapes(structure, [t.shape for t in tensors], [[*t.shape] for t in tensors])
            self._seen = [seen, *self._seen[: _MOST_PLANS - 1]]
        seen.note(tensors)
        return seen

    def _kept(
        self, key: Any, tensors: Sequence[torch.Tensor]
    ) -> tuple[Plan | None, SymbolSizes, Trace | None, str | None]:
        """Return the cheapest plan that serves the call. Or else a trace that holds, or a cause."""
        holding, causes = list[tuple[Plan, SymbolSizes]](), dict[Trace, str | None]()
        for plan in sorted(self._plans, key=lambda plan: plan.extra_cost):
            if plan.key == key and (sizes := plan.trace.shapes.sizes_of(tensors)) is not None:
                if plan.trace not in causes:
                    causes[plan.trace] = plan.trace.stale(tensors, sizes)
                if not causes[plan.trace]:
                    if any(map(sizes.within, plan.covered)):
                        return plan, sizes, None, None
                    holding.append((plan, sizes))
        for plan, sizes in reversed(holding):
            if (plan.is_lowest and plan.sizes.within(sizes)) or not self._excess(plan, sizes):
                return plan, sizes, None, None
        trace = holding[-1][0].trace if holding and holding[-1][1] else None
        return None, SymbolSizes(), trace, next(filter(None, causes.values()), None)

    def _new(
        self,
        arguments: Contents,
        seen: _Shapes,
        tracer: Callable[[], CallTracer],
        outgrown: Trace | None,
        fuses: bool,
    ) -> tuple[Plan, SymbolSizes]:
        if varying := seen.varying:
            try:
                trace = outgrown or tracer().trace(arguments, varying)
                if (sizes := trace.shapes.sizes_of(arguments.tensors)) is not None:
                    for aim in self._aims(trace, seen, sizes, outgrown is not None):
                        if not self._excess(plan := self._planned(trace, aim, fuses), sizes):
                            break
                    return plan, sizes
            except (TraceError, NoViewError) as error:
                seen.refusal = str(error)  # some code takes only plain numbers as sizes
        self._note_budget(trace := tracer().trace(arguments, ()), SymbolSizes())
        return self._planned(trace, SymbolSizes(), fuses), SymbolSizes()

    def _aims(
        self, trace: Trace, seen: _Shapes, sizes: SymbolSizes, is_outgrown: bool
    ) -> list[SymbolSizes]:
        """Return the sizes to plan for, falling to the call's. A share needs no room to grow."""
        shapes = trace.shapes
        largest = shapes.sizes_for(seen.largest)
        aims = [largest] * (shapes.allow(largest) and largest != sizes) + [sizes]
        self._note_budget(trace, aims[0])
        grown = _grown(aims[0], shapes.symbols_at(seen.varied))
        grows = is_outgrown and not is_share(self.settings.budget) and shapes.allow(grown)
        return [grown] * grows + aims

    def _planned(self, trace: Trace, sizes: SymbolSizes, fuses: bool) -> Plan:
        planner = TracePlanner(
            trace, self._at(trace.program, sizes), sizes, self.settings, self.kernels, self._name
        )
        plan = planner.plan(None if self.settings.budget is None else self.budget, fuses)
        if plan.schedule.peak <= self.budget or not self.has_limit:
            plan.covered.append(sizes)
        return plan

    def _note_budget(self, trace: Trace, sizes: SymbolSizes) -> None:
        asked = self.settings.budget
        if asked is not None and (not self.budget or is_share(asked)):
            graph = graph_of(self._at(trace.program, sizes))
            self.budget = max(self.budget, resolve_budget(graph.frozen(), asked))

    def _excess(self, plan: Plan, sizes: SymbolSizes) -> int:
        """Measure a plan for a batch that it has not been known to cover."""
        if not self.has_limit or any(map(sizes.within, plan.covered)):
            return 0
        if not sizes:
            return max(plan.schedule.peak - self.budget, 0)
        if plan.is_fused:
            return self.budget + 1
        self._note_budget(plan.trace, sizes)
        try:
            peak = peak_memory(graph_of(self._at(plan.program, sizes)))
        except NoViewError:
            return self.budget + 1
        if peak <= self.budget:
            plan.covered.append(sizes)
            plan.is_confirmed = False
        return max(peak - self.budget, 0)

    def _confirmed(self, plan: Plan, sizes: SymbolSizes) -> bool:
        """Measure the kernels that were too large to try while planning."""
        program = self._at(plan.program, plan.covered[-1] if plan.covered else sizes)
        waiting = {info.probe.probe.key: info.probe for info in program.values() if info.probe}
        peak = plan.schedule.peak
        room = min(peak // SLACK, max(self.budget - peak, 0)) if self.has_limit else peak // SLACK
        plan.is_confirmed = self.kernels.confirm(waiting.values(), room)
        return plan.is_confirmed

    def _at(self, program: Program, sizes: SymbolSizes) -> Program:
        return resized(program, self.kernels, sizes) if sizes else program

    def _count(self, cause: str | None, refusal: str | None) -> None:
        self.count += 1
        if self.count == _MANY_PLANS:
            cause = cause or "an input's shape or a number among the inputs"
            warnings.warn(
                f"the {self._name} has been traced {self.count} times, last because {cause} "
                "changed; pad batches to a few shapes, and pass changing numbers as tensor inputs"
                + f"\nNo plan serves all shapes, since with symbols {refusal}"
                * bool(refusal),
                stacklevel=5,
            )


def _grown(sizes: SymbolSizes, varied: set[str]) -> SymbolSizes:
    factor = _GROWTH ** (1 / (len(varied) or 1))
    return SymbolSizes(
        {name: round(size * factor) if name in varied else size for name, size in sizes.items()}
    )
