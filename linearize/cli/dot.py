"""`linearize dot`: draw a graph with its steps and memory."""

import argparse
import sys
from pathlib import Path

from linearize._support.files import write_atomically
from linearize.cli import options
from linearize.cli.progress import watch
from linearize.errors import LinearizeError
from linearize.graph.structure import prune
from linearize.render.dot import extent_of, to_dot
from linearize.render.pictures import PICTURE_SUFFIXES, run_dot
from linearize.search import schedule

_TEXT_SUFFIXES = (".dot", ".gv")
_MOST_OPS_WHOLE = 150  # past this, a picture is slow to lay out and too large to read
_OPS_AROUND_PEAK = 30


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_graph(parser)
    options.add_output(parser, "a .dot, .gv, .svg, .png or .pdf file (default: print DOT text)")
    options.add_method(parser)
    options.add_targets(parser)
    options.add_search_flags(parser)
    extent = parser.add_mutually_exclusive_group()
    extent.add_argument(
        "--max-ops",
        type=int,
        metavar="N",
        help=f"draw N steps around the peak (default: {_OPS_AROUND_PEAK} in a picture of more "
        f"than {_MOST_OPS_WHOLE} ops)",
    )
    extent.add_argument("--all", action="store_true", help="draw every op, however many")


def run(args: argparse.Namespace) -> int:
    options.check_output(args, args.graph)
    suffix = Path(args.output).suffix.lower() if args.output else ".dot"
    if suffix not in (known := _TEXT_SUFFIXES + PICTURE_SUFFIXES):
        raise LinearizeError(f"{args.output}: cannot draw into it; use one of {', '.join(known)}")
    graph = prune(options.read_graph(args), args.target)
    max_ops, picture = args.max_ops, suffix in PICTURE_SUFFIXES
    if picture and max_ops is None and not args.all and extent_of(graph) > _MOST_OPS_WHOLE:
        max_ops = _OPS_AROUND_PEAK
        options.note(
            f"drawing up to {max_ops} steps around the peak, of {len(graph):,}; "
            "pass --max-ops N or --all for more"
        )
    with watch() as stop:
        result = schedule(graph, method=args.method, time_limit=args.time_limit, seed=args.seed)
    drawing = to_dot(graph, result.order, max_ops=max_ops)
    if args.output is None:
        sys.stdout.buffer.write(drawing.source.encode())  # DOT is UTF-8 in any locale
    else:
        write_atomically(args.output, run_dot(drawing, suffix) if picture else drawing.source)
    return stop.status
