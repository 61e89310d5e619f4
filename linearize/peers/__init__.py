"""Orders from other people's schedulers. Each calls the real library, imported on first use.

A peer takes a graph and returns a function that runs it: the translation is not timed.
"""

from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple

from linearize.graph import Graph
from linearize.peers import inductor, tasks, xla
from linearize.peers.graphs import Run


class Peer(NamedTuple):
    package: str
    prepare: Callable[[Graph], Run]

    @property
    def installed(self) -> bool:
        return find_spec(self.package) is not None


PEERS = {
    "inductor": Peer("torch", inductor.inductor),
    "xla": Peer("jax", xla.xla),
    "dask_order": Peer("dask", tasks.dask_order),
    "dask_local": Peer("dask", tasks.dask_local),
    "networkx": Peer("networkx", tasks.networkx),
}
