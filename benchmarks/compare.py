"""Compare peak and time with the real peers: python -m benchmarks.compare FOLDER_OR_GRAPH..."""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean
from time import perf_counter
from typing import Any

import linearize
from benchmarks.peers import PEERS
from linearize import Graph, examples

_LARGE = 2000  # ops; on smaller graphs every scheduler is quick enough


def graph_files(paths: list[Path]) -> Iterator[Path]:
    for path in paths:
        yield from sorted(path.glob("*.json*")) if path.is_dir() else [path]


def measure(graph: Graph, peers: list[str], time_limit: float | None) -> dict[str, Any]:
    """Return the bound, and the peak and seconds of each scheduler."""
    runs: dict[str, dict[str, Any]] = {}
    ours: dict[str, dict[str, Any]] = {"waves": {"method": "waves"}, "fast": {"method": "fast"}}
    ours |= {"auto": {}} | ({"timed": {"time_limit": time_limit}} if time_limit else {})
    for name, options in ours.items():
        started = perf_counter()
        result = linearize.schedule(graph, **options)
        seconds = perf_counter() - started
        runs[name] = {"peak": result.peak, "seconds": seconds, "bound": result.lower_bound}
    for name in peers:
        try:
            run = PEERS[name](graph)
            started = perf_counter()
            decode = run()
            seconds = perf_counter() - started
            runs[name] = {"peak": linearize.peak_memory(graph, decode()), "seconds": seconds}
        except Exception as error:  # one peer's failure is a result, not the end of the run
            print(f"{graph.name}: {name} failed: {error!r:.200}", file=sys.stderr)
    runs["given"] = {"peak": linearize.peak_memory(graph), "seconds": 0}
    return {"graph": graph.name, "ops": len(graph), "runs": runs}


def report(rows: list[dict[str, Any]]) -> Iterator[str]:
    """Yield two Markdown tables: by graph, and by scheduler."""
    ours = [name for name in ("fast", "auto", "timed") if name in rows[0]["runs"]]
    yield f"| graph | ops | best peer | its peak | {' | '.join(ours)} | peak / bound |"
    yield "|---|--:|---|--:|" + "--:|" * (len(ours) + 1)
    for row in rows:
        runs = row["runs"]
        peer = min((name for name in runs if name not in ours), key=lambda n: runs[n]["peak"])
        runs["best peer"] = {"peak": runs[peer]["peak"], "seconds": runs[peer]["seconds"]}
        ratios = " | ".join(f"{_ratio(runs[n]['peak'], runs[peer]['peak']):.3f}" for n in ours)
        last = runs[ours[-1]]
        gap = f"{_ratio(last['peak'], last['bound']):.4f}"
        proof = "optimal" if last["peak"] == last["bound"] else gap
        peak = runs[peer]["peak"]
        yield f"| {row['graph']} | {row['ops']:,} | {peer} | {peak:,} | {ratios} | {proof} |"
    yield ""
    yield f"| scheduler | graphs | peak / auto's | wins | losses | proved | s, {_LARGE:,}+ ops |"
    yield "|---|--:|--:|--:|--:|--:|--:|"
    for name in dict.fromkeys(name for row in rows for name in row["runs"]):
        pairs = [(row, row["runs"][name]) for row in rows if name in row["runs"]]
        ratios_ = [_ratio(run["peak"], row["runs"]["auto"]["peak"]) for row, run in pairs]
        wins, losses = sum(r < 1 for r in ratios_), sum(r > 1 for r in ratios_)
        proved = sum(run["peak"] == run.get("bound") for _, run in pairs) if name in ours else ""
        seconds = sum(run["seconds"] for row, run in pairs if row["ops"] >= _LARGE)
        cells = (name, len(pairs), f"{geometric_mean(ratios_):.3f}", wins, losses, proved)
        yield f"| {' | '.join(map(str, cells))} | {seconds:.2f} |"


def _ratio(peak: int, other: int) -> float:
    return max(peak, 1) / max(other, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, metavar="FOLDER_OR_GRAPH")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--time-limit", type=float, help="also run auto for this many seconds")
    parser.add_argument("--log", type=Path, help="keep each graph's figures here, and resume")
    args = parser.parse_args()
    if missing := [path for path in args.paths if not path.exists()]:
        parser.error(f"{missing[0]} does not exist")
    measure(examples.chain(3), args.peers, None)  # keeps imports out of the timings
    logged = args.log.read_text().splitlines() if args.log and args.log.exists() else []
    known = {row["file"]: row for row in map(json.loads, logged)}
    rows = []
    for path in graph_files(args.paths):
        if (row := known.get(path.name)) is None:
            row = measure(linearize.load(path), args.peers, args.time_limit) | {"file": path.name}
            if args.log:
                with args.log.open("a") as log:
                    print(json.dumps(row), file=log)
        rows.append(row)
    if not rows:
        parser.error("no .json or .json.gz graph is there")
    print("\n".join(report(rows)))


if __name__ == "__main__":
    if "PYTHONHASHSEED" not in os.environ:  # dask.order iterates over sets of keys
        os.execve(sys.executable, sys.orig_argv, {**os.environ, "PYTHONHASHSEED": "0"})
    main()
