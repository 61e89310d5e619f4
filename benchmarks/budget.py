"""Meeting a budget: control edges against the full chain, and recomputation against its peers.

    python -m benchmarks.budget edges GRAPH... [--times 2]
    python -m benchmarks.budget copies GRAPH... [--shares 50 25] [--no-peer]
    python -m benchmarks.budget staged GRAPH... [--shares 90 70] [--seconds 30]
    python -m benchmarks.budget exact [--count 16] [--seconds 30]
    python -m benchmarks.budget scale [--ops 10000 100000 1000000]

Each prints a Markdown table.
"""

import argparse
import math
import random
import time
from collections.abc import Callable, Hashable, Iterator
from statistics import geometric_mean
from typing import Any

import linearize
from benchmarks.budget_peers import any_order_optimum, square_root_plans, staged_optimum
from linearize import Graph, examples

Rows = Iterator[tuple[object, ...]]


def timed(call: Callable[..., Any], *args: Any, **options: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(*args, **options), time.perf_counter() - start


def total_cost(graph: Graph) -> float:
    return sum(op.cost for op in graph.ops.values())


def critical_path(graph: Graph) -> float:
    maker = {name: op.name for op in graph.ops.values() for name in op.outputs}
    end: dict[Hashable, float] = {}
    for op in (graph.ops[name] for level in linearize.levels(graph) for name in level):
        needs = [*op.after, *(maker[name] for name in op.inputs if name in maker)]
        end[op.name] = op.cost + max((end[name] for name in needs), default=0)
    return max(end.values())


def edges(args: argparse.Namespace) -> Rows:
    """Critical paths are shares of the full chain's, which is the cost of all ops."""
    yield "graph", "ops", "worst case / peak", "edges", "path, no edges", "path", "seconds"
    shares = []
    for graph in map(linearize.load, args.graphs):
        peak, chain = linearize.schedule(graph).peak, total_cost(graph)
        worst, free = linearize.worst_case_peak(graph), critical_path(graph) / chain
        budget = int(args.times * peak)
        added, seconds = timed(linearize.control_edges, graph, budget=budget)
        for edge in added:
            graph.add_control_edge(*edge)
        if linearize.worst_case_peak(graph) > budget:
            raise AssertionError(f"{graph.name} can exceed its budget")
        shares.append((free, critical_path(graph) / chain))
        counts = f"{len(graph):,}", f"{worst / peak:.1f}", f"{len(added):,}"
        yield graph.name, *counts, *(f"{share:.3f}" for share in shares[-1]), f"{seconds:.2f}"
    means = (f"{geometric_mean(column):.3f}" for column in zip(*shares, strict=True))
    yield "geometric mean", "", "", "", *means, ""


def copies(args: argparse.Namespace) -> Rows:
    """Budgets and peaks are shares of the given peak, and costs are shares of the graph's."""
    yield "graph", "budget", "extra cost", "proved least", "square root of n", "seconds"
    for graph in map(linearize.load, args.graphs):
        given, total = linearize.peak_memory(graph), total_cost(graph)
        rivals = square_root_plans(graph) if args.peer else []
        for share in args.shares:
            plan, seconds = timed(linearize.rematerialize, graph, f"{share}%")
            ours, least = f"{plan.extra_cost / total:.2%}", f"{plan.cost_bound / total:.2%}"
            if not plan.fits:
                ours = f"reaches {plan.peak / given:.1%} for {ours}"
                least = f"no peak under {plan.lower_bound / given:.1%}"
            peer = ""
            if rivals and not plan.impossible:
                peak, extra = min((max(peak, plan.budget), extra) for peak, extra in rivals)
                missed = "" if peak <= plan.budget else f"reaches {peak / given:.1%} for "
                peer = f"{missed}{extra / total:.2%}"
            yield graph.name, f"{share}%", ours, least, peer, f"{seconds:.1f}"


def staged(args: argparse.Namespace) -> Rows:
    yield "graph", "budget", "extra cost", "seconds", "CP-SAT", "its bound", "its seconds"
    for graph in map(linearize.load, args.graphs):
        for share in args.shares:
            plan, seconds = timed(linearize.rematerialize, graph, f"{share}%")
            if not plan.impossible:
                solved, theirs = timed(staged_optimum, graph, plan.budget, args.seconds)
                costs = (plan.extra_cost if plan.fits else math.inf, *solved)
                ours, *peer = (f"{cost / total_cost(graph):.2%}" for cost in costs)
                yield graph.name, f"{share}%", ours, f"{seconds:.1f}", *peer, f"{theirs:.1f}"


def small_cases(count: int) -> Iterator[tuple[Graph, int]]:
    """Seeded graphs of 8 to 14 ops, with budgets between the floor and the scheduled peak."""
    rng = random.Random(0)
    while count:
        graph, ops, mirrored = Graph(), rng.randint(8, 14), count % 2
        for op in range(ops):
            skip = min(op - 1, ops - 1 - op) if mirrored else rng.randrange(-1, op)
            inputs = {skip, rng.randrange(op - 2, op) if rng.random() < 0.3 else op - 1}
            size, cost = rng.randint(1, 20), rng.randint(1, 9)
            graph.add_op(op, sorted(t for t in inputs if t >= 0), size=size, cost=cost)
        graph.add_output(ops - 1)
        floor = linearize.rematerialize(graph, 0, time_limit=0).lower_bound
        if floor < (peak := linearize.schedule(graph).peak):
            count -= 1
            yield graph, rng.randrange(floor, peak)


def exact(args: argparse.Namespace) -> Rows:
    yield "graphs", "CP-SAT settles", "of which fit", "we match", "worst gap", "seconds", "CP-SAT's"
    gaps, settled, ours, theirs = [], 0, 0.0, 0.0
    for graph, budget in small_cases(args.count):
        plan, seconds = timed(linearize.rematerialize, graph, budget)
        (best, bound), peer_seconds = timed(any_order_optimum, graph, budget, args.seconds)
        ours, theirs, settled = ours + seconds, theirs + peer_seconds, settled + (best == bound)
        if best == bound < math.inf:
            gaps.append(((plan.extra_cost if plan.fits else math.inf) - best) / total_cost(graph))
    counts = args.count, settled, len(gaps), sum(gap <= 0 for gap in gaps)
    yield *counts, f"{max(gaps, default=0):.2%}", f"{ours:.1f}", f"{theirs:.1f}"


def scale(args: argparse.Namespace) -> Rows:
    """Seconds for each call, given the scheduled order."""
    yield "graph", "ops", "force an order", "worst_case_peak", "edges at twice the peak"
    for generator in (examples.tree, examples.stencil, examples.training_step):
        for graph in map(generator, args.ops):
            found = linearize.schedule(graph, method="fast")
            calls = (
                timed(linearize.control_edges, graph, found.order),
                timed(linearize.worst_case_peak, graph),
                timed(linearize.control_edges, graph, found.order, budget=2 * found.peak),
            )
            yield graph.name, f"{len(graph):,}", *(f"{seconds:.2f}" for _, seconds in calls)


def main() -> None:
    tables = {table.__name__: table for table in (edges, copies, staged, exact, scale)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", choices=tables)
    parser.add_argument("graphs", nargs="*", metavar="GRAPH")
    parser.add_argument("--times", type=float, default=2, help="the budget, in scheduled peaks")
    parser.add_argument("--shares", type=int, nargs="+", default=[50, 25], help="in per cent")
    parser.add_argument("--no-peer", dest="peer", action="store_false")
    parser.add_argument("--seconds", type=float, default=30, help="for each call of CP-SAT")
    parser.add_argument("--count", type=int, default=16)
    parser.add_argument("--ops", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    args = parser.parse_args()
    if args.table in ("edges", "copies", "staged") and not args.graphs:
        parser.error(f"{args.table} needs at least one GRAPH")
    for at, row in enumerate(tables[args.table](args)):
        print("|", " | ".join(map(str, row)), "|", flush=True)
        if not at:
            print("|---" * len(row) + "|")


if __name__ == "__main__":
    main()
