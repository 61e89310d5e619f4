"""What the engine promises: deadlines, scaling, low overhead, a quick stop and no loss.

    python -m benchmarks.engine {deadline,threads,overhead,signal,kills} GRAPH_OR_FOLDER...

`overhead` alone reaches below the public interface, for the bare solver that it compares with.
"""

import argparse
import math
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path

import linearize
from linearize.search.solver import Solver

Graphs = dict[Path, linearize.Graph]


def timed(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def unproved(graphs: Graphs) -> Graphs:
    """The graphs that keep a search busy."""
    return {path: graph for path, graph in graphs.items() if not linearize.schedule(graph).optimal}


def deadline(graphs: Graphs, args: argparse.Namespace) -> None:
    """Time the whole call of `schedule`, reading the file included."""
    late = {}
    with tempfile.TemporaryDirectory() as folder:
        for path in graphs:
            checkpoint = Path(folder, path.stem) if args.checkpoint else None
            options = {
                "time_limit": args.seconds,
                "workers": args.workers,
                "checkpoint": checkpoint,
            }
            late[path.name] = timed(partial(linearize.schedule, path, **options)) - args.seconds
    overruns = [seconds for seconds in late.values() if seconds >= 0] or [0]
    allowed = max(0.2, args.seconds / 10)
    print(
        f"{len(late)} graphs, {len(overruns)} ran to the limit of {args.seconds} s; late by "
        f"{statistics.median(overruns) * 1000:.0f} ms in the median and "
        f"{max(overruns) * 1000:.0f} ms at most ({max(late, key=late.__getitem__)}); "
        f"{sum(seconds > allowed for seconds in overruns)} later than {allowed} s"
    )


def rate(path: Path, workers: int, seconds: float | None, work: float | None = None) -> float:
    """The work of all workers in a second; NaN if a proof ends the search."""
    search = linearize.Search(path, workers=workers)
    if search.run(seconds, work=work).optimal:
        return math.nan
    done = sum(search.history.points(worker)[-1].work for worker in range(workers))
    return done / search.elapsed


def threads(graphs: Graphs, args: argparse.Namespace) -> None:
    """The rate of two threads over that of one, each the best of three turns.

    Two processes that share nothing show what the machine allows.
    """
    print("| graph | time limit | work budget | two processes |\n|---|---|---|---|")
    rows = []
    with ProcessPoolExecutor(2) as pool:
        for path in unproved(graphs):
            turns = []
            for _ in range(3):
                one = rate(path, 1, args.seconds)
                free = rate(path, 2, args.seconds)
                if math.isnan(one + free):
                    break
                lockstep = rate(path, 2, None, one * args.seconds)
                apart = sum(pool.map(rate, [path] * 2, [1] * 2, [args.seconds] * 2))
                turns.append((one, free, lockstep, apart))
            if len(turns) == 3 and not math.isnan(sum(map(sum, turns))):
                base, *rates = map(max, zip(*turns, strict=True))
                rows.append([best / base for best in rates])
                print_row(path.name.partition(".")[0], rows[-1])
    print_row("geometric mean", map(statistics.geometric_mean, zip(*rows, strict=True)))


def print_row(name: str, ratios: Iterable[float]) -> None:
    print(f"| {name} |", *(f"{ratio:.2f} |" for ratio in ratios), flush=True)


def overhead(graphs: Graphs, args: argparse.Namespace) -> None:
    """The time of `schedule` over that of a bare loop of the same solver steps; best of three."""

    def bare(graph: linearize.Graph) -> None:
        solver = Solver(graph._arrays())
        while not solver.finished and solver.work < solver.default_work:
            solver.step()

    times = {}
    for path, graph in graphs.items():
        calls = partial(bare, graph), partial(linearize.schedule, graph)
        runs = [[timed(call) for call in calls] for _ in range(3)]
        times[path.name] = [min(column) for column in zip(*runs, strict=True)]
    without, with_engine = map(sum, zip(*times.values(), strict=True))
    extra = statistics.median(full - base for base, full in times.values())
    print(
        f"{len(times)} graphs: {without:.3f} s bare, {with_engine:.3f} s through schedule(), "
        f"{with_engine / without - 1:+.1%}; {extra * 1000:.2f} ms a call in the median"
    )


@contextmanager
def command(*argv: str | Path) -> Iterator[subprocess.Popen[bytes]]:
    """Run `linearize order` in a process group of its own, and yield once its search is on."""
    with subprocess.Popen(
        [sys.executable, "-m", "linearize", "order", "--time-limit=60", "-v", *argv],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        assert process.stderr is not None
        process.stderr.readline()
        try:
            yield process
        finally:
            process.kill()


def stop(graphs: Graphs, args: argparse.Namespace) -> None:
    """The time from Ctrl-C or SIGTERM to the exit of `linearize order`, files written."""
    flags = ["--workers", str(args.workers), *(["--scheduler", "local"] if args.local else [])]
    waits = []
    for at, path in enumerate(unproved(graphs)):
        with tempfile.TemporaryDirectory() as folder:
            saved, out = Path(folder, "best.json"), Path(folder, "out.json")
            with command(path, "--checkpoint", saved, "-o", out, *flags) as process:
                time.sleep(args.seconds)
                if process.poll() is None:
                    os.killpg(process.pid, (signal.SIGINT, signal.SIGTERM)[at % 2])
                    waits.append(timed(process.communicate))
            assert linearize.peak_memory(out) == linearize.read_checkpoint(saved).schedule.peak
    median = statistics.median(waits)
    print(f"{len(waits)} runs: {median:.2f} s in the median, {max(waits):.2f} s at most")


def kills(graphs: Graphs, args: argparse.Namespace) -> None:
    """Kill the command 50 times on each graph, within `--seconds` of the start of its search."""
    rng = random.Random(0)
    for path, graph in graphs.items():
        peaks, killed = [linearize.peak_memory(graph)], 0
        with tempfile.TemporaryDirectory() as folder:
            saved = Path(folder, "best.json")
            for seed in range(50):
                with command(path, "--checkpoint", saved, f"--seed={seed}") as process:
                    time.sleep(rng.uniform(0, args.seconds))
                killed += process.returncode == -signal.SIGKILL
                order = linearize.read_checkpoint(saved).schedule.order
                peaks.append(linearize.peak_memory(graph, order))
        changes = [after - before for before, after in pairwise(peaks)]
        print(
            f"{path.name}: {killed} kills, and the checkpoint opened after each; its peak fell "
            f"{sum(c < 0 for c in changes)} times and rose {sum(c > 0 for c in changes)} times"
        )


BENCHMARKS = {
    "deadline": deadline,
    "threads": threads,
    "overhead": overhead,
    "signal": stop,
    "kills": kills,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--seconds", type=float, default=1.0, help="the length of each search")
    parser.add_argument("--workers", type=int, default=1, help="for deadline and signal")
    parser.add_argument("--checkpoint", action="store_true", help="for deadline")
    parser.add_argument("--local", action="store_true", help="for signal: on a local cluster")
    args = parser.parse_args()
    files = [f for p in args.paths for f in (sorted(p.glob("*.json*")) if p.is_dir() else [p])]
    BENCHMARKS[args.benchmark]({file: linearize.load(file) for file in files}, args)


if __name__ == "__main__":
    main()
