"""The search for an order."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from linearize.memory import peak_of, resolve_order
from linearize.search.solver import Solver
from linearize.sources import GraphLike, as_graph
from linearize.structure import Targets, articulation_points, prune


@dataclass(frozen=True)
class Schedule:
    order: list[Hashable]
    peak: int
    lower_bound: int
    given_peak: int

    @property
    def optimal(self) -> bool:
        return self.peak == self.lower_bound


def schedule(
    graph: GraphLike,
    *,
    targets: Targets = None,
    method: str = "auto",
    time_limit: float | None = None,
    seed: int = 0,
) -> Schedule:
    arrays = prune(graph, targets)._arrays()
    solver = Solver(arrays, method, seed)
    while not solver.finished and solver.work < solver.default_work:
        solver.step()
    given = peak_of(arrays, arrays.given)
    return Schedule(arrays.op_names(solver.order), solver.peak, solver.bound, given)


def get_execution_order(
    graph: GraphLike, targets: Targets = None, **options: Any
) -> list[Hashable]:
    return schedule(graph, targets=targets, **options).order


def sorted_articulation_points(graph: GraphLike, targets: Targets = None) -> list[Hashable]:
    graph = prune(as_graph(graph), targets)
    arrays = graph._arrays()
    order = resolve_order(arrays, get_execution_order(graph))
    return arrays.op_names(order[articulation_points(arrays)[order]])
