"""`linearize.adapters.dask.compute` beside `dask.compute`, in measured memory and wall time.

python -m benchmarks.dask_compute memory|traced|time|cluster [JOB ...]
"""

import argparse
import logging
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median
from time import perf_counter, sleep
from typing import Any

import dask
import numpy as np
from distributed import Client

import linearize
from benchmarks.dask_jobs import JOBS, shuffle
from benchmarks.dask_meters import Chunks, managed_peak, traced_peak
from linearize.adapters.dask import compute, to_graph

THREADS: dict[str, Any] = {"scheduler": "threads", "num_workers": 2}
# Chunk sides at which Dask needs 10 s or more on two threads, and on two worker processes.
LONG = {
    "cholesky_store": 780, "matmul": 950, "anomaly": 2500, "transpose_add": 2200, "rechunk": 3500,
    "overlap": 2100, "shuffle": 1700, "small_tasks": 1300, "delayed_sums": 2000,
}  # fmt: skip
LONG_ON_CLUSTER = {
    "cholesky_store": 600, "matmul": 650, "anomaly": 1900, "transpose_add": 1600, "overlap": 1450,
    "shuffle": 1250, "p2p_shuffle": 1100, "small_tasks": 450,
}  # fmt: skip

Meter = Callable[[Callable[[], Any]], tuple[Any, ...]]  # gives the result and its figures


def twice_the_peak(job: Any) -> int:
    collections = job if isinstance(job, tuple) else (job,)
    graph = to_graph(*collections)
    if graph.unit != "bytes":
        graph = to_graph(*collections, optimize_graph=True, measure=True)
    return 2 * linearize.schedule(graph).peak


def timed(run: Callable[[], Any]) -> tuple[Any, float]:
    start = perf_counter()
    return run(), perf_counter() - start


def compare(meter: Meter, job: Any, runs: int, budgets: Sequence[Any], **options: Any) -> Any:
    """Run Dask and us under each budget in turn, checking the results.

    Return what `meter` measures, by figure, then by contender with Dask first, then by run.
    """
    contenders = [dask.compute, *(partial(compute, budget=budget) for budget in budgets)]
    rounds = [[meter(partial(run, job, **options)) for run in contenders] for _ in range(runs)]
    for measured in rounds:
        for result, *_ in measured:
            np.testing.assert_equal(result, rounds[0][0][0])
    return np.array([[figures for _, *figures in measured] for measured in rounds]).T


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f}" if size >= 1e8 else f"{size / 1e6:.3g}"


def peak_cells(peaks: Any) -> str:
    """Dask's lowest MB, and the range of each contender's runs as a ratio to that."""
    best = peaks[0].min()
    ranges = (dict.fromkeys(f"{p / best:.2f}" for p in (min(runs), max(runs))) for runs in peaks)
    shown = [" to ".join(ends) for ends in ranges]
    return " | ".join([megabytes(best), *shown[peaks.shape[1] == 1 :]])


def time_cells(seconds: Any) -> str:
    """Dask's median seconds, and the median ratio to its run of the same round."""
    ratios = (f"{median(ours / seconds[0]):.2f}" for ours in seconds[1:])
    return " | ".join([f"{median(seconds[0]):.1f}", *ratios])


def chunk_peak(run: Callable[[], Any]) -> tuple[Any, int]:
    with Chunks() as chunks:
        return run(), chunks.peak


def memory(name: str, side: int, runs: int, meter: Meter = chunk_peak) -> str:
    """The peak with no budget: on one thread, then on two."""
    job = JOBS[name](side or 256)
    (alone,) = compare(meter, job, 1, [None], scheduler="sync")
    (together,) = compare(meter, job, runs, [None], **THREADS)
    return f"{peak_cells(alone)} | {peak_cells(together)}"


def time(name: str, side: int, runs: int) -> str:
    """Time and chunks on two threads, with twice the scheduled peak as the budget."""

    def meter(run: Callable[[], Any]) -> tuple[Any, float, int]:
        with Chunks() as chunks:
            return *timed(run), chunks.peak

    job = JOBS[name](side or LONG[name])
    budget = twice_the_peak(job)
    seconds, peaks = compare(meter, job, runs, [budget], **THREADS)
    return f"{time_cells(seconds)} | {megabytes(budget)} | {peak_cells(peaks)}"


def cluster(name: str, side: int, runs: int, workers: int) -> str:
    """Time and managed memory on a cluster of two threads: with no budget, then with that one."""
    side = side or LONG_ON_CLUSTER[name]
    job = JOBS[name.removeprefix("p2p_")](side)
    budget = twice_the_peak(job)
    if name == "p2p_shuffle":  # it runs on a cluster alone, so it gets the other shuffle's budget
        job = shuffle(side, "p2p")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    threads = {"n_workers": workers, "threads_per_worker": 2 // workers}
    with Client(**threads, **loopback, silence_logs=logging.ERROR) as client:
        client.run(exec, "import benchmarks.dask_jobs, scipy.linalg")

        def meter(run: Callable[[], Any]) -> tuple[Any, float, int]:
            while client.cluster.scheduler.tasks:  # the last run's results must not be reused
                sleep(0.05)
            (result, seconds), peak = managed_peak(client, partial(timed, run))
            return result, seconds, peak

        seconds, peaks = compare(meter, job, runs, [None, budget])
    return f"{time_cells(seconds)} | {megabytes(budget)} | {peak_cells(peaks)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", choices=["memory", "traced", "time", "cluster"])
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--side", type=int, default=0, help="the length of a square chunk")
    parser.add_argument("--runs", type=int, default=3, help="of each contender, in turn")
    parser.add_argument("--workers", type=int, choices=[1, 2], default=2, help="of the cluster")
    args = parser.parse_args()
    tables: dict[str, tuple[Any, Any]] = {
        "memory": (memory, JOBS),
        "traced": (partial(memory, meter=traced_peak), JOBS),
        "time": (time, LONG),
        "cluster": (partial(cluster, workers=args.workers), LONG_ON_CLUSTER),
    }
    row, jobs = tables[args.table]
    compute(JOBS["cholesky_sum"](1), **THREADS)  # keeps imports out of the measurements
    for name in args.jobs or jobs:
        print(f"| {name} | {row(name, args.side, args.runs)} |", flush=True)


if __name__ == "__main__":
    main()
