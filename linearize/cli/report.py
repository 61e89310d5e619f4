"""`linearize report`: one page that shows where the memory goes and what to do next."""

import argparse
from functools import partial
from pathlib import Path

from linearize._support.files import write_atomically
from linearize.cli import options
from linearize.cli.progress import watch
from linearize.engine.deadline import Deadline
from linearize.errors import LinearizeError
from linearize.formats.json_graph import is_checkpoint
from linearize.render.findings import verdict
from linearize.render.pictures import PICTURE_SUFFIXES, figure_bytes
from linearize.render.profile import plot_profile
from linearize.render.report import HTML_SUFFIXES
from linearize.render.report.commands import GraphFile
from linearize.render.report.offers import Offers, find_model_offers, find_offers
from linearize.render.report.page import build_page
from linearize.render.report.summary import answer
from linearize.search import Schedule, Search, read_checkpoint

_SHARE_TO_ORDER = 0.5  # of the time limit; the rest goes to lower budgets


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("graph", metavar="FILE", help="a graph, a model or a search's checkpoint")
    options.add_output(
        parser,
        "the .html page (default: report.html), or the memory plot alone as .svg, .png or .pdf",
    )
    parser.set_defaults(output="report.html")
    parser.add_argument(
        "--capacity",
        type=options.size,
        metavar="SIZE",
        help="the device's memory, such as 80GB or 256KiB: say whether the job fits, and how",
    )
    options.add_targets(parser)
    options.add_search_flags(parser)
    options.add_reader_flags(parser)


def run(args: argparse.Namespace) -> int:
    options.check_output(args, args.graph)
    suffix = Path(args.output).suffix.lower()
    if suffix not in (known := HTML_SUFFIXES + PICTURE_SUFFIXES):
        raise LinearizeError(f"{args.output}: a report's name ends in one of {', '.join(known)}")
    if args.capacity is not None and suffix not in HTML_SUFFIXES:
        raise LinearizeError(f"--capacity applies to a page, and {args.output} is the plot alone")
    file = _graph_file(args)
    if file.is_checkpoint:
        if args.target or args.time_limit is not None:
            raise LinearizeError(
                f"{args.graph} is a checkpoint, which is shown as it stands; "
                "'linearize order --checkpoint' searches on"
            )
        options.refuse_reader_flags(args, "a checkpoint holds its graph with all sizes")
    else:
        search = Search(options.read_graph(args), targets=args.target, seed=args.seed)
    deadline, is_page = Deadline(args.time_limit), suffix in HTML_SUFFIXES
    with watch() as stop:
        if file.is_checkpoint:
            result, history = read_checkpoint(args.graph)
        else:
            result = search.run(deadline.share(_SHARE_TO_ORDER if is_page else 1).left)
            history = search.history
        if is_page:
            seconds = 0 if stop.status else deadline.left
            offers = _offers(result, file, args, seconds)
            write_atomically(args.output, build_page(result, offers, history, file))
        else:
            write_atomically(args.output, figure_bytes(plot_profile(result), suffix))
    print(*answer(result, offers) if is_page else [verdict(result)], sep="\n")
    print(f"wrote {args.output}")
    return stop.status


def _offers(
    result: Schedule, file: GraphFile, args: argparse.Namespace, seconds: float | None
) -> Offers:
    if not file.is_model or result.graph.arenas:
        return find_offers(result, args.capacity, seconds, args.seed)
    if file.suffix != ".onnx":
        return find_model_offers(result, None, args.capacity)
    from linearize.adapters import onnx

    optimize = partial(onnx.optimize, file.path, seed=args.seed, **options.model_options(args))
    return find_model_offers(result, optimize, args.capacity, seconds)


def _graph_file(args: argparse.Namespace) -> GraphFile:
    reading = [f"--dim={name}={value}" for name, value in args.dim] + ["--reverse"] * args.reverse
    chosen = {"inputs": args.inputs, "size-attr": args.size_attr}
    reading += [f"--{flag}={value}" for flag, value in chosen.items() if value]
    targets, checkpoint = tuple(args.target or ()), is_checkpoint(args.graph)
    return GraphFile(args.graph, tuple(reading), targets, args.seed, args.time_limit, checkpoint)
