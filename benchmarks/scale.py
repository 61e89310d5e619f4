"""Time and memory on large generated graphs, beside dask.order: python -m benchmarks.scale

Each run has a process of its own, with a cap on its time and memory.
"""

import argparse
import json
import resource
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from timeit import repeat
from typing import Any

import linearize
from linearize import examples
from linearize.peers import PEERS

_KINDS = ("training_step", "tree", "stencil", "layered")
_MEMORY_CAP = 8 << 30


def _ours(kind: str, ops: int, repeats: int) -> dict[str, Any]:
    graph, row = getattr(examples, kind)(ops), dict[str, Any]()
    graph.validate()
    for method in ("fast", "auto") * repeats:
        started = perf_counter()
        result = linearize.schedule(graph, method=method)
        row[method] = min(perf_counter() - started, row.get(method, 1e9))
    row |= {"peak": result.peak, "bound": result.lower_bound}
    row["memory"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    started = perf_counter()
    linearize.control_edges(graph, result.order)
    row["edges"] = perf_counter() - started
    with TemporaryDirectory() as folder:
        linearize.save(graph, path := Path(folder, "graph.json"))
        row["command"] = _seconds("-m", "linearize", "order", path)
        row["json"] = _seconds("-c", "import json, sys; json.load(open(sys.argv[1]))", path)
    return row


def _seconds(*arguments: Any) -> float:
    """Time a new Python process: the better of two runs."""
    run = partial(subprocess.run, [sys.executable, *arguments], capture_output=True, check=True)
    return min(repeat(run, number=1, repeat=2))


def _dask(kind: str, ops: int, cap: int) -> dict[str, Any]:
    graph = getattr(examples, kind)(ops)
    run = PEERS["dask_order"].prepare(graph)
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_CAP, _MEMORY_CAP))
    signal.alarm(cap)
    started = perf_counter()
    decode = run()
    seconds = perf_counter() - started
    signal.alarm(0)
    return {"seconds": seconds, "peak": linearize.peak_memory(graph, decode())}


def _in_child(*arguments: Any) -> dict[str, Any] | str:
    command = [sys.executable, "-m", "benchmarks.scale", "--child", json.dumps(arguments)]
    child = subprocess.run(command, capture_output=True, text=True, check=False)
    if child.returncode == 0:
        return json.loads(child.stdout)
    if child.returncode > 0 and "MemoryError" not in child.stderr:
        raise SystemExit(child.stderr)
    return f"over {_MEMORY_CAP >> 30} GiB" if child.returncode > 0 else "over the time cap"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=_KINDS, default=_KINDS)
    parser.add_argument("--ops", nargs="+", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--cap", type=int, default=20, help="seconds for dask.order, at most")
    parser.add_argument("--child", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        print(json.dumps({"ours": _ours, "dask": _dask}[args.child[0]](*args.child[1:])))
        return
    print(
        "| graph | ops | fast | auto | control edges | `linearize order` | `json.load` | memory "
        f"| peak / bound | dask.order | its peak / ours |\n|---|{'--:|' * 10}"
    )
    for kind in args.kinds:
        for ops in args.ops:
            row = _in_child("ours", kind, ops, 2)
            assert not isinstance(row, str), row
            peer = _in_child("dask", kind, ops, args.cap) if ops == min(args.ops) else ""
            if isinstance(peer, str):
                theirs = f"{peer} | "
            else:
                theirs = f"{peer['seconds']:.2f} s | {peer['peak'] / row['peak']:.2f}"
            steps = "fast", "auto", "edges", "command", "json"
            times = " | ".join(f"{row[step]:.2f} s" for step in steps)
            print(
                f"| {kind} | {ops:,} | {times} | {row['memory'] / 1e9:.2f} GB "
                f"| {row['peak'] / row['bound']:.2f} | {theirs} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
