"""The peers that take no sizes: Dask, networkx and toposort."""

from collections.abc import Callable, Hashable
from typing import Any

import linearize
from benchmarks.peers.graphs import Order, Run
from linearize import Graph


def networkx(graph: Graph) -> Run:
    """`networkx.topological_sort`, with nodes and edges added in the given order."""
    import networkx as nx

    before = linearize.reverse(graph)
    dag = nx.DiGraph()
    dag.add_nodes_from(before)
    dag.add_edges_from((need, name) for name, needs in before.items() for need in needs)
    return lambda: list(nx.topological_sort(dag)).copy


def toposort(graph: Graph) -> Run:
    """`toposort_flatten`, on positions, so that each level keeps the given order."""
    from toposort import toposort_flatten

    names = list(graph.ops)
    at = {name: position for position, name in enumerate(names)}
    needs = {at[op]: {at[need] for need in row} for op, row in linearize.reverse(graph).items()}

    def run() -> Callable[[], Order]:
        positions = toposort_flatten(needs)
        return lambda: [names[position] for position in positions]

    return run


def dask_order(graph: Graph) -> Run:
    """`dask.order.order`."""
    from dask.order import order

    tasks = _tasks(graph)

    def run() -> Callable[[], Order]:
        rank = order(tasks)
        return lambda: sorted(tasks, key=rank.__getitem__)

    return run


def dask_local(graph: Graph) -> Run:
    """The order in which Dask's synchronous scheduler runs the graph.

    It pops a stack of ready tasks and leaves only the ties to `dask.order`, so the two differ.
    """
    from dask.callbacks import Callback
    from dask.local import get_sync

    tasks = _tasks(graph)

    def run() -> Callable[[], Order]:
        ran: dict[Hashable, None] = {}
        with Callback(pretask=lambda key, *_: ran.setdefault(key)):
            get_sync(tasks, list(tasks))
        return lambda: [*(name for name in tasks if name not in ran), *ran]  # literals never run

    return run


def _tasks(graph: Graph) -> dict[Hashable, Any]:
    from dask._task_spec import Alias, DataNode, Task, TaskRef

    def node(name: Hashable, needs: Order) -> Any:
        kind = graph.ops[name].type  # a graph made from Dask's marks its two kinds of non-task
        if kind == "DataNode" and not needs:
            return DataNode(name, None)
        if kind == "Alias" and len(needs) == 1:
            return Alias(name, *needs)
        return Task(name, lambda *_: None, *map(TaskRef, sorted(needs, key=str)))

    return {name: node(name, needs) for name, needs in linearize.reverse(graph).items()}
