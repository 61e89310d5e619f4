"""`linearize.adapters.dask.compute` beside `dask.compute`, in measured memory and wall time.

python -m benchmarks.dask_compute memory|traced|time|cluster [JOB ...]
"""

import argparse
from collections.abc import Callable
from functools import partial
from time import perf_counter, sleep
from typing import Any

import dask
import numpy as np
from distributed import Client

import linearize
from benchmarks.dask_jobs import JOBS
from benchmarks.dask_meters import Chunks, managed_peak, traced_peak
from linearize.adapters.dask import compute, to_graph

THREADS: dict[str, Any] = {"scheduler": "threads", "num_workers": 2}
# Chunk sides at which Dask needs 10 s or more on two threads.
LONG = {
    "cholesky_store": 780, "matmul": 900, "anomaly": 2100, "transpose_add": 2100, "rechunk": 3400,
    "overlap": 2100, "shuffle": 1700, "small_tasks": 1300,
}  # fmt: skip


def twice_the_peak(job: Any) -> int:
    collections = job if isinstance(job, tuple) else (job,)
    graph = to_graph(*collections)
    if graph.unit != "bytes":
        graph = to_graph(*collections, optimize_graph=True, measure=True)
    return 2 * linearize.schedule(graph).peak


def timed(run: Callable[[], Any]) -> tuple[Any, float]:
    start = perf_counter()
    return run(), perf_counter() - start


def compare(meter: Callable[..., Any], job: Any, **options: Any) -> list[Any]:
    """Return what `meter` measures for Dask and for us, having checked that the results agree."""
    dask_options = {name: value for name, value in options.items() if name != "budget"}
    expected, *theirs = meter(partial(dask.compute, job, **dask_options))
    result, *ours = meter(partial(compute, job, **options))
    np.testing.assert_equal(result, expected)
    return list(zip(theirs, ours, strict=True))


def cells(pair: tuple[float, float], unit: float = 1) -> str:
    theirs, ours = pair
    return f"{theirs / unit:.1f} | {ours / unit:.1f} | {ours / theirs:.2f}"


def chunk_peak(run: Callable[[], Any]) -> tuple[Any, int]:
    with Chunks() as chunks:
        return run(), chunks.peak


def memory(name: str, side: int, meter: Callable[..., Any] = chunk_peak) -> str:
    """MB with no budget: on one thread, then on two."""
    job = JOBS[name](side or 256)
    runs = [compare(meter, job, **options) for options in ({"scheduler": "sync"}, THREADS)]
    return " | ".join(cells(held, 1e6) for (held,) in runs)


def time(name: str, side: int) -> str:
    """Seconds and MB of chunks on two threads, with twice the scheduled peak as the budget."""

    def meter(run: Callable[[], Any]) -> tuple[Any, float, int]:
        with Chunks() as chunks:
            return *timed(run), chunks.peak

    job = JOBS[name](side or LONG[name])
    budget = twice_the_peak(job)
    seconds, held = compare(meter, job, budget=budget, **THREADS)
    return f"{cells(seconds)} | {budget / 1e6:.1f} | {cells(held, 1e6)}"


def cluster(name: str, side: int, workers: int, default: bool) -> str:
    """Seconds and managed MB on a cluster of two threads."""
    job = JOBS[name](side or LONG[name])
    budget = None if default else twice_the_peak(job)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    with Client(n_workers=workers, threads_per_worker=2 // workers, **loopback) as client:
        client.run(exec, "import benchmarks.dask_jobs, scipy.linalg")

        def meter(run: Callable[[], Any]) -> tuple[Any, float, int]:
            while client.cluster.scheduler.tasks:  # the last run's results must not be reused
                sleep(0.05)
            (result, seconds), peak = managed_peak(client, partial(timed, run))
            return result, seconds, peak

        seconds, held = compare(meter, job, budget=budget)
    return f"{cells(seconds)} | {f'{budget / 1e6:.1f}' if budget else 'none'} | {cells(held, 1e6)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", choices=["memory", "traced", "time", "cluster"])
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--side", type=int, default=0, help="the length of a square chunk")
    parser.add_argument("--workers", type=int, choices=[1, 2], default=2, help="of the cluster")
    parser.add_argument("--no-budget", action="store_true", help="on the cluster")
    args = parser.parse_args()
    on_cluster = partial(cluster, workers=args.workers, default=args.no_budget)
    traced = partial(memory, meter=traced_peak)
    row: Any = {"memory": memory, "traced": traced, "time": time, "cluster": on_cluster}[args.table]
    compute(JOBS["cholesky_sum"](1), **THREADS)  # keeps imports out of the measurements
    for name in args.jobs or (JOBS if args.table in ("memory", "traced") else LONG):
        print(f"| {name} | {row(name, args.side)} |", flush=True)


if __name__ == "__main__":
    main()
