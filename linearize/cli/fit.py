"""`linearize fit`: meet a memory budget by the cheapest means, and say what it costs."""

import argparse
import json
import sys
from typing import Any

from linearize._support.units import format_size
from linearize.cli import options
from linearize.cli.fitting import Fit, Fitter
from linearize.cli.progress import Stop, watch
from linearize.errors import LinearizeError
from linearize.formats import check_writable, save
from linearize.graph.budgets import resolve_budget
from linearize.graph.memory import persistent_memory
from linearize.graph.records import labels
from linearize.render.text import counted, percent, shown, told_apart

_ROW = "{:>14}  {:>8}  {:<13}  {:>7}  {:>7}  {:>10}  {:>13}"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_graph(parser)
    parser.add_argument(
        "--budget",
        metavar="B",
        help="a size such as 12GiB, or a share of the given peak such as 60%%; "
        "persistent tensors do not count",
    )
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
    graph = options.read_graph(args)
    budget = None if args.budget is None else resolve_budget(graph.frozen(), args.budget)
    if budget is not None and graph.arenas and "%" not in args.budget:
        budget = _left_for_tensors(budget, graph.arenas.given.tail)
    with watch() as stop:
        fitter = Fitter(graph, args.time_limit, args.seed)
        if budget is None or args.sweep:
            fit = _sweep(args, fitter, budget, stop)
        else:
            _deliver(args, fitter, fit := fitter.fit(budget))
    if stop.status or budget is None or fit.plan.fits:
        return stop.status
    print(f"linearize: {_verdict(fit)}", file=sys.stderr)
    return 1


def _left_for_tensors(arena: int, tail: int) -> int:
    left = max(arena - tail, 0)
    print(
        f"linearize: note: the arena's tail leaves {left:,} of the {arena:,} bytes for tensors; "
        "only `linearize optimize` writes a model",
        file=sys.stderr,
    )
    return left


def _deliver(args: argparse.Namespace, fitter: Fitter, fit: Fit) -> None:
    """Print first, so that a file that cannot be written does not cost the result too."""
    if args.json:
        print(json.dumps({**_about_graph(fitter), **_about_fit(fit), **_changes(fit)}), flush=True)
    else:
        print(_summary(fitter, fit), flush=True)
    if args.output is not None:
        save(fit.graph, args.output)
        if not args.json:
            print(f"wrote {args.output}")


def _sweep(args: argparse.Namespace, fitter: Fitter, lowest: int | None, stop: Stop) -> Fit:
    """Print each point as it is found, and return the last."""
    points, unit = list[dict[str, Any]](), fitter.graph.unit
    if not args.json:
        print(_title(fitter))
        titles = "memory", "of given", "means", "edges", "copies", "extra cost", "critical path"
        print(_ROW.format(*titles))
    for fit in fitter.sweep(lowest):
        if points and fit.peak >= points[-1]["peak"]:
            break  # a miss that gained nothing
        points.append(_about_fit(fit))
        if not args.json:
            row = _ROW.format(
                format_size(fit.peak, unit),
                f"{fit.peak / (fitter.given_peak or 1):.0%}",
                fit.means,
                f"{len(fit.edges):,}",
                f"{fit.copied_ops:,}",
                _share(fit.plan.extra_cost, fitter.cost),
                f"{fit.critical_path / fitter.critical_path if fitter.critical_path else 1:.2f}x",
            )
            print(row, flush=True)
        if stop.status:
            break
    if args.json:
        print(json.dumps({**_about_graph(fitter), "points": points}))
    elif not fit.plan.fits:
        print(f"Nothing can go below {format_size(fit.plan.lower_bound, unit)}.")
    return fit


def _summary(fitter: Fitter, fit: Fit) -> str:
    plan, unit = fit.plan, fitter.graph.unit
    budget = format_size(plan.budget, unit)
    edges = counted(len(fit.edges), "control edge")
    means = {
        "nothing": "nothing: no run of the graph as it is needs more",
        "control edges": f"{edges}, and no recomputation",
        "recomputation": f"recomputation: {counted(fit.copied_ops, 'more op')}, and {edges}",
    }
    rows = {"budget": f"{budget}: {'met' if plan.fits else 'not met'}", "means": means[fit.means]}
    rows["peak"] = f"at most {format_size(fit.peak, unit)} in any run, parallel or not"
    if not plan.fits:
        rows["peak"] = f"{told_apart(fit.peak, plan.budget, unit)[0]}, the lowest reached"
    if plan.copies:
        rows["extra cost"] = f"{_share(plan.extra_cost, fitter.cost)} of the graph's"
        if plan.cost_bound >= plan.extra_cost:
            rows["extra cost"] += "; optimal, no plan costs less"
        elif plan.cost_bound:
            rows["extra cost"] += f"; no plan costs under {_share(plan.cost_bound, fitter.cost)}"
    if fit.means != "nothing" and fitter.critical_path:
        rows["critical path"] = (
            f"{fit.critical_path / fitter.critical_path:.2f} times as long; "
            f"{_share(fit.critical_path, fitter.cost)} of running the given ops one by one"
        )
    if persistent := persistent_memory(fitter.graph):
        rows["persistent"] = f"{format_size(persistent, unit)} more, outside the budget"
    return "\n".join([_title(fitter), *(f"  {name:<13}  {text}" for name, text in rows.items())])


def _title(fitter: Fitter) -> str:
    graph = fitter.graph
    given, worst = (
        format_size(size, graph.unit) for size in (fitter.given_peak, fitter.worst_case)
    )
    title = (
        f"{shown(graph.name) or 'graph'}: {counted(len(graph), 'op')}; {given} in the given order, "
        f"up to {worst} in parallel"
    )
    return f"{graph.arenas.sentence()}\n{title}" if graph.arenas else title


def _verdict(fit: Fit) -> str:
    plan, unit = fit.plan, fit.graph.unit
    floor = format_size(plan.lower_bound, unit)
    reached, budget = told_apart(fit.peak, plan.budget, unit)
    if plan.impossible:
        floor, budget = told_apart(plan.lower_bound, plan.budget, unit)
        return (
            f"the budget of {budget} is proved impossible: nothing can go below {floor}; "
            f"the lowest peak reached is {reached}"
        )
    return (
        f"the budget of {budget} is not met, but not proved impossible: the lowest peak reached "
        f"is {reached} and the bound is {floor}; try a longer --time-limit"
    )


def _share(part: float, whole: float) -> str:
    return percent(part / whole) if part else "0%"


def _about_graph(fitter: Fitter) -> dict[str, Any]:
    return {
        **options.arenas_json(fitter.graph),
        "unit": fitter.graph.unit,
        "given_peak": fitter.given_peak,
        "given_worst_case_peak": fitter.worst_case,
        "given_cost": fitter.cost,
        "given_critical_path": fitter.critical_path,
        "persistent": persistent_memory(fitter.graph),
    }


def _about_fit(fit: Fit) -> dict[str, Any]:
    return {
        "budget": fit.plan.budget,
        "fits": fit.plan.fits,
        "impossible": fit.plan.impossible,
        "means": fit.means,
        "peak": fit.peak,
        "lower_bound": fit.plan.lower_bound,
        "extra_cost": fit.plan.extra_cost,
        "cost_bound": fit.plan.cost_bound,
        "critical_path": fit.critical_path,
        "edge_count": len(fit.edges),
        "copy_count": fit.copied_ops,
    }


def _changes(fit: Fit) -> dict[str, Any]:
    label, copies = labels(fit.graph.ops), fit.plan.copies
    return {
        "order": list(label.values()),
        "control_edges": [[label[before], label[after]] for before, after in fit.edges],
        "copies": {text: label[copies[op]] for op, text in label.items() if op in copies},
    }
