"""`linearize optimize`: rewrite a model so that its own runtime takes less memory."""

import argparse
import importlib
import inspect
import json
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from linearize._support.units import format_size
from linearize.adapters._optimized import Optimized, VerificationError, check_name
from linearize.cli import options
from linearize.errors import GraphError, LinearizeError
from linearize.formats import FLAGS, READERS
from linearize.graph.whole_arena import ModelArenas
from linearize.render.text import percent

_ADAPTERS = {".tflite": "tflite", ".onnx": "onnx", ".pb": "tensorflow"}
_FLAGS = {**FLAGS, "targets": "--target", "portable": "--portable"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a .tflite, .onnx or .pb (GraphDef) file")
    options.add_output(
        parser, "write the new model there; a TFLite model also as a .h file", required=True
    )
    parser.add_argument(
        "--verify",
        action="store_true",
        help="run both models in the real runtime, compare their outputs and measure them",
    )
    options.add_json(parser)
    options.add_search_flags(parser)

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
    options.check_output(args, args.model)
    try:
        result = _optimizer(args)()
    except VerificationError as error:
        print(f"linearize: error: {error}; nothing was written", file=sys.stderr)
        return 1
    except GraphError as error:
        raise GraphError(f"{args.model}: {str(error).removeprefix(f'{args.model}: ')}") from None
    result.save(args.output)
    print(
        json.dumps(_as_json(result, args.output)) if args.json else "\n".join(_text(result, args))
    )
    return 0


def _optimizer(args: argparse.Namespace) -> Callable[[], Optimized]:
    """Check the arguments against the model's format, before any long work."""
    suffix = _suffix(args.model)
    if suffix not in _ADAPTERS:
        other = "; `linearize order -o OUT` reorders a graph" if suffix else ""
        raise LinearizeError(f"{args.model}: a model ends in {', '.join(_ADAPTERS)}{other}")
    if _suffix(args.output) not in (suffix, None):
        raise LinearizeError(
            f"{args.output}: the result is a {suffix} file; `linearize convert` writes graphs"
        )
    check_name(args.output, takes_header=suffix == ".tflite")
    os.stat(args.model)  # a framework takes seconds to import
    optimize = importlib.import_module(f"linearize.adapters.{_ADAPTERS[suffix]}").optimize
    given = {"targets": args.target, "portable": args.portable}
    chosen = options.model_options(args) | {name: value for name, value in given.items() if value}
    for name in chosen:
        if name not in inspect.signature(optimize).parameters:
            raise LinearizeError(f"{_FLAGS[name]} does not apply to a {suffix} model")
    chosen.update(verify=args.verify, time_limit=args.time_limit, seed=args.seed)
    return lambda: optimize(args.model, **chosen)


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
    rows = [*_whole_arena(result.arenas), (result.quantity, change)]
    if result.optimal:
        rows.append(("bound", f"{_size(bound)}: optimal, no order does better"))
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


def _whole_arena(arenas: ModelArenas | None) -> list[tuple[str, str]]:
    if arenas is None:
        return []
    before, after = arenas.given.total, arenas.optimized.total
    saving = f", down {percent(1 - after / before)} from {before:,} B" if after < before else ""
    return [("arena", f"{arenas.optimized}{saving}"), ("basis", arenas.optimized.basis)]


def _size(size: int) -> str:
    """An arena is declared in bytes, so the exact figure is always there."""
    return f"{size:,} B" + (f" ({format_size(size)})" if size >= 1_000_000 else "")


def _as_json(result: Optimized, output: str) -> dict[str, Any]:
    return {
        **({"arena": result.arenas.to_dict()} if result.arenas else {}),
        "quantity": result.quantity,
        "before": result.before,
        "after": result.after,
        "lower_bound": result.lower_bound,
        "optimal": result.optimal,
        "verified": result.verified and result.verified._asdict(),
        "resident": result.resident
        and dict(zip(("before", "after"), result.resident, strict=True)),
        "notes": result.notes,
        "output": output,
    }
