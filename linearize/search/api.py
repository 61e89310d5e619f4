"""The calls that run one search from start to end."""

from collections.abc import Hashable
from typing import Any

from linearize._support.files import PathLike
from linearize.engine.deadline import Deadline
from linearize.graph.memory import resolve_order
from linearize.graph.sources import GraphLike
from linearize.graph.structure import Targets, articulation_points
from linearize.search.result import Schedule
from linearize.search.search import Search


def schedule(
    graph: GraphLike,
    *,
    targets: Targets = None,
    method: str = "auto",
    time_limit: float | None = None,
    seed: int = 0,
    workers: int | None = None,
    client: Any = None,
    work: float | None = None,
    target: float | None = None,
    gap: float | None = None,
    patience: float | None = None,
    checkpoint: PathLike | None = None,
    min_delta: float = 0,
    read_only: bool = False,
) -> Schedule:
    """Find an order with a low peak, and prove a bound below which no order can go.

    `auto`, `fast` and `exact` are never worse than the given order. Only what `targets` need is
    scheduled. Without `time_limit` or `patience`, effort is counted in work, so one graph and
    seed give one order on any machine. `Search` explains the other options.

    >>> result = schedule({"a": ["x"], "b": ["x"], "c": ["y"], "d": ["y"], "x": ["z"], "y": ["z"]})
    >>> result.given_peak, result.peak
    (5, 4)
    """
    deadline = Deadline(time_limit)
    search = Search(
        graph,
        targets=targets,
        method=method,
        seed=seed,
        workers=workers,
        client=client,
        target=target,
        gap=gap,
        patience=patience,
        checkpoint=checkpoint,
        min_delta=min_delta,
        read_only=read_only,
    )
    # Reading the graph counts, but a model that is slow to convert must still get a search.
    return search.run(time_limit and max(deadline.left or 0, time_limit / 2), work=work)


def get_execution_order(
    graph: GraphLike, targets: Targets = None, **options: Any
) -> list[Hashable]:
    """Return the order that `schedule` finds with these options.

    >>> get_execution_order({"load": ["fit", "plot"], "fit": ["save"]}, "save")
    ['load', 'fit', 'save']
    """
    return schedule(graph, targets=targets, **options).order


def sorted_articulation_points(graph: GraphLike, targets: Targets = None) -> list[Hashable]:
    """Return the cut vertices of the undirected op graph, in execution order.

    >>> sorted_articulation_points({"a": ["b"], "b": ["c"], "c": ["d"]})
    ['b', 'c']
    """
    result = schedule(graph, targets=targets)
    arrays = result.graph.frozen()
    order = resolve_order(arrays, result.order)
    return arrays.op_names(order[articulation_points(arrays)[order]])
