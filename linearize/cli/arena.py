"""`linearize arena`: give each tensor or buffer an address, and say how little is wasted."""

import argparse
import json
import sys
from collections.abc import Hashable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from linearize._support.files import write_atomically
from linearize._support.units import format_size
from linearize.arena import ArenaPlan, Buffer, Layout, pack, plan_arena, plan_head
from linearize.cli import options
from linearize.cli.progress import watch
from linearize.errors import LinearizeError
from linearize.formats import buffer_csv
from linearize.formats.buffer_csv import BufferTable
from linearize.formats.c_header import to_header
from linearize.graph import Graph
from linearize.graph.memory import persistent_memory
from linearize.graph.records import labels
from linearize.graph.whole_arena import ModelArenas
from linearize.render.arena import arena_svg, buffer_name
from linearize.render.names import Names
from linearize.render.text import counted, percent, shown

_SUFFIXES = (".csv", ".tsv", ".json", ".h", ".hpp", ".svg")
_MOST_LISTED = 20  # buffers
_HEAD_ALIGNMENT = 16  # as TFLite Micro aligns its buffers

Source = Graph | BufferTable


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="a graph, a model, or a CSV of id,lower,upper,size")
    add("--alignment", type=_alignment, metavar="N", help="of every offset, in bytes (default: 1)")
    add(
        "--capacity",
        type=options.size,
        metavar="SIZE",
        help="stop once the arena fits in this, such as 256KiB; the status is 1 if it does not",
    )
    add("--keep-order", action="store_true", help="run a graph's ops in the file's order")
    options.add_search_flags(parser)
    options.add_json(parser)
    options.add_output(parser, "write the offsets as .csv, .json, a C header (.h) or an .svg")
    options.add_reader_flags(parser)


def run(args: argparse.Namespace) -> int:
    options.check_output(args, args.file)
    if args.output is not None and _suffix(args.output) not in _SUFFIXES:
        raise LinearizeError(
            f"{args.output}: cannot write this kind of file; use one of {', '.join(_SUFFIXES)}"
        )
    source = _read(args)
    with watch() as stop:
        layout = _solve(args, source)
        try:
            if args.output is not None:
                write_atomically(args.output, _content(args, source, layout))
        finally:  # a full disk must not cost the result as well
            print(_json(args, source, layout) if args.json else _summary(args, source, layout))
    if args.output is not None and not args.json:
        print(f"wrote {args.output}")
    if miss := _miss(args, source, layout):
        print(f"linearize: {miss}", file=sys.stderr)
    return stop.status or int(bool(miss))


def _read(args: argparse.Namespace) -> Source:
    table = buffer_csv.read(args.file, alignment=args.alignment, size_attr=args.size_attr)
    if table is None:
        return options.read_graph(args, args.file)
    options.refuse_reader_flags(args, f"{args.file} holds buffers, not a graph", ["size_attr"])
    options.note(*table.notes)
    return table


def _solve(args: argparse.Namespace, source: Source) -> Layout:
    limits = {"capacity": args.capacity, "time_limit": args.time_limit, "seed": args.seed}
    if isinstance(source, Graph):
        order = source.frozen().op_names(source.frozen().given) if args.keep_order else None
        if source.arenas:  # the capacity is for the whole arena, and the plan for its head
            limits["capacity"] = None
            return plan_head(source, order, alignment=args.alignment or _HEAD_ALIGNMENT, **limits)
        return plan_arena(source, order, alignment=args.alignment or 1, **limits)
    packing = pack(source.rows, alignment=source.alignment, **limits)
    named = zip(source.ids, packing.buffers, strict=True)
    return replace(packing, buffers=[Buffer(name, *buffer[1:]) for name, buffer in named])


def _content(args: argparse.Namespace, source: Source, layout: Layout) -> str:
    suffix, arenas = _suffix(args.output), _arenas(source)
    if suffix == ".json":
        return _json(args, source, layout) + "\n"
    if suffix == ".svg":
        about = {"title": Path(args.file).name, "unit": _unit(source)}
        return arena_svg(layout, **about, arenas=arenas, names=_names(source))
    if suffix in (".h", ".hpp"):
        prefix = Path(args.output).name.partition(".")[0]
        return to_header(layout, prefix, source.ops if isinstance(source, Graph) else (), arenas)
    if _is_reordered(source, layout):
        options.note(
            "these offsets hold for a new order of the ops, which a table cannot give; "
            "add --json to print it, or --keep-order"
        )
    separator = "\t" if suffix == ".tsv" else ","
    if isinstance(source, BufferTable):
        return buffer_csv.to_csv(layout.buffers, source.others, separator)
    return buffer_csv.to_csv(buffer_csv.with_ids(source, layout.buffers), (), separator)


def _json(args: argparse.Namespace, source: Source, layout: Layout) -> str:
    fields = ("size", "lower_bound", "optimal", "peak", "alignment", "capacity", "fits")
    document: dict[str, Any] = {name: getattr(layout, name) for name in fields}
    if arenas := _arenas(source):
        whole = arenas.given
        bound = min(layout.lower_bound + whole.tail, arenas.optimized.total)
        document = {"arena": arenas.to_dict()} | document | {"head": layout.size}
        document |= {"size": whole.total, "lower_bound": bound, "optimal": whole.total == bound}
        document |= {"capacity": args.capacity, "fits": not _miss(args, source, layout)}
    if isinstance(source, Graph) and isinstance(layout, ArenaPlan):
        op, tensor = labels(source.ops), labels(source.tensors)
        document |= {
            "persistent": persistent_memory(source),
            "unit": source.unit,
            "order": [op[name] for name in layout.order],
            "offsets": _renamed(layout.offsets, tensor),
            "workspaces": _renamed(layout.workspaces, op),
            "aliases": {tensor[view]: tensor[root] for view, root in layout.aliases.items()},
        }
    else:
        document["offsets"] = {buffer.name: buffer.offset for buffer in layout.buffers}
    return json.dumps(document)


def _summary(args: argparse.Namespace, source: Source, layout: Layout) -> str:
    unit, size, arenas = _unit(source), layout.size, _arenas(source)
    rows, block = (arenas.rows(), "head") if arenas else ({}, "arena")
    if arenas and args.capacity is not None:
        verdict = "does not fit" if _miss(args, source, layout) else "fits"
        rows["capacity"] = f"{_exactly(args.capacity, unit)}: the model as it is {verdict}"
    rows |= {block: _exactly(size, unit), "peak": f"{_exactly(layout.peak, unit)} live at once"}
    if layout.alignment > 1:
        rows[block] += f", offsets aligned to {layout.alignment:,}"
    if size > layout.peak > 0:
        rows["peak"] += f"; gaps add {percent(size / layout.peak - 1)}"
    rows["bound"] = f"{_exactly(layout.lower_bound, unit)}: "
    if layout.optimal:
        rows["bound"] += f"optimal, no {block} is smaller" + " in this order" * args.keep_order
    else:
        rows["bound"] += f"a longer search may save up to {percent(1 - layout.lower_bound / size)}"
    if layout.capacity is not None:
        verdicts = {True: "fits", False: "proved not to fit", None: "no fit found in time"}
        rows["capacity"] = f"{_exactly(layout.capacity, unit)}: {verdicts[layout.fits]}"
    if isinstance(source, Graph):
        rows["order"] = "the file's"
        if _is_reordered(source, layout):
            rows["order"] = "new, and the offsets hold only for it; --json prints it"
        if persistent := persistent_memory(source):
            rows["persistent"] = f"{format_size(persistent, unit)} more, outside the arena"
    lines = [f"{shown(Path(args.file).name, 80)}: {counted(len(layout.buffers), 'buffer')}"]
    lines += [f"  {name:<10}  {text}" for name, text in rows.items()]
    if args.output is None and len(layout.buffers) > _MOST_LISTED:
        lines += ["", "--json prints the offsets, and -o OUT writes them."]
    elif args.output is None and layout.buffers:
        width, names = max(len(f"{size:,}"), len("offset")), _names(source)
        lines += ["", f"  {'offset':>{width}}  {'size':>{width}}  buffer"]
        lines += [
            f"  {buffer.offset:{width},}  {buffer.size:{width},}  "
            + shown(buffer_name(buffer, names), 80)
            for buffer in layout.buffers
        ]
    return "\n".join(lines)


def _miss(args: argparse.Namespace, source: Source, layout: Layout) -> str | None:
    """Say how the capacity is missed, if it is."""
    unit, arenas = _unit(source), _arenas(source)
    if arenas and args.capacity is not None and arenas.given.total > args.capacity:
        remedy = f"is still too large; with --budget {args.capacity} it also cuts operators"
        remedy = "fits" if arenas.optimized.total <= args.capacity else remedy
        return (
            f"the model does not fit in {_exactly(args.capacity, unit)}: its whole arena takes "
            f"{arenas.given.total:,} bytes, and after `linearize optimize` "
            f"{arenas.optimized.total:,}, which {remedy}"
        )
    if layout.fits:
        return None
    capacity, size, bound = (
        _exactly(amount or 0, unit) for amount in (layout.capacity, layout.size, layout.lower_bound)
    )
    figures = f"the size reached is {size}, and the lower bound {bound}"
    if layout.fits is None:
        return f"no fit in {capacity} was found in time: {figures}; try a longer --time-limit"
    return f"proved not to fit in {capacity}: {figures}"


def _renamed(offsets: Mapping[Hashable, int], label: Mapping[Hashable, str]) -> dict[str, int]:
    return {label[name]: offset for name, offset in offsets.items()}


def _is_reordered(source: Source, layout: Layout) -> bool:
    if isinstance(source, Graph) and isinstance(layout, ArenaPlan):
        return layout.order != list(source.ops)
    return False


def _exactly(size: int, unit: str) -> str:
    rounded = format_size(size, unit)
    return f"{size:,} bytes ({rounded})" if unit == "bytes" and size >= 1000 else rounded


def _arenas(source: Source) -> ModelArenas | None:
    return source.arenas if isinstance(source, Graph) else None


def _names(source: Source) -> Names | None:
    return Names(source) if isinstance(source, Graph) else None


def _unit(source: Source) -> str:
    return source.unit if isinstance(source, Graph) else "bytes"


def _suffix(path: str) -> str:
    return Path(path.lower().removesuffix(".gz")).suffix


def _alignment(text: str) -> int:
    if not (value := options.size(text)):
        raise argparse.ArgumentTypeError("expected a number of bytes from 1, such as 16")
    return value
