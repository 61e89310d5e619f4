"""`linearize convert`: write a graph or a model's graph in another format."""

import argparse

from linearize.cli import options
from linearize.formats import WRITERS, save
from linearize.render.text import counted


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_graph(parser)
    parser.add_argument(
        "output", metavar="OUT", help=f"a name that ends in {', '.join(WRITERS)}; .gz may follow"
    )
    parser.add_argument("--in-place", action="store_true", help="let OUT be the input file")


def run(args: argparse.Namespace) -> int:
    options.check_output(args, args.graph)
    graph = options.read_graph(args)
    save(graph, args.output)
    print(f"wrote {counted(len(graph), 'op')} to {args.output}")
    return 0
