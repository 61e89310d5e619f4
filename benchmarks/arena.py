"""Arena sizes and times, beside greedy-by-size and omnimalloc: `python -m benchmarks.arena PART`.

Every packer gets one thread and the same time limit. Sizes are over the peak of live bytes.
"""

import argparse
import math
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, TypeVar

import numpy as np
import omnimalloc
from numpy.typing import NDArray
from omnimalloc import allocators

import linearize

Rows = NDArray[np.int64]
T = TypeVar("T")

CAPACITY = 1 << 20
SEEDS = 20
NEVER = 10**9  # iterations: the clock is to be the only limit
PEERS: dict[str, Callable[[float], Any]] = {
    "omni": lambda _: allocators.OmniAllocator(),
    "supermalloc": lambda seconds: allocators.SupermallocAllocator(seconds, num_threads=1),
    "telamalloc": lambda seconds: allocators.TelamallocAllocator(
        max_backtracks=NEVER, timeout=seconds
    ),
    "tabu": lambda seconds: allocators.TabuSearchAllocator(max_iterations=NEVER, timeout=seconds),
    "annealing": lambda seconds: allocators.SimulatedAnnealingAllocator(
        max_iterations=NEVER, timeout=seconds
    ),
}


def greedy_by_size(rows: Rows) -> int:
    """TFLite Micro's rule: the largest buffer first, the later of equals, into the lowest gap."""
    start, end, size = rows[np.argsort(rows[:, 2], kind="stable")[::-1]].T
    low = np.zeros(len(rows), np.int64)
    for at in range(len(rows)):
        met = np.flatnonzero((start[:at] < end[at]) & (start[at] < end[:at]))
        met = met[np.argsort(low[met])]
        free = np.maximum.accumulate(np.append(0, low[met] + size[met]))
        low[at] = free[np.append(low[met] - free[:-1] >= size[at], True).argmax()]
    return int((low + size).max(initial=0))


def peer_size(name: str, rows: Rows, seconds: float) -> int:
    buffers = [
        omnimalloc.Allocation(id=at, start=start, end=end, size=size)
        for at, (start, end, size) in enumerate(rows.tolist())
        if size and start < end
    ]
    return max((b.offset or 0) + b.size for b in omnimalloc.allocate(buffers, PEERS[name](seconds)))


def timed(call: Callable[[], T]) -> tuple[T, float]:
    began = perf_counter()
    return call(), perf_counter() - began


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    row(*cells)
    print("|" + "---|" * len(cells))


def read_rows(path: Path) -> Rows:
    return np.loadtxt(path, np.int64, delimiter=",", skiprows=1)[:, 1:]


def fit(args: argparse.Namespace) -> None:
    """Seconds to fit MiniMalloc's challenging set in its capacity, under many seeds."""
    header("file", "fitted", "median s", "slowest s")
    totals = np.zeros(SEEDS)
    for path in sorted(args.shared.glob("public/allocations/[A-K].*.csv")):
        run = partial(linearize.pack, read_rows(path), capacity=CAPACITY, time_limit=30)
        packings, times = zip(*(timed(partial(run, seed=s)) for s in range(SEEDS)), strict=True)
        totals += times
        fitted = f"{sum(packing.size <= CAPACITY for packing in packings)} of {SEEDS}"
        row(path.name[0], fitted, f"{statistics.median(times):.3f}", f"{max(times):.3f}")
    row("together", "", f"{np.median(totals):.3f}", f"{totals.max():.3f}")


def sizes(args: argparse.Namespace) -> None:
    """The smallest arena that each packer reaches in the same time."""
    header("file", "buffers", "greedy-by-size", *args.peers, "linearize")
    for path in sorted(args.shared.glob(f"public/allocations/{args.files}")):
        rows = read_rows(path)
        ours, seconds = timed(partial(linearize.pack, rows, time_limit=args.time_limit))
        theirs = [timed(partial(peer_size, name, rows, args.time_limit)) for name in args.peers]
        cells = [
            f"{size / ours.peak:.4f} ({s:.2f} s)" for size, s in (*theirs, (ours.size, seconds))
        ]
        name = path.stem.removesuffix(f".{CAPACITY}")
        row(name, f"{len(rows):,}", f"{greedy_by_size(rows) / ours.peak:.4f}", *cells)


def networks(args: argparse.Namespace) -> None:
    """`plan_arena` with default options, and greedy-by-size on the given order."""
    paths = [*args.shared.glob("corpus/*"), *args.shared.glob("public/graphs/checkmate_*")]
    header("graph", "greedy-by-size", "arena", "over its peak", "optimal", "s")
    waste, gains, times = [], [], []
    for path in sorted(path for path in paths if not path.name.startswith(("dask_", "shape_"))):
        graph = linearize.load(path)
        given = linearize.plan_arena(graph, list(graph.ops), time_limit=0).buffers
        greedy = greedy_by_size(np.array([(b.start, b.end, b.size) for b in given]))
        plan, seconds = timed(partial(linearize.plan_arena, graph))
        waste.append(plan.size / plan.peak)
        gains.append(plan.size / greedy)
        times.append(seconds)
        figures = f"{greedy:,}", f"{plan.size:,}", f"{waste[-1]:.4f}", plan.optimal
        row(path.name.partition(".")[0], *figures, f"{seconds:.3f}")
    for name, values in (("over peak", waste), ("over greedy", gains), ("seconds", times)):
        mean = statistics.geometric_mean(values)
        print(f"{name}: geometric mean {mean:.4f}, from {min(values):.4f} to {max(values):.4f}")


def scaling(_: argparse.Namespace) -> None:
    """Seconds for the constructive packer, validation included, on random buffers."""
    counts = (1_000, 10_000, 100_000)
    lengths: dict[str, Callable[[Any, int], Rows]] = {
        "up to 60 steps": lambda rng, count: rng.integers(1, 60, count),
        "log-uniform": lambda rng, count: np.exp(rng.uniform(0, math.log(count), count)),
        "up to the whole run": lambda rng, count: rng.integers(1, count, count),
    }
    header("lifetimes", *(f"{count:,}" for count in counts), "growth")
    for name, length in lengths.items():
        times = []
        for count in counts:
            rng = np.random.default_rng(0)
            start, size = rng.integers(count, size=count), rng.integers(1, 100_000, count)
            rows = np.column_stack([start, start + length(rng, count).astype(np.int64), size])
            run = partial(linearize.pack, rows, time_limit=0)
            times.append(statistics.median(timed(run)[1] for _ in range(5)))
        growth = ", ".join(f"{ratio:.1f}" for ratio in np.divide(times[1:], times[:-1]))
        row(name, *(f"{seconds:.4f}" for seconds in times), growth)


def main(argv: Sequence[str] | None = None) -> None:
    parts = {part.__name__: part for part in (fit, sizes, networks, scaling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--shared", type=Path, default=Path("../shared"), help="the data folder")
    parser.add_argument("--files", default="*.csv", help="a pattern of allocation files")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--time-limit", type=float, default=10)
    args = parser.parse_args(argv)
    if args.part != "scaling" and not (args.shared / "public").is_dir():
        parser.error(f"{args.shared} has no folder 'public'; pass --shared")
    omnimalloc.set_max_threads(1)
    parts[args.part](args)


if __name__ == "__main__":
    main()
