"""Workers on a Dask `distributed` cluster.

Only Dask's public interface is used: each slice is one task, and Dask runs it again if its machine
is lost.
"""

import pickle
import warnings
from collections.abc import Collection, Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle, islice
from typing import Any

from linearize.errors import LinearizeError, require
from linearize.search.parallel.worker import Report, Slice, SolverSpec, Worker

_GRACE_SECONDS = 0.15  # past this, a slice is queued, or its worker is gone


class ClusterPool:
    """Runs each slice as a Dask task, next to the `Worker` that keeps its solver.

    The graph is the argument of one task, from which the workers derive. The scheduler thus
    can make all of them, and rebuilds by itself what a lost machine held.
    """

    slice_seconds = 0.25  # longer than on threads, since each slice costs a round trip

    def __init__(self, spec: SolverSpec, workers: int | None, client: Any) -> None:
        self._distributed = require("distributed", "dask")
        if not isinstance(client, self._distributed.Client) or client.asynchronous:
            raise LinearizeError(
                f"client must be a synchronous distributed.Client, not {client!r:.80}"
            )
        self._client = client
        with self._explained():
            threads = client.nthreads()
        # One for each machine first, then a second for each that has two threads, and so on.
        slots = sorted((slot, host) for host, count in threads.items() for slot in range(count))
        if not slots:
            warnings.warn("the cluster has no workers yet; the search waits for one", stacklevel=4)
        self.workers = int(workers or max(1, len(slots)))
        # Each worker's tasks prefer one machine. Dask takes many like tasks without a preference
        # for roots and sends them anywhere, and a solver that moves must repeat its task. Where
        # the machine is absent, as is the one named "", a slice follows its solver.
        hosts = cycle([host for _, host in slots] or [""])
        self._placements = [
            {"pure": False, "workers": [host], "allow_other_workers": True}
            for host in islice(hosts, self.workers)
        ]
        self._spec = spec
        self._workers: list[Any] = []
        self._executors = [client.get_executor(**placement) for placement in self._placements]

    def submit(self, worker: int, request: Slice) -> Future[Report]:
        with self._explained():
            if not self._workers:
                self._send_graph()
            return self._executors[worker].submit(request.run, self._workers[worker])

    def result(self, future: Future[Report]) -> Report:
        with self._explained():
            return future.result()

    def drain(self, futures: Collection[Future[Report]]) -> None:
        """End a run: give the slices that are under way a moment to finish."""
        wait(futures, _GRACE_SECONDS)

    def _send_graph(self) -> None:
        # The caller's names stay here: they may be large, or objects that cannot be pickled.
        arrays = self._spec.arrays
        ops, tensors = range(arrays.op_count), range(len(arrays.columns.size))
        columns = replace(arrays.columns, op_names=ops, tensor_names=tensors)
        pickled = pickle.dumps(self._spec._replace(arrays=replace(arrays, columns=columns)))
        with warnings.catch_warnings():
            # Dask advises `scatter`, whose data does not survive the loss of its holders.
            warnings.filterwarnings("ignore", "Sending large graph")
            graph = self._client.submit(bytes, pickled, pure=False)
        self._workers = [
            self._client.submit(_unpack, graph, index, **placement)
            for index, placement in enumerate(self._placements)
        ]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turn Dask's errors into ones that name the cause."""
        try:
            yield
        except self._distributed.KilledWorker as error:
            raise LinearizeError(
                "the cluster's workers died several times on one slice; they may lack memory"
            ) from error
        except ModuleNotFoundError as error:
            raise LinearizeError(f"install linearize on the cluster too ({error})") from error
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, CancelledError | OSError):
                raise
            raise LinearizeError("the connection to the Dask scheduler is lost") from error


def _unpack(pickled: bytes, index: int) -> Worker:
    return Worker(pickle.loads(pickled), index)
