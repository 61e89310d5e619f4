"""`linearize order`: find the order with the lowest peak, and say how good it is."""

import argparse
import json
import os
import sys
from contextlib import ExitStack
from typing import Any

from linearize._support.units import format_size
from linearize.cli import options
from linearize.cli.progress import watch
from linearize.cli.summary import summarize
from linearize.errors import LinearizeError
from linearize.fitting.control import control_edges
from linearize.fitting.control.editing import Edges, add_control_edges
from linearize.formats import check_writable, save
from linearize.graph import Graph
from linearize.graph.csr import Ints
from linearize.graph.memory import persistent_memory
from linearize.graph.records import texts_of
from linearize.search import Schedule, Search, attach_logger
from linearize.search.parallel import MAX_WORKERS


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "graph",
        metavar="GRAPH",
        nargs="?",
        help="a graph or model file; leave it out to resume --checkpoint alone",
    )
    options.add_method(parser)
    options.add_targets(parser)
    options.add_search_flags(parser)
    parser.set_defaults(method=None, seed=None)  # a checkpoint that is resumed alone has its own
    options.add_json(parser)
    options.add_output(parser, "write the graph with its ops in the new order")
    parser.add_argument(
        "--control-edges",
        action="store_true",
        help="add the fewest control edges that force the order, to OUT and to the JSON",
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="log each gain on stderr")

    add = parser.add_argument_group("stopping early").add_argument
    add("--target-peak", type=options.size, metavar="SIZE", help="at this peak, such as 12GB")
    add("--gap", type=_fraction, metavar="G", help="this near the bound, such as 0.02 or 2%%")
    add("--patience", type=options.seconds, metavar="S", help="after S seconds without gain")
    add("--work", type=_work, metavar="N", help="at this much work a worker, such as 5e9")

    add = parser.add_argument_group("long searches").add_argument
    add("--checkpoint", metavar="FILE", help="keep the best order there, and resume from it")
    add(
        "--min-delta",
        type=options.size,
        default=0,
        metavar="SIZE",
        help="replace the stored order only with one that is this much better",
    )
    add("--read-only", action="store_true", help="follow the checkpoint, and never write it")
    add("--workers", type=_workers, metavar="N", help="default: 1, or one a thread of the cluster")
    add("--scheduler", metavar="ADDRESS", help="search on this Dask cluster; 'local' starts one")
    options.add_reader_flags(parser)


def run(args: argparse.Namespace) -> int:
    _check(args)
    graph = _read(args)
    with ExitStack() as stack:
        client = None
        if args.scheduler is not None:
            from linearize.cli.scheduler import connect

            client = stack.enter_context(connect(args.scheduler, args.workers))
        stop = stack.enter_context(watch(bar=not args.verbose))
        search = _search(args, graph, client)
        if args.verbose:
            _log_to_stderr(search)
        try:
            search.run(args.time_limit, work=args.work)
        except LinearizeError:  # a full disk or a lost cluster must not cost the order as well
            if search.round:
                _deliver(args, search)
            raise
        result = _deliver(args, search)
    if stop.status:
        return stop.status
    if args.target_peak is not None and result.peak > args.target_peak:
        goal = format_size(args.target_peak, result.graph.unit)
        verdict = "no order has" if result.lower_bound > args.target_peak else "found no order with"
        print(f"linearize: {verdict} a peak of {goal} or less", file=sys.stderr)
        return 1
    return 0


def _check(args: argparse.Namespace) -> None:
    """Refuse what cannot work before any long search."""
    if args.checkpoint is None:
        if args.graph is None:
            raise LinearizeError("name a GRAPH, or a --checkpoint to resume")
        if args.min_delta or args.read_only:
            raise LinearizeError("--min-delta and --read-only need --checkpoint FILE")
    if args.control_edges and args.output is None and not args.json:
        raise LinearizeError("--control-edges needs -o OUT or --json, to put them in")
    if args.output is None:
        return
    options.check_output(args, args.graph or args.checkpoint)
    if _same_file(args.output, args.checkpoint):
        raise LinearizeError(f"{args.output} is the checkpoint; choose another name for OUT")
    check_writable(args.output)


def _read(args: argparse.Namespace) -> Graph | None:
    """Return the graph, or None if the checkpoint is to supply it."""
    if args.graph is None or _same_file(args.graph, args.checkpoint):
        options.refuse_reader_flags(args, "a checkpoint holds its graph with all sizes")
        return None
    return options.read_graph(args)


def _search(args: argparse.Namespace, graph: Graph | None, client: Any) -> Search:
    same = "method", "seed", "workers", "gap", "patience", "min_delta", "read_only"
    given = {name: getattr(args, name) for name in same}
    given |= {"client": client, "target": args.target_peak}
    chosen = {name: value for name, value in given.items() if value is not None}
    if graph is None:
        if args.target:
            raise LinearizeError("--target needs a GRAPH; a checkpoint's graph is already pruned")
        return Search.from_checkpoint(args.checkpoint, **chosen)
    return Search(graph, targets=args.target, checkpoint=args.checkpoint, **chosen)


def _deliver(args: argparse.Namespace, search: Search) -> Schedule:
    """Save the best order and print it. Neither is skipped because the other fails."""
    result = search.best
    edges = control_edges(result.graph, result.order) if args.control_edges else None
    notes = []
    try:
        if args.output is not None:
            add_control_edges(graph := result.graph.listed(search.steps), edges or [])
            save(graph, args.output)
            added = "" if edges is None else f", with {len(edges):,} control edges added"
            notes.append(f"wrote {args.output}{added}")
    finally:
        if args.json:
            print(json.dumps(_as_json(result, search.steps, edges)))
        else:
            saved = args.checkpoint is not None and not args.read_only and not search.exception
            kept, meant = saved or bool(notes), args.output is not None
            print(summarize(search, result, kept=kept, meant_to_keep=meant), *notes, sep="\n")
        sys.stdout.flush()
    return result


def _as_json(result: Schedule, steps: Ints, edges: Edges | None) -> dict[str, Any]:
    texts = texts_of(names := result.graph.frozen().columns.op_names)
    document = {
        **options.arenas_json(result.graph),
        **{key: getattr(result, key) for key in ("peak", "given_peak", "lower_bound", "optimal")},
        "persistent": persistent_memory(result.graph),
        "unit": result.graph.unit,
        "order": list(map(texts.__getitem__, steps.tolist())),
    }
    if edges is not None:
        label = dict(zip(names, texts, strict=True))
        document["control_edges"] = [[label[before], label[after]] for before, after in edges]
    return document


def _log_to_stderr(search: Search) -> None:
    import logging

    logger = logging.Logger("linearize")  # apart from the process's own loggers
    logger.addHandler(logging.StreamHandler(sys.stderr))
    attach_logger(search, logger)


def _same_file(first: str, second: str | None) -> bool:
    return second is not None and os.path.realpath(first) == os.path.realpath(second)


def _fraction(text: str) -> float:
    digits, scale = text.strip().removesuffix("%"), 100 if text.strip().endswith("%") else 1
    return options.number(digits, "expected a fraction, such as 0.02 or 2%") / scale


def _work(text: str) -> float:
    return options.number(text, "expected an amount of work, such as 5e9")


def _workers(text: str) -> int:
    if not text.strip().isdecimal() or not 1 <= int(text) <= MAX_WORKERS:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 to {MAX_WORKERS}")
    return int(text)
