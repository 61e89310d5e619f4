"""Orders from other people's schedulers. Each calls the real library, imported on first use.

A peer takes a graph and returns a function that runs it: the translation is not timed.
"""

from collections.abc import Callable

from benchmarks.peers import compilers, tasks
from benchmarks.peers.graphs import Run
from linearize import Graph

PEERS: dict[str, Callable[[Graph], Run]] = {
    "inductor": compilers.inductor,
    "xla": compilers.xla,
    "dask_order": tasks.dask_order,
    "dask_local": tasks.dask_local,
    "networkx": tasks.networkx,
    "toposort": tasks.toposort,
}
