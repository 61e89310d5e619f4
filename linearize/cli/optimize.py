"""`linearize optimize`: rewrite a model so that its own runtime takes less memory."""

import argparse
import importlib
import inspect
import json
import os
import sys
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

from linearize._support.units import format_size
from linearize.adapters._optimized import Optimized, VerificationError, check_name
from linearize.cli import options
from linearize.cli.progress import Stop, watch
from linearize.errors import GraphError, LinearizeError
from linearize.formats import FLAGS, READERS
from linearize.graph.budgets import BudgetError
from linearize.graph.whole_arena import SweepPoint
from linearize.render.text import counted, percent

_PASSED_ON = ("budget", "max_extra_cost", "int8_io", "kernels", "pointer_bits", "portable")
_ADAPTERS = {".tflite": "tflite", ".onnx": "onnx", ".pb": "tensorflow"}
_FLAGS = {
    **FLAGS,
    **{name: f"--{name.replace('_', '-')}" for name in _PASSED_ON},
    "targets": "--target",
}
_SWEEP_ROW = "  {:>12}  {:>10}  {:>5}  {}"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a .tflite, .onnx or .pb (GraphDef) file")
    options.add_output(parser, "write the new model there; a TFLite model also as a .h file")
    options.add_budget(parser, "ops are cut into parts to meet it; for TFLite, the whole arena")
    parser.add_argument(
        "--verify",
        action="store_true",
        help="run both models in the real runtime, compare their outputs and measure them",
    )
    options.add_json(parser)
    options.add_search_flags(parser)

    group = parser.add_argument_group("TFLite")
    group.add_argument(
        "--sweep", action="store_true", help="list the arena that each amount of extra work buys"
    )
    group.add_argument(
        "--int8-io",
        action="store_true",
        help="make the float inputs and outputs of a quantized model int8",
    )
    group.add_argument(
        "--kernels",
        type=str.lower,
        choices=["reference", "cmsis-nn"],
        help="count the scratch buffers of these kernels (default: reference)",
    )
    group.add_argument(
        "--pointer-bits",
        type=int,
        choices=[32, 64],
        help="state the arena for such a target; for 32 it is an estimate (default: 64)",
    )

    group = parser.add_argument_group("ONNX and TensorFlow")
    options.add_model_flags(group)
    group.add_argument(
        "--portable",
        action="store_true",
        help="order the model's own ops, without the runtime's fusions for this CPU",
    )
    group.add_argument(
        "--target",
        action="append",
        metavar="T",
        help="an op or tensor that you fetch from a GraphDef; may be repeated",
    )


def run(args: argparse.Namespace) -> int:
    """A first Ctrl-C ends the searches, and the best model so far is still written."""
    adapter, chosen = _checked(args)
    try:
        with watch() as stop:
            if args.sweep:
                _sweep(adapter.sweep(args.model, **chosen), args, stop)
                return stop.status
            result = adapter.optimize(args.model, verify=args.verify, **chosen)
    except VerificationError as error:
        print(f"linearize: error: {error}; nothing was written", file=sys.stderr)
        return 1
    except BudgetError as error:
        if args.json:
            print(json.dumps({**_as_json(error.result, None), "fits": False}))
        print(f"linearize: {error}. Nothing was written", file=sys.stderr)
        return stop.status or 1
    except GraphError as error:
        raise GraphError(f"{args.model}: {str(error).removeprefix(f'{args.model}: ')}") from None
    result.save(args.output)
    if args.json:
        print(json.dumps({**_as_json(result, args.output), "fits": True}))
    else:
        print("\n".join(_text(result, args)))
    return stop.status


def _checked(args: argparse.Namespace) -> tuple[ModuleType, dict[str, Any]]:
    """Return the model's adapter and its keywords. Refuse what does not fit, before long work."""
    suffix = _suffix(args.model)
    if suffix not in _ADAPTERS:
        other = "; `linearize order -o OUT` reorders a graph" if suffix else ""
        raise LinearizeError(f"{args.model}: a model ends in {', '.join(_ADAPTERS)}{other}")
    if args.sweep:
        if args.verify or {args.output, args.budget, args.max_extra_cost} != {None}:
            raise LinearizeError("--sweep writes no model, and tries its own budgets and costs")
    elif args.output is None:
        raise LinearizeError("name the new model with -o OUT")
    elif _suffix(args.output) not in (suffix, None):
        raise LinearizeError(
            f"{args.output}: the result is a {suffix} file; `linearize convert` writes graphs"
        )
    else:
        options.check_output(args, args.model)
        check_name(args.output, takes_header=suffix == ".tflite")
    os.stat(args.model)  # a framework takes seconds to import
    adapter = importlib.import_module(f"linearize.adapters.{_ADAPTERS[suffix]}")
    given = {"targets": args.target} | {name: getattr(args, name) for name in _PASSED_ON}
    is_set = {name: v for name, v in given.items() if v is not None and v is not False}
    chosen = options.model_options(args) | is_set
    known = inspect.signature(adapter.optimize).parameters
    unknown = [_FLAGS[name] for name in chosen if name not in known]
    if unknown or (args.sweep and not hasattr(adapter, "sweep")):
        raise LinearizeError(f"{[*unknown, '--sweep'][0]} does not apply to a {suffix} model")
    return adapter, chosen | {"time_limit": args.time_limit, "seed": args.seed}


def _sweep(points: Iterable[SweepPoint], args: argparse.Namespace, stop: Stop) -> None:
    """Print each point as it is found."""
    found: list[dict[str, Any]] = []
    for point in points:
        if not args.json:
            if not found:
                print(f"{args.model}: the whole arena, {point.arena.basis}")
                print(_SWEEP_ROW.format("arena", "extra MACs", "ops", "written by"))
            cells = f"{point.arena.total:,} B", f"{point.extra_cost:.1%}", point.ops, point.flags
            print(_SWEEP_ROW.format(*cells), flush=True)
        found.append({**point._asdict(), "arena": point.arena._asdict()})
        if stop.status:
            break
    if args.json:
        print(json.dumps({"points": found}))


def _suffix(path: str) -> str | None:
    name = path.lower().removesuffix(".gz")
    return next((suffix for suffix in READERS if name.endswith(suffix)), None)


def _text(result: Optimized, args: argparse.Namespace) -> Iterator[str]:
    before, after, bound = result.before, result.after, result.lower_bound
    if after < before:
        change = f"falls from {_size(before)} to {_size(after)}, {percent(1 - after / before)} less"
    else:
        change = f"stays at {_size(after)}: " + (
            "the model is already optimal" if result.optimal else "nothing smaller was found"
        )
    rows = [*_whole_arena(result), (result.quantity, change)]
    if result.cuts:
        parts = f"{counted(len(result.cuts), 'op')} into {sum(result.cuts.values()):,} parts"
        work = percent(result.extra_cost) if result.extra_cost else "no"
        rows.append(("cut", f"{parts}, for {work} more MACs"))
    if result.optimal:
        of_what = " of these parts" * bool(result.cuts)
        rows.append(("bound", f"{_size(bound)}: optimal, no order{of_what} does better"))
    elif bound:
        share = percent(1 - bound / after)
        rows.append(("bound", f"{_size(bound)}: up to {share} more may be saved"))
    if seen := result.verified:
        outputs = "identical" if seen.identical else "equal within rounding"
        rows.append(("verified", f"the outputs are {outputs} in {seen.runtime}"))
        if seen.before is not None and seen.after is not None:
            rows.append(("measured", f"{_size(seen.before)} before, {_size(seen.after)} after"))
    if result.resident:
        grown = f"{format_size(result.resident[0])} before, {format_size(result.resident[1])} after"
        rows.append(("resident", f"{grown}: a process's growth over three runs"))
    rows += [("note", note) for note in result.notes]
    yield args.model
    yield from (f"  {name:<10}  {text}" for name, text in rows)
    yield f"wrote {args.output}"


def _whole_arena(result: Optimized) -> list[tuple[str, str]]:
    if (arenas := result.arenas) is None:
        return []
    before, after = arenas.given.total, arenas.optimized.total
    saving = f", down {percent(1 - after / before)} from {before:,} B" if after < before else ""
    rows = [("arena", f"{arenas.optimized}{saving}"), ("basis", arenas.optimized.basis)]
    if result.arena_32_bit and arenas.optimized.pointer_bits > 32:
        rows.append(("32-bit", f"about {result.arena_32_bit.total:,} B: an estimate"))
    return rows


def _size(size: int) -> str:
    """An arena is declared in bytes, so the exact figure is always there."""
    return f"{size:,} B" + (f" ({format_size(size)})" if size >= 1_000_000 else "")


def _as_json(result: Optimized, output: str | None) -> dict[str, Any]:
    return {
        **({"arena": result.arenas.to_dict()} if result.arenas else {}),
        **({"arena_32_bit": result.arena_32_bit._asdict()} if result.arena_32_bit else {}),
        "quantity": result.quantity,
        "before": result.before,
        "after": result.after,
        "lower_bound": result.lower_bound,
        "optimal": result.optimal,
        "verified": result.verified and result.verified._asdict(),
        "resident": result.resident
        and dict(zip(("before", "after"), result.resident, strict=True)),
        "extra_cost": result.extra_cost,
        "cuts": {str(op): parts for op, parts in result.cuts.items()},
        "new_kinds": result.new_kinds,
        "notes": result.notes,
        "output": output,
    }
