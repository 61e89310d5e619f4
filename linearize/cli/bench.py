"""`linearize bench`: compare the methods, and other people's schedulers, on some graphs."""

import argparse
import csv
import json
import math
import statistics
import sys
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from linearize import examples
from linearize._support.files import write_atomically
from linearize._support.units import format_size
from linearize.cli import options
from linearize.cli.progress import watch
from linearize.errors import LinearizeError, OrderError, require, suggest
from linearize.graph import Graph
from linearize.graph.memory import peak_memory
from linearize.graph.records import texts_of
from linearize.peers import PEERS
from linearize.peers.runner import PeerError, PeerRunner
from linearize.render.comparison import plot_comparison
from linearize.render.pictures import figure_bytes
from linearize.render.text import shown
from linearize.search import schedule
from linearize.search.methods import METHODS

_DEFAULT_METHODS = ("given", "waves", "levels", "dfs", "greedy", "fast", "auto")
_PEER_SECONDS = 60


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
        type=partial(_names, METHODS, "method"),
        action="extend",
        metavar="M",
        help=f"some of {', '.join(METHODS)} (default: all but exact)",
    )
    parser.add_argument(
        "--peers",
        nargs="*",
        type=partial(_names, PEERS, "peer"),
        action="extend",
        metavar="P",
        help=f"some of {', '.join(PEERS)} (default: those installed, unless --methods is given)",
    )
    parser.add_argument(
        "--peer-limit",
        type=options.seconds,
        default=_PEER_SECONDS,
        metavar="S",
        help=f"give up on a peer after this many seconds on one graph (default: {_PEER_SECONDS})",
    )
    parser.add_argument(
        "--plot", metavar="FILE", help="also draw the result, as .png, .svg or .pdf"
    )
    options.add_search_flags(parser)
    form = parser.add_mutually_exclusive_group()
    options.add_json(form)
    form.add_argument("--csv", action="store_true", help="print the result as CSV")
    options.add_reader_flags(parser)


def run(args: argparse.Namespace) -> int:
    methods, peers = _chosen(args.methods or [_DEFAULT_METHODS]), _peers(args)
    _check_plot(args)
    tables = []
    with watch() as stop, PeerRunner(args.peer_limit, lambda: stop.status) as runner:
        for name, graph in _graphs(args):
            table = _measure(name, graph, methods, args)
            for peer in peers:
                try:
                    table += [] if stop.status else [_measure_peer(runner, peer, graph, table[0])]
                except PeerError as error:
                    options.note(f"{shown(name)}: {peer} {'was stopped' if stop.status else error}")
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
    if args.plot and tables:
        write_atomically(args.plot, figure_bytes(plot_comparison(tables), _suffix(args.plot)))
    return stop.status


def _chosen(groups: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for group in groups for name in group))


def _peers(args: argparse.Namespace) -> list[str]:
    if args.peers is None and args.methods:
        return []
    named = _chosen(args.peers or [PEERS])
    missing = [name for name in named if not PEERS[name].installed]
    if missing:
        packages = " ".join(dict.fromkeys(PEERS[name].package for name in missing))
        advice = f"to compare with {', '.join(missing)}, run: pip install {packages}"
        if args.peers:
            raise LinearizeError(advice)
        options.note(advice)
    return [name for name in named if name not in missing]


def _check_plot(args: argparse.Namespace) -> None:
    """Refuse a plot that cannot be made, before any long work."""
    if args.plot is None:
        return
    if _suffix(args.plot) not in (".png", ".svg", ".pdf"):
        raise LinearizeError(f"{args.plot}: a plot is a .png, .svg or .pdf file")
    options.check_output(argparse.Namespace(output=args.plot), "")
    require("matplotlib", "plot")


def _suffix(path: str) -> str:
    return Path(path).suffix.lower()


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


def _measure_peer(runner: PeerRunner, peer: str, graph: Graph, ours: Trial) -> Trial:
    texts, seconds = runner.run(peer, graph)
    names = graph.frozen().columns.op_names
    try:
        peak = peak_memory(graph, map(dict(zip(texts_of(names), names, strict=True)).get, texts))
    except OrderError as error:
        raise PeerError(f"gave no valid order: {error}") from None
    ratio = _ratio(peak, ours.lower_bound)
    return ours._replace(method=peer, peak=peak, ratio=ratio, seconds=round(seconds, 4))


def _ratio(peak: int, bound: int) -> float | None:
    return peak / bound if bound else None if peak else 1.0


def _lines(tables: list[list[Trial]]) -> Iterator[str]:
    yield f"{'':12}{'peak':>14}{'/ bound':>10}{'seconds':>10}"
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
        trials = [row for table in tables for row in table]
        for method in dict.fromkeys(row.method for row in trials):
            rows = [row for row in trials if row.method == method]
            mean = statistics.geometric_mean(row.ratio or math.inf for row in rows)
            partly = f"  on {len(rows)} of them" if len(rows) < len(tables) else ""
            yield _line(method, "", mean, sum(row.seconds for row in rows)) + partly


def _line(method: str, peak: str, ratio: float, seconds: float) -> str:
    return f"  {method:<10}{peak:>14}{ratio:>10.3f}{seconds:>10.3f}"


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from running a graph's name as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def _names(known: Collection[str], kind: str, text: str) -> list[str]:
    names = text.lower().replace(",", " ").split() or [text]
    for name in names:
        if name not in known:
            hint = suggest(name, known) or f"; use {', '.join(known)}, after the graphs"
            raise argparse.ArgumentTypeError(f"unknown {kind} {name!r}{hint}")
    return names
