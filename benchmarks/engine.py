"""What the engine promises: deadlines, scaling, low overhead, a quick stop and no loss.

python -m benchmarks.engine {deadline,threads,overhead,signal,kills} GRAPH_OR_FOLDER...
python -m benchmarks.engine sizes
"""

import argparse
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

import linearize

Graphs = dict[Path, linearize.Graph]

TURNS = 6


def timed(call: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    start = clock()
    call()
    return clock() - start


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


def rate(search: linearize.Search) -> float:
    """The work of all workers in a second."""
    done = sum(search.history.points(worker)[-1].work for worker in range(search.workers))
    return done / search.elapsed


def threads(graphs: Graphs, args: argparse.Namespace) -> None:
    """The rate of two threads over that of one: against the clock, and in lockstep.

    The three searches take short turns, because a shared machine's speed drifts.
    """
    print("| graph | time limit | work budget | cores busy |\n|---|---|---|---|")
    rows = []
    for path, graph in unproved(graphs).items():
        one, free, lockstep = (linearize.Search(graph, workers=count) for count in (1, 2, 2))
        cpu_seconds = 0.0
        for _ in range(TURNS):
            one.run(args.seconds / TURNS)
            cpu_seconds += timed(partial(free.run, args.seconds / TURNS), time.process_time)
            lockstep.run(work=one.work)
        if not any(search.best.optimal for search in (one, free, lockstep)):
            base = rate(one)
            rows.append([rate(free) / base, rate(lockstep) / base, cpu_seconds / free.elapsed])
            print_row(path.name.partition(".")[0], rows[-1])
    print_row("geometric mean", map(statistics.geometric_mean, zip(*rows, strict=True)))


def print_row(name: str, ratios: Iterable[float]) -> None:
    print(f"| {name} |", *(f"{ratio:.2f} |" for ratio in ratios), flush=True)


def split_time(graph: linearize.Graph) -> tuple[float, float]:
    """The seconds of a call of `schedule`, and of one that has no time to search."""
    linearize.peak_memory(graph)  # checks the graph, once for all calls
    whole, fixed = (timed(partial(linearize.schedule, graph, time_limit=t)) for t in (None, 0))
    return whole, fixed


def overhead(graphs: Graphs, args: argparse.Namespace) -> None:
    """What a call costs besides its search: setting up, the last check and the list of names."""
    whole, fixed = zip(*map(split_time, graphs.values()), strict=True)
    print(
        f"{len(graphs)} graphs: {sum(whole):.2f} s, of which {sum(fixed) / sum(whole):.1%} is "
        f"spent without a search; {statistics.median(fixed) * 1000:.2f} ms a call in the median"
    )


def sizes(_: Graphs, args: argparse.Namespace) -> None:
    """The same split on random graphs, in which each op reads two of the 50 before it."""
    print("| ops | a call | without a search |\n|---|---|---|")
    for count, repeats in ((5, 100), (10, 100), (1_000_000, 1)):
        rng = np.random.default_rng(0)
        inputs = np.maximum(0, np.arange(1, count)[:, None] - rng.integers(1, 51, (count - 1, 2)))
        starts = np.r_[0, 2 * np.arange(count)]
        graph = linearize.Graph.from_arrays(rng.integers(1, 1000, count), (starts, inputs.ravel()))
        columns = zip(*(split_time(graph) for _ in range(repeats)), strict=True)
        print(f"| {count:,} |", *(f"{statistics.median(c) * 1000:,.2f} ms |" for c in columns))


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
    "sizes": sizes,
    "signal": stop,
    "kills": kills,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("--seconds", type=float, default=1.0, help="the length of each search")
    parser.add_argument("--workers", type=int, default=1, help="for deadline and signal")
    parser.add_argument("--checkpoint", action="store_true", help="for deadline")
    parser.add_argument("--local", action="store_true", help="for signal: on a local cluster")
    args = parser.parse_args()
    if not args.paths and args.benchmark != "sizes":
        parser.error("name graph files, or folders of them")
    files = [f for p in args.paths for f in (sorted(p.glob("*.json*")) if p.is_dir() else [p])]
    BENCHMARKS[args.benchmark]({file: linearize.load(file) for file in files}, args)


if __name__ == "__main__":
    main()
