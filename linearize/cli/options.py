"""The flags that commands share, so that one thing has one spelling."""

import argparse
import contextlib
import math
import os
import sys
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from linearize._support.units import parse_size
from linearize.errors import LinearizeError
from linearize.formats import FLAGS, load
from linearize.graph import Graph
from linearize.search.methods import METHODS


def add_model_flags(parser: argparse._ActionsContainer) -> None:
    """Add the flags that settle the sizes that a model leaves open."""
    parser.add_argument(
        "--inputs",
        metavar="FILE.npz",
        help="a model's sample inputs by name, as numpy.savez writes them",
    )
    parser.add_argument(
        "--dim",
        action="append",
        type=_dimension,
        default=[],
        metavar="NAME=N",
        help="the value of a model's symbolic dimension; may be repeated",
    )


def add_reader_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `read_graph` passes to a file's reader."""
    group = parser.add_argument_group("reading the file")
    add_model_flags(group)
    group.add_argument(
        "--size-attr", metavar="NAME", help="the attribute or column that holds the bytes"
    )
    group.add_argument(
        "--reverse", action="store_true", help="the edges point from consumer to producer"
    )


def add_graph(parser: argparse.ArgumentParser) -> None:
    """Add the positional graph file, with its reader's flags."""
    parser.add_argument("graph", metavar="GRAPH", help="a graph or model file")
    add_reader_flags(parser)


def add_targets(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--target",
        action="append",
        metavar="T",
        help="schedule only what this op or tensor needs; may be repeated",
    )


def add_method(parser: argparse.ArgumentParser, default: str | None = "auto") -> None:
    parser.add_argument(
        "--method",
        type=str.lower,
        choices=METHODS,
        default=default,
        metavar="M",
        help=f"{', '.join(METHODS)} (default: auto)",
    )


def add_search_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--time-limit",
        type=seconds,
        metavar="S",
        help="search for this many seconds (default: a fixed amount of work)",
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")


def add_budget(parser: argparse.ArgumentParser, remark: str) -> None:
    """Add `--budget`, with a remark on what it covers, and `--max-extra-cost`."""
    parser.add_argument(
        "--budget",
        metavar="B",
        help=f"a size such as 12GiB, a share of the given peak such as 60%%, or min; {remark}",
    )
    parser.add_argument(
        "--max-extra-cost",
        metavar="C",
        help="the most work that may be added, such as 10%% or 0.1 (default: no limit)",
    )


def add_json(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_output(parser: argparse.ArgumentParser, what: str, *, required: bool = False) -> None:
    parser.add_argument("-o", "--output", metavar="OUT", required=required, help=what)
    parser.add_argument("--in-place", action="store_true", help="let OUT be the input file")


def model_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the keywords for the flags of `add_model_flags` that were given."""
    dims: dict[str, int] = {}
    for name, value in args.dim:
        if dims.setdefault(name, value) != value:
            raise LinearizeError(f"--dim gives {name!r} twice, as {dims[name]} and as {value}")
    options = {"dims": dims, "inputs": args.inputs and _read_inputs(args.inputs)}
    return {name: value for name, value in options.items() if value}


def reader_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the keywords of `load` for the flags of `add_reader_flags` that were given."""
    options = {"size_attr": args.size_attr, "reverse": args.reverse}
    return model_options(args) | {name: value for name, value in options.items() if value}


def read_graph(args: argparse.Namespace, path: str | None = None) -> Graph:
    """Load `path` (default: the graph argument), and pass the reader's notes on to the user."""
    graph = load(path or args.graph, **reader_options(args))
    note(*graph.notes)
    return graph


def note(*texts: str) -> None:
    for text in texts:
        print(f"linearize: note: {text}", file=sys.stderr)


def arenas_json(graph: Graph) -> dict[str, Any]:
    """Return the entry with which a JSON result starts, if the graph's runtime has an arena."""
    return {"arena": graph.arenas.to_dict()} if graph.arenas else {}


def refuse_reader_flags(args: argparse.Namespace, why: str, allowed: Collection[str] = ()) -> None:
    """Raise if a flag for reading was given where it would do nothing."""
    for option in reader_options(args).keys() - {*allowed}:
        raise LinearizeError(f"{FLAGS[option]} does not apply: {why}")


def check_output(args: argparse.Namespace, source: str) -> None:
    """Refuse an OUT that is the input or cannot be written, before any long work."""
    if args.output is None:
        return
    output = Path(args.output)
    if output.is_dir():
        raise LinearizeError(f"{output}: is a folder; name a file")
    if not output.parent.is_dir():
        raise LinearizeError(f"{output}: the folder {output.parent} does not exist")
    samples = getattr(args, "inputs", None)
    if samples and output.exists() and os.path.exists(samples) and output.samefile(samples):
        raise LinearizeError(f"{output} holds the sample inputs; choose another name")
    if output.exists() and os.path.exists(source) and output.samefile(source) and not args.in_place:
        raise LinearizeError(f"{output} is the input; choose another name, or pass --in-place")


def number(text: str, complaint: str) -> float:
    """Read a finite number from 0."""
    with contextlib.suppress(ValueError):
        if 0 <= (value := float(text)) < math.inf:
            return value
    raise argparse.ArgumentTypeError(complaint)


def seconds(text: str) -> float:
    complaint = f"{text!r} is not a number of seconds, such as 10 or 0.5"
    return number(text.strip().lower().removesuffix("s"), complaint)


def size(text: str) -> int:
    try:
        return parse_size(text)
    except LinearizeError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _read_inputs(path: str) -> dict[str, Any]:
    try:
        with np.load(path) as arrays:
            return dict(arrays)
    except (ValueError, TypeError, AttributeError, EOFError, zipfile.BadZipFile):
        raise LinearizeError(
            f"{path}: not a file of named arrays; write one with numpy.savez(FILE, NAME=array)"
        ) from None


def _dimension(text: str) -> tuple[str, int]:
    name, _, value = text.rpartition("=")
    if not name.strip() or not value.strip().isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=N, such as batch=1")
    return name.strip(), int(value)
