"""Workers on threads of this process. The kernels release the GIL, so the threads run at once."""

from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor

from linearize.search.parallel import core_count
from linearize.search.parallel.worker import Report, Slice, SolverSpec, Worker


class ThreadPool:
    """Runs at most one thread a core. More workers take turns, so that slices stay short."""

    slice_seconds = 0.05
    result = staticmethod(Future.result)

    def __init__(self, spec: SolverSpec, workers: int | None) -> None:
        self.workers = int(workers or 1)
        self._workers = [Worker(spec, index) for index in range(self.workers)]
        self._executor: ThreadPoolExecutor | None = None

    def submit(self, worker: int, request: Slice) -> Future[Report]:
        self._executor = self._executor or ThreadPoolExecutor(core_count(), "linearize")
        return self._executor.submit(request.run, self._workers[worker])

    def drain(self, futures: Collection[Future[Report]]) -> None:
        """End a run: wait for the slices that are under way, and leave no thread behind."""
        if self._executor is not None:
            self._executor.shutdown(cancel_futures=True)
            self._executor = None
