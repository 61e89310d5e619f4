"""linearize beside Dask's own schedulers, in traced memory or in wall time.

python -m benchmarks.dask_compute jobs|xarray threads|cluster memory|time [JOB ...]

Each job's row replaces its old one in `benchmarks/results/dask_*.csv`.
"""

import argparse
import csv
import hashlib
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter, sleep
from typing import Any

import dask
import numpy as np
from distributed import Client

from benchmarks import dask_xarray
from benchmarks.dask_jobs import CLUSTER_JOBS, JOBS, SIDES
from benchmarks.dask_meters import traced_peak, traced_workers_peak
from linearize.adapters.dask import BudgetScheduler, get

RESULTS = Path(__file__).parent / "results"
YEARS, XARRAY_SIDE, XARRAY_BUDGET = (5, 50), 128, "48MB"  # a chunk takes 3.4 MB

Run = Callable[[], Any]
Meter = Callable[[Run], tuple[Any, float]]  # gives the result and one figure


def timed(run: Run) -> tuple[Any, float]:
    start = perf_counter()
    return run(), perf_counter() - start


@contextmanager
def metering(place: str, figure: str) -> Iterator[Meter]:
    """Run on two threads, or on a cluster of two processes with one thread each."""
    if place == "threads":
        with dask.config.set(scheduler="threads", num_workers=2):
            yield timed if figure == "time" else traced_peak
        return
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    with Client(
        n_workers=2, threads_per_worker=1, **loopback, silence_logs=logging.ERROR
    ) as client:

        def meter(run: Run) -> tuple[Any, float]:
            while client.cluster.scheduler.tasks:  # the last run's results must not be reused
                sleep(0.02)
            return timed(run) if figure == "time" else traced_workers_peak(client, run)

        yield meter


def compare(meter: Meter, run: Run, ours: Any, rounds: int, read: Any = None) -> list[list[float]]:
    """Return Dask's figures and ours, from runs in turn whose results are equal."""
    figures: list[list[float]] = [[], []]
    results = []
    for _ in range(rounds):
        for own, scheduler in zip(figures, (dask.config.get("scheduler"), ours), strict=True):
            with dask.config.set(scheduler=scheduler):
                result, figure = meter(run)
            own.append(figure)
            results.append(read() if read else result)
            np.testing.assert_equal(results[-1], results[0])
    return figures


def job_rows(meter: Meter, names: list[str], rounds: int) -> Iterator[tuple[str, Any]]:
    for name in names:
        build = CLUSTER_JOBS[name]
        compare(meter, partial(dask.compute, build(16)), get, 1)  # for the imports
        yield name, compare(meter, partial(dask.compute, build(SIDES.get(name, 256))), get, rounds)


def xarray_rows(
    meter: Meter, names: list[str], rounds: int, lengths: tuple[int, ...]
) -> Iterator[tuple[str, Any]]:
    ours = BudgetScheduler(XARRAY_BUDGET, recompute=True)
    with TemporaryDirectory() as folder:
        out = Path(folder, "out.zarr")

        def digest() -> str:
            whole = hashlib.blake2b()
            for chunk in sorted(out.glob("u/c/*/*/*")):
                whole.update(chunk.read_bytes())
            return whole.hexdigest()

        for years in (1, *lengths):  # the first only takes imports out of the measurements
            data = dask_xarray.weekly(Path(folder, f"{years}.zarr"), years, XARRAY_SIDE)
            for name in names:
                run = partial(dask_xarray.write, dask_xarray.JOBS[name](data), out)
                figures = compare(meter, run, ours, rounds if years > 1 else 1, digest)
                if years > 1:
                    yield f"{name}, {years} years", figures


def record(path: Path, row: dict[str, str]) -> None:
    rows = csv.DictReader(path.read_text().splitlines() if path.exists() else [])
    kept = {old["job"]: old for old in rows} | {row["job"]: row}
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, row, lineterminator="\n")
        writer.writeheader()
        writer.writerows(kept.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suite", choices=["jobs", "xarray"])
    parser.add_argument("place", choices=["threads", "cluster"])
    parser.add_argument("figure", choices=["memory", "time"])
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(CLUSTER_JOBS))
    parser.add_argument("--rounds", type=int, default=3, help="of Dask's run and ours, in turn")
    args = parser.parse_args()
    unit, scale = ("s", 1) if args.figure == "time" else ("MB", 1e-6)
    with metering(args.place, args.figure) as meter:
        if args.suite == "xarray":
            lengths = YEARS[-1:] if args.figure == "time" else YEARS
            rows = xarray_rows(meter, args.jobs or list(dask_xarray.JOBS), args.rounds, lengths)
        else:
            names = JOBS if args.place == "threads" else CLUSTER_JOBS
            rows = job_rows(meter, args.jobs or list(names), args.rounds)
        for name, (theirs, ours) in rows:
            row = {"job": name, "ratio": f"{median(ours) / median(theirs):.2f}"}
            for who, figures in (("Dask", theirs), ("linearize", ours)):
                row[f"{who}, {unit}"] = " ".join(f"{scale * f:.4g}" for f in sorted(figures))
            print(*row.values(), sep=" | ", flush=True)
            record(RESULTS / f"dask_{args.suite}_{args.place}_{args.figure}.csv", row)


if __name__ == "__main__":
    main()
