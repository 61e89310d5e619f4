"""`exact` against CP-SAT, which also checks its optima: python -m benchmarks.cpsat [GRAPH...]

The model is that of the ILP papers (OLLA, Checkmate): a boolean says that an op is done by a
step, another that a storage is live in it. It shares no code with the scheduler.
"""

import argparse
from collections import defaultdict
from collections.abc import Hashable
from time import perf_counter
from typing import Any, NamedTuple

import networkx as nx
from ortools.sat.python import cp_model

import linearize
from linearize import Graph, examples


class Solved(NamedTuple):
    order: list[Hashable] | None
    bound: int
    optimal: bool
    seconds: float  # in the solver, without building the model


def solve(graph: Graph, time_limit: float, workers: int = 2) -> Solved:
    """Each op may run only between the counts of its ancestors and descendants."""
    needs, count = linearize.reverse(graph), len(graph)
    dag = nx.DiGraph(needs).reverse()
    first = {op: len(nx.ancestors(dag, op)) for op in dag}
    last = {op: count - 1 - len(nx.descendants(dag, op)) for op in dag}
    model = cp_model.CpModel()
    flags = {(op, t): model.new_bool_var("") for op in dag for t in range(first[op], last[op])}
    true = model.new_constant(1)

    def done(op: Hashable, step: int) -> Any:
        return true if step >= last[op] else flags.get((op, step), ~true)

    for op, step in flags:
        model.add_implication(done(op, step), done(op, step + 1))
        for need in needs[op]:
            model.add_implication(done(op, step), done(need, step - 1))

    owner = {name: _storage(graph, name) for name in graph.tensors}
    size = {
        t.name: t.size for t in graph.tensors.values() if t.alias_of is None and not t.persistent
    }
    producer = {name: record.name for record in graph.ops.values() for name in record.outputs}
    kept, users = {owner[name] for name in graph.outputs}, defaultdict(list)
    for record in graph.ops.values():
        for storage in dict.fromkeys(owner[name] for name in (*record.inputs, *record.outputs)):
            users[storage].append(record.name)
    peak = model.new_int_var(0, linearize.peak_memory(graph), "peak")
    for step in range(count):
        model.add(sum(done(op, step) for op in dag) == step + 1)
        terms = [
            o.workspace * (done(o.name, step) - done(o.name, step - 1))
            for o in graph.ops.values()
            if o.workspace
        ]
        for storage in (name for name in size if size[name] and (name in users or name in kept)):
            maker = producer.get(storage)
            waiting = [user for user in users[storage] if last[user] >= step]
            if (maker is not None and first[maker] > step) or not (waiting or storage in kept):
                continue
            made, live = true if maker is None else done(maker, step), model.new_bool_var("")
            for over in [~true] if storage in kept else [done(user, step - 1) for user in waiting]:
                model.add_bool_or([~made, over, live])
            terms.append(size[storage] * live)
        model.add(sum(terms) <= peak)
    model.minimize(peak)

    solver = cp_model.CpSolver()
    solver.parameters.max_time_in_seconds, solver.parameters.num_workers = time_limit, workers
    status, order = solver.solve(model), None
    if status in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        order = sorted(dag, key=lambda op: -sum(solver.value(done(op, t)) for t in range(count)))
    bound = int(solver.best_objective_bound)
    return Solved(order, bound, status == cp_model.OPTIMAL, solver.wall_time)


def _storage(graph: Graph, tensor: Hashable) -> Hashable:
    while (base := graph.tensors[tensor].alias_of) is not None:
        tensor = base
    return tensor


def _suite() -> list[Graph]:
    return [
        *(examples.layered(ops, seed) for seed, ops in enumerate((25, 30, 35, 40, 45, 50))),
        examples.tree(30),
        examples.tree(45),
        examples.stencil(36, 2),
        examples.caterpillar(50),
        examples.training_step(60),
        examples.training_step(110),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", help="default: generated graphs of 25 to 110 ops")
    parser.add_argument("--time-limit", type=float, default=20, help="for each solver and graph")
    parser.add_argument("--workers", type=int, default=2, help="CP-SAT's; exact has one")
    args = parser.parse_args()
    linearize.schedule(examples.layered(20), method="exact")
    ours = theirs = 0.0
    print("| graph | ops | exact | seconds | CP-SAT | seconds |\n|---|--:|--:|--:|--:|--:|")
    for graph in map(linearize.load, args.graphs) if args.graphs else _suite():
        graph.validate()
        started = perf_counter()
        result = linearize.schedule(graph, method="exact", time_limit=args.time_limit)
        seconds = perf_counter() - started
        solved = solve(graph, args.time_limit, args.workers)
        peak = linearize.peak_memory(graph, solved.order)
        if solved.bound > result.peak or peak < result.lower_bound:
            raise SystemExit(f"{graph.name}: the solvers contradict each other: {result}, {solved}")
        if solved.optimal and result.optimal:
            ours, theirs = ours + seconds, theirs + solved.seconds
        spans = (_span(result.lower_bound, result.peak), _span(solved.bound, peak))
        print(
            f"| {graph.name} | {len(graph)} | {spans[0]} | {seconds:.4f} "
            f"| {spans[1]} | {solved.seconds:.2f} |",
            flush=True,
        )
    if ours:
        print(f"\nSolved by both: {ours:.3f} s against {theirs:.1f} s, {theirs / ours:,.0f} times.")


def _span(bound: int, peak: int) -> str:
    return f"{peak:,}" if bound == peak else f"{bound:,} to {peak:,}"


if __name__ == "__main__":
    main()
