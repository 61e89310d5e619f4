"""`linearize bench`: compare the methods on some graphs."""

import argparse
import csv
import json
import math
import statistics
import sys
from collections.abc import Iterator
from time import perf_counter
from typing import NamedTuple

from linearize import examples
from linearize._support.units import format_size
from linearize.cli import options
from linearize.cli.progress import watch
from linearize.errors import suggest
from linearize.graph import Graph
from linearize.render.text import shown
from linearize.search import schedule
from linearize.search.methods import METHODS

_DEFAULT_METHODS = ("given", "waves", "levels", "dfs", "greedy", "fast", "auto")


class Trial(NamedTuple):
    graph: str
    ops: int
    method: str
    peak: int
    lower_bound: int  # the highest that any method proved for the graph
    ratio: float | None  # of the peak to that bound; None where only the bound is 0
    seconds: float
    unit: str


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "graphs", nargs="*", metavar="GRAPH", help="graph or model files (default: the examples)"
    )
    parser.add_argument(
        "--methods",
        nargs="+",
        type=_methods,
        action="extend",
        metavar="M",
        help=f"some of {', '.join(METHODS)} (default: all but exact)",
    )
    options.add_search_flags(parser)
    form = parser.add_mutually_exclusive_group()
    options.add_json(form)
    form.add_argument("--csv", action="store_true", help="print the result as CSV")
    options.add_reader_flags(parser)


def run(args: argparse.Namespace) -> int:
    named = (method for group in args.methods or [_DEFAULT_METHODS] for method in group)
    methods = list(dict.fromkeys(named))
    tables = []
    with watch() as stop:
        for name, graph in _graphs(args):
            table = _measure(name, graph, methods, args)
            if stop.status:  # a search that was cut short would make a method look bad
                break
            tables.append(table)
    rows = [row for table in tables for row in table]
    if args.json:
        print(json.dumps([row._asdict() for row in rows], indent=1))
    elif args.csv:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerows(
            [Trial._fields, *(row._replace(graph=_as_text(row.graph)) for row in rows)]
        )
    else:
        print("\n".join(_lines(tables)))
    return stop.status


def _graphs(args: argparse.Namespace) -> Iterator[tuple[str, Graph]]:
    for path in args.graphs:
        graph = options.read_graph(args, path)
        if graph.arenas:
            options.note(f"{path}: {graph.arenas.sentence()}")
        yield graph.name or path, graph
    if not args.graphs:
        yield from ((name, examples.load(name)) for name in examples.NAMES)


def _measure(name: str, graph: Graph, methods: list[str], args: argparse.Namespace) -> list[Trial]:
    graph.validate()
    runs = {}
    for method in methods:
        started = perf_counter()
        result = schedule(graph, method=method, time_limit=args.time_limit, seed=args.seed)
        runs[method] = (result, round(perf_counter() - started, 4))
    results = [result for result, _ in runs.values()]
    if not {"auto", "exact"} & set(methods):  # the other methods prove little
        results.append(schedule(graph, seed=args.seed))
    bound = max(result.lower_bound for result in results)
    return [
        Trial(name, len(graph), method, r.peak, bound, _ratio(r.peak, bound), seconds, graph.unit)
        for method, (r, seconds) in runs.items()
    ]


def _ratio(peak: int, bound: int) -> float | None:
    return peak / bound if bound else None if peak else 1.0


def _lines(tables: list[list[Trial]]) -> Iterator[str]:
    yield f"{'':10}{'peak':>14}{'/ bound':>10}{'seconds':>10}"
    for table in tables:
        first = table[0]
        bound = format_size(first.lower_bound, first.unit)
        yield f"{shown(first.graph)}: {first.ops:,} ops, bound {bound}"
        for row in table:
            proof = "  optimal" if row.peak == row.lower_bound else ""
            peak = format_size(row.peak, row.unit)
            yield _line(row.method, peak, row.ratio or math.inf, row.seconds) + proof
    if len(tables) > 1:
        yield f"all {len(tables)} graphs: geometric mean, and total time"
        for rows in zip(*tables, strict=True):
            mean = statistics.geometric_mean(row.ratio or math.inf for row in rows)
            yield _line(rows[0].method, "", mean, sum(row.seconds for row in rows))


def _line(method: str, peak: str, ratio: float, seconds: float) -> str:
    return f"  {method:<8}{peak:>14}{ratio:>10.3f}{seconds:>10.3f}"


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from running a graph's name as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def _methods(text: str) -> list[str]:
    methods = text.lower().replace(",", " ").split() or [text]
    for method in methods:
        if method not in METHODS:
            hint = suggest(method, METHODS) or f"; use {', '.join(METHODS)}, after the graphs"
            raise argparse.ArgumentTypeError(f"unknown method {method!r}{hint}")
    return methods
