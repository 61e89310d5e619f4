"""`linearize report`: one page that shows where the memory goes and what to do next."""

import argparse
import shlex
from pathlib import Path

from linearize._support.files import write_atomically
from linearize.cli import options
from linearize.cli.progress import watch
from linearize.errors import LinearizeError
from linearize.formats.json_graph import is_checkpoint
from linearize.render.findings import verdict
from linearize.render.pictures import PICTURE_SUFFIXES, figure_bytes
from linearize.render.profile import plot_profile
from linearize.render.report import HTML_SUFFIXES
from linearize.render.report.page import build_page
from linearize.search import Search, read_checkpoint


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("graph", metavar="FILE", help="a graph, a model or a search's checkpoint")
    options.add_output(
        parser,
        "the .html page (default: report.html), or the memory plot alone as .svg, .png or .pdf",
    )
    parser.set_defaults(output="report.html")
    options.add_targets(parser)
    options.add_search_flags(parser)
    options.add_reader_flags(parser)


def run(args: argparse.Namespace) -> int:
    options.check_output(args, args.graph)
    suffix = Path(args.output).suffix.lower()
    if suffix not in (known := HTML_SUFFIXES + PICTURE_SUFFIXES):
        raise LinearizeError(f"{args.output}: a report's name ends in one of {', '.join(known)}")
    status = 0
    if is_checkpoint(args.graph):
        if args.target or args.time_limit is not None:
            raise LinearizeError(
                f"{args.graph} is a checkpoint, which is shown as it stands; "
                "'linearize order --checkpoint' searches on"
            )
        options.refuse_reader_flags(args, "a checkpoint holds its graph with all sizes")
        result, history = read_checkpoint(args.graph)
        command = ["order", "--checkpoint", args.graph, "-o", "ordered.json"]
    else:
        search = Search(options.read_graph(args), targets=args.target, seed=args.seed)
        with watch() as stop:
            result = search.run(args.time_limit)
        history, status, command = search.history, stop.status, _applying(args)
    if suffix in PICTURE_SUFFIXES:
        write_atomically(args.output, figure_bytes(plot_profile(result), suffix))
    else:
        # A runtime may follow neither the given order nor a tight arena until it is told to.
        useful = result.peak < result.given_peak or command[0] == "optimize"
        page = build_page(result, history, shlex.join(["linearize", *command]) if useful else "")
        write_atomically(args.output, page)
    print(verdict(result), f"wrote {args.output}", sep="\n")
    return status


def _applying(args: argparse.Namespace) -> list[str]:
    """The arguments of the command that writes this file in the new order."""
    suffix = Path(args.graph).suffix.lower()
    words = [args.graph, *(f"--dim={name}={value}" for name, value in args.dim)]
    words += [f"--target={target}" for target in args.target or ()]
    words += ["--reverse"] * args.reverse
    chosen = {"inputs": args.inputs, "size-attr": args.size_attr}
    chosen |= {"time-limit": args.time_limit, "seed": args.seed}
    words += [f"--{flag}={value}" for flag, value in chosen.items() if value]
    if suffix == ".pb" or (suffix in (".tflite", ".onnx") and not args.target):
        return ["optimize", *words, "-o", f"optimized{suffix}"]
    return ["order", *words, "-o", "ordered.json"]
