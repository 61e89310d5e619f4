"""The cheapest means of meeting a budget, and the curve of those means over many budgets."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from math import fsum

from linearize.fitting.control import control_edges, worst_case_peak
from linearize.fitting.control.tasks import critical_path, tasks_of
from linearize.fitting.recompute import Rematerialization, rematerialize
from linearize.graph import Graph
from linearize.graph.memory import peak_memory
from linearize.graph.structure import reorder
from linearize.search import schedule

_ABOVE_THE_PEAK = (16, 8, 4, 2, 1.5, 1.25, 1)
_BELOW_THE_PEAK = (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.25, 0.2, 0.1)


@dataclass(frozen=True)
class Fit:
    """`graph` has the copies of `plan` and the `edges`; no run of it goes above `peak`."""

    graph: Graph
    plan: Rematerialization
    edges: list[tuple[Hashable, Hashable]]
    peak: int
    critical_path: float

    @property
    def copied_ops(self) -> int:
        return sum(op in self.plan.copies for op in self.graph.ops)

    @property
    def means(self) -> str:
        if self.plan.copies:
            return "recomputation"
        return "control edges" if self.edges else "nothing"


class Fitter:
    """Fits one graph to budgets. The attributes describe the graph as it was given."""

    def __init__(self, graph: Graph, time_limit: float | None, seed: int) -> None:
        self.graph, self._time_limit, self._seed = graph, time_limit, seed
        self.given_peak, self.worst_case = peak_memory(graph), worst_case_peak(graph)
        self.cost = fsum(op.cost for op in graph.ops.values())
        self.critical_path = _critical_path(graph)

    def fit(self, budget: int) -> Fit:
        """Recompute only if no order fits, and add edges only if a parallel run might not."""
        plan = rematerialize(self.graph, budget, time_limit=self._time_limit, seed=self._seed)
        limit, graph = max(budget, plan.peak), plan.graph.copy()
        # An order with copies has no room to spare, so a new search would gain nothing.
        edges = control_edges(graph, plan.order if plan.copies else None, budget=limit)
        for edge in edges:
            graph.add_control_edge(*edge)
        arrays = graph.frozen()
        graph = reorder(graph, arrays.op_names(arrays.given))
        return Fit(graph, plan, edges, min(limit, worst_case_peak(graph)), _critical_path(graph))

    def sweep(self, lowest: int | None) -> Iterator[Fit]:
        """Yield fits from the worst case down to `lowest`, or to the first missed budget."""
        peak = schedule(self.graph, seed=self._seed).peak
        budgets = [int(peak * share) for share in (*_ABOVE_THE_PEAK, *_BELOW_THE_PEAK)]
        if lowest is not None:
            budgets = [*(budget for budget in budgets if budget > lowest), lowest]
        yield (last := self.fit(self.worst_case))
        for budget in budgets:
            if budget < last.peak and last.plan.fits:
                yield (last := self.fit(budget))


def _critical_path(graph: Graph) -> float:
    arrays = graph.frozen()
    return critical_path(tasks_of(arrays, arrays.given))
