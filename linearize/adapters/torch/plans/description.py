"""A plan in words: what it cuts and recomputes, and what keeps its peak from going lower."""

from collections import Counter
from typing import Any

from torch import fx

from linearize._support.units import format_size
from linearize.adapters.torch.plans.plan import Plan
from linearize.adapters.torch.plans.store import Plans
from linearize.adapters.torch.program import Place, Program, graph_of, kind
from linearize.fitting.api import Fit
from linearize.graph import Graph
from linearize.graph.budgets import BudgetError
from linearize.graph.memory import live_tensors, memory_profile
from linearize.render.changes import describe_changes
from linearize.render.names import folded
from linearize.search import Schedule

_MOST_CAUSES = 4


class Described:
    """The members with which a step or a planned model tells of its latest plan."""

    plans: Plans

    @property
    def _latest(self) -> Plan:
        if self.plans.latest is None:
            raise AttributeError("there is no plan yet; call the model first")
        return self.plans.latest

    @property
    def graph(self) -> Graph:
        """The ops that run, parts and copies included. Weights and inputs are persistent."""
        return self._latest.schedule.graph

    @property
    def schedule(self) -> Schedule:
        """Their order. Its `peak` predicts the bytes above weights, optimizer state and inputs."""
        return self._latest.schedule

    @property
    def fit(self) -> Fit | None:
        """What was cut and recomputed, or None if the order alone was enough."""
        return self._latest.fit

    @property
    def extra_cost(self) -> float:
        """The estimated time spent on parts and copies, as a share of the time without them."""
        return self._latest.extra_cost

    @property
    def traces(self) -> int:
        """How many plans have been made."""
        return self.plans.count

    def __repr__(self) -> str:
        if self.plans.latest is None:
            return f"<{type(self).__name__}: no plan yet>"
        extra = f", {self.extra_cost:.0%} extra cost" if self.extra_cost else ""
        peak = format_size(self.schedule.peak)
        return f"<{type(self).__name__}: {len(self.graph):,} ops, peak {peak}{extra}>"

    def __str__(self) -> str:
        fit = self.plans.latest and self.fit
        return "\n  ".join(
            [repr(self), *(describe_changes(fit.graph, fit.op_origins) if fit else ())]
        )


def missed(subject: str, plan: Plan, budget: int, peak: int, remedy: str) -> BudgetError:
    causes = "".join(f"\n  {line}" for line in _causes(plan.program))
    return BudgetError(
        f"{subject} does not fit in {format_size(budget)}: the lowest peak reached is "
        f"{format_size(peak)} ({peak:,} bytes); raise the budget, or {remedy}. "
        f"These set that peak:{causes}",
        peak,
    )


def _causes(program: Program) -> list[str]:
    """Name the largest tensors at the peak, with those of repeated layers together."""
    graph = graph_of(program)
    profile = memory_profile(graph)
    step = profile.index(max(profile))
    at_peak = [*graph.ops][step]
    live: dict[Any, int] = live_tensors(graph, step=step)
    sizes, counts = Counter[str](), Counter[str]()
    sizes[f"the workspace of {kind(at_peak)}{_where(program[at_peak].place)}"] = program[
        at_peak
    ].workspace
    for tensor, size in live.items():
        node, at = (tensor, 0) if isinstance(tensor, fx.Node) else tensor
        if specs := [*program[node].specs.values()]:
            dtype = str(specs[at].dtype).removeprefix("torch.")
            what = f"{dtype}{[*specs[at].shape]}{_where(program[node].place)}"
        else:
            what = (
                "the gradients of earlier batches" if node.op == "placeholder" else "a random state"
            )
        sizes[what] += size
        counts[what] += 1
    return [
        f"{format_size(size)}: {f'{counts[what]} of ' * (counts[what] > 1)}{what}"
        for what, size in sizes.most_common(_MOST_CAUSES)
        if size
    ]


def _where(place: Place) -> str:
    return f" in {folded(place.scope)}" * bool(place.scope) + f", at {place.source}" * bool(
        place.source
    )
