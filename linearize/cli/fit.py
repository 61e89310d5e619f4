"""`linearize fit`: meet a memory budget by the cheapest means, and say what it costs."""

import argparse
import json
import sys
from collections.abc import Iterable
from typing import Any

from linearize._support.units import format_size
from linearize.cli import options
from linearize.cli.progress import Stop, watch
from linearize.engine.deadline import Deadline
from linearize.errors import LinearizeError
from linearize.fitting.api import Fit, closest_fit, sweep
from linearize.fitting.control import worst_case_peak
from linearize.fitting.control.parallel_model import critical_path
from linearize.fitting.means import total_cost
from linearize.formats import check_writable, save
from linearize.graph import Graph
from linearize.graph.budgets import Budget, is_min, resolve_budget, resolve_share
from linearize.graph.memory import peak_memory, persistent_memory
from linearize.graph.records import labels
from linearize.render.text import counted, percent, shown, told_apart
from linearize.search import schedule

Fields = dict[str, Any]  # as `--json` prints them

_ROW = "{:>14}  {:>8}  {:<13}  {:>7}  {:>7}  {:>10}  {:>13}"
# The budgets of a sweep, in multiples of the scheduled peak.
_SWEEP = (16, 8, 4, 2, 1.5, 1.25, 1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.25, 0.2, 0.1)
_SHARE_TO_DESCRIBE = 0.25  # of the time, for the given graph's worst case


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_graph(parser)
    options.add_budget(parser, "persistent tensors do not count")
    parser.add_argument(
        "--sweep",
        action="store_true",
        help="list what each budget costs, down to B; --time-limit is for each",
    )
    options.add_search_flags(parser)
    options.add_json(parser)
    options.add_output(parser, "write the graph with its copies and control edges")


def run(args: argparse.Namespace) -> int:
    if args.budget is None and not args.sweep:
        raise LinearizeError("give a --budget, such as 12GiB or 60%, or --sweep to see the choices")
    if args.output is not None:
        if args.sweep:
            raise LinearizeError("--sweep writes no graph; pick a --budget for -o")
        options.check_output(args, args.graph)
        check_writable(args.output)
    resolve_share(args.max_extra_cost or 0)
    graph = options.read_graph(args)
    budget, deadline = _budget(graph, args.budget), Deadline(args.time_limit)
    arguments = {"max_extra_cost": args.max_extra_cost, "seed": args.seed, "parallel": True}
    with watch() as stop:
        given = _about_graph(graph, deadline.share(_SHARE_TO_DESCRIBE))
        if budget is None or args.sweep:
            budgets = _budgets(graph, given, budget, args)
            fits = sweep(graph, budgets, time_limit=args.time_limit, **arguments)
            fit = _show_sweep(args, graph, given, fits, stop)
        else:
            fit = closest_fit(graph, budget, time_limit=deadline.left, **arguments)
            _deliver(args, graph, given, fit)
    if stop.status or budget is None or is_min(budget) or fit.fits:
        return stop.status
    print(f"linearize: {_verdict(graph, fit, args)}", file=sys.stderr)
    return 1


def _budget(graph: Graph, text: str | None) -> Budget | None:
    """Return the bytes for tensors. For a model with an arena, a size is that of the whole."""
    if text is None or is_min(text):
        return text
    size = resolve_budget(graph.frozen(), text)
    if not graph.arenas or "%" in text:
        return size
    left = max(size - graph.arenas.given.tail, 0)
    options.note(
        f"the arena's tail leaves {left:,} of the {size:,} bytes for tensors; "
        "only `linearize optimize` writes a model"
    )
    return left


def _budgets(
    graph: Graph, given: Fields, lowest: Budget | None, args: argparse.Namespace
) -> list[Budget]:
    """Return the budgets of a sweep, from the worst parallel run down to `lowest`."""
    peak = schedule(graph, seed=args.seed, time_limit=args.time_limit).peak
    floor = -1 if lowest is None else resolve_budget(graph.frozen(), lowest)
    budgets = [size for share in _SWEEP if (size := int(peak * share)) > floor]
    return [given["given_worst_case_peak"], *budgets, *([] if lowest is None else [lowest])]


def _deliver(args: argparse.Namespace, graph: Graph, given: Fields, fit: Fit) -> None:
    """Print first, so that a file that cannot be written does not cost the result too."""
    about = given | _about_fit(fit)
    text = json.dumps(about | _changes(fit)) if args.json else _summary(graph, about)
    print(text, flush=True)
    if args.output is not None:
        save(fit.graph, args.output)
        if not args.json:
            print(f"wrote {args.output}")


def _show_sweep(
    args: argparse.Namespace, graph: Graph, given: Fields, fits: Iterable[Fit], stop: Stop
) -> Fit:
    """Print each point as it is found, and return the last."""
    points, path = list[Fields](), given["given_critical_path"]
    if not args.json:
        titles = "memory", "of given", "means", "edges", "copies", "extra cost", "critical path"
        print(_title(graph, given), _ROW.format(*titles), sep="\n")
    for fit in fits:
        if points and fit.peak >= points[-1]["peak"]:
            break  # a miss that gained nothing
        points.append(point := _about_fit(fit))
        if not args.json:
            row = _ROW.format(
                format_size(fit.peak, graph.unit),
                f"{fit.peak / (given['given_peak'] or 1):.0%}",
                point["means"],
                f"{len(fit.edges):,}",
                f"{len(fit.op_origins):,}",
                _share(fit.extra_cost, given),
                f"{point['critical_path'] / path if path else 1:.2f}x",
            )
            print(row, flush=True)
        if stop.status:
            break
    if args.json:
        print(json.dumps(given | {"points": points}))
    elif not fit.fits and fit.lower_bound:
        print(f"Nothing can go below {format_size(fit.lower_bound, graph.unit)}{_scope(graph)}.")
    return fit


def _summary(graph: Graph, about: Fields) -> str:
    unit, means, peak, extra = graph.unit, about["means"], about["peak"], about["extra_cost"]
    edges = counted(about["edge_count"], "control edge")
    rows = {
        "budget": f"{format_size(about['budget'], unit)}: {'met' if about['fits'] else 'not met'}",
        "means": {
            "nothing": "nothing: no run of the graph as it is needs more"
            if about["fits"]
            else "nothing: no change was found that lowers the peak",
            "control edges": f"{edges}, and no recomputation",
        }.get(means, f"{means}: {counted(about['copy_count'], 'more op')}, and {edges}"),
        "peak": f"at most {format_size(peak, unit)} in any run, parallel or not",
    }
    if not about["fits"]:
        rows["peak"] = f"{told_apart(peak, about['budget'], unit)[0]}, the lowest reached"
    if about["copy_count"]:
        rows["extra cost"] = f"{_share(extra, about)} of the graph's"
        if about["cost_bound"] >= extra:
            rows["extra cost"] += "; optimal, no plan costs less"
        elif about["cost_bound"]:
            rows["extra cost"] += f"; no plan costs under {_share(about['cost_bound'], about)}"
    if means != "nothing" and about["given_critical_path"]:
        rows["critical path"] = (
            f"{about['critical_path'] / about['given_critical_path']:.2f} times as long; "
            f"{_share(about['critical_path'], about)} of running the given ops one by one"
        )
    if about["persistent"]:
        rows["persistent"] = f"{format_size(about['persistent'], unit)} more, outside the budget"
    return "\n".join([_title(graph, about), *(f"  {row:<13}  {rows[row]}" for row in rows)])


def _title(graph: Graph, given: Fields) -> str:
    title = (
        f"{shown(graph.name) or 'graph'}: {counted(len(graph), 'op')}; "
        f"{format_size(given['given_peak'], graph.unit)} in the given order, "
        f"up to {format_size(given['given_worst_case_peak'], graph.unit)} in parallel"
    )
    return f"{graph.arenas.sentence()}\n{title}" if graph.arenas else title


def _verdict(graph: Graph, fit: Fit, args: argparse.Namespace) -> str:
    reached, budget = told_apart(fit.peak, fit.budget, unit := fit.graph.unit)
    if fit.impossible:
        floor, budget = told_apart(fit.lower_bound, fit.budget, unit)
        return (
            f"the budget of {budget} is proved impossible: nothing can go below {floor}"
            f"{_scope(graph)}; "
            f"the lowest peak reached is {reached}"
        )
    remedy = "a longer --time-limit" if args.max_extra_cost is None else "a higher --max-extra-cost"
    return (
        f"the budget of {budget} is not met, but not proved impossible: the lowest peak reached "
        f"is {reached} and the bound is {format_size(fit.lower_bound, unit)}; try {remedy}"
    )


def _scope(graph: Graph) -> str:
    """A model's graph has no rules for cutting, so a bound on it does not hold for the model."""
    return " with whole ops, but `linearize optimize --budget` cuts them" if graph.arenas else ""


def _share(cost: float, given: Fields) -> str:
    return percent(cost / given["given_cost"]) if cost and given["given_cost"] else "0%"


def _about_graph(graph: Graph, deadline: Deadline) -> Fields:
    return {
        **options.arenas_json(graph),
        "unit": graph.unit,
        "given_peak": peak_memory(graph),
        "given_worst_case_peak": worst_case_peak(graph, time_limit=deadline.left),
        "given_cost": total_cost(graph),
        "given_critical_path": critical_path(graph.frozen()),
        "persistent": persistent_memory(graph),
    }


def _about_fit(fit: Fit) -> Fields:
    rewrites = [name for name in fit.means if name not in ("order", "control edges")]
    fields = "budget", "fits", "impossible", "peak", "lower_bound", "extra_cost", "cost_bound"
    return {field: getattr(fit, field) for field in fields} | {
        "means": " and ".join(rewrites) or ("control edges" if fit.edges else "nothing"),
        "critical_path": critical_path(fit.graph.frozen()),
        "edge_count": len(fit.edges),
        "copy_count": len(fit.op_origins),
    }


def _changes(fit: Fit) -> Fields:
    label = labels([*fit.order, *(origin.original for origin in fit.op_origins.values())])
    return {
        "order": [label[op] for op in fit.order],
        "control_edges": [[label[before], label[after]] for before, after in fit.edges],
        "copies": {
            label[op]: None if original is None else label[original]
            for op, (original, _) in fit.op_origins.items()
        },
    }
