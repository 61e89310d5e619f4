"""The peers that take no sizes: Dask and networkx."""

from collections.abc import Callable, Hashable
from typing import Any

import linearize
from linearize import Graph
from linearize.peers import _compat
from linearize.peers.graphs import Order, Run


def networkx(graph: Graph) -> Run:
    """`networkx.topological_sort`, with nodes and edges added in the given order."""
    import networkx as nx

    before = linearize.reverse(graph)
    dag = nx.DiGraph()
    dag.add_nodes_from(before)
    dag.add_edges_from((need, name) for name, needs in before.items() for need in needs)
    return lambda: list(nx.topological_sort(dag)).copy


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
    spec = _compat.dask_tasks()

    def node(name: Hashable, needs: Order) -> Any:
        kind = graph.ops[name].type  # a graph made from Dask's marks its two kinds of non-task
        if kind == "DataNode" and not needs:
            return spec.DataNode(name, None)
        if kind == "Alias" and len(needs) == 1:
            return spec.Alias(name, *needs)
        return spec.Task(name, lambda *_: None, *map(spec.TaskRef, sorted(needs, key=str)))

    return {name: node(name, needs) for name, needs in linearize.reverse(graph).items()}
