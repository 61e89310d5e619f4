"""The baselines of `benchmarks.budget`: square-root-n checkpointing and two CP-SAT models."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import pairwise

import numpy as np
from ortools.sat.python import cp_model

import linearize
from linearize import Graph, Op


def square_root_plans(graph: Graph) -> list[tuple[int, float]]:
    """Return the peak and the extra cost of each way to checkpoint the graph.

    This is the scheme of Chen, Xu, Zhang and Guestrin (2016) at its best: on the given and the
    scheduled order, with every way of cutting that `_segmentations` lists, and running again
    only those ops of a segment that the backward pass needs.
    """
    plans = []
    for order in dict.fromkeys(map(tuple, (graph.ops, linearize.get_execution_order(graph)))):
        ordered = linearize.reorder(graph, order)
        plans.append((linearize.peak_memory(ordered), 0.0))
        for borders in dict.fromkeys(_segmentations(ordered)):
            new = _checkpointed(ordered, borders)
            extra = sum(op.cost for op in new.ops.values() if op.name[1])
            plans.append((linearize.peak_memory(new), extra))
    return plans


def _segmentations(graph: Graph) -> Iterator[tuple[int, ...]]:
    """Cut the steps up to the peak into 2 to 4 sqrt(n) parts, of equal ops or equal bytes.

    Each cut is tried where it falls, and at the narrowest step nearby. The last part is kept.
    """
    ops, profile = list(graph.ops.values()), linearize.memory_profile(graph)
    forward = profile.index(max(profile)) + 1
    last_read = {name: step for step in range(forward) for name in ops[step].inputs}
    change = np.zeros(forward + 1, np.int64)
    made = np.zeros(forward, np.int64)
    for step, op in enumerate(ops[:forward]):
        for name in op.outputs:
            made[step] += graph.tensors[name].size
            change[step] += graph.tensors[name].size
            change[last_read.get(name, step)] -= graph.tensors[name].size
    crossing = change.cumsum()
    for parts in sorted({round(k) for k in np.geomspace(2, 4 * math.sqrt(forward), 12)}):
        for measure in (np.arange(1, forward + 1), made.cumsum()):
            marks = np.searchsorted(measure, measure[-1] * np.arange(1, 2 * parts) / (2 * parts))
            yield tuple(marks[1::2].tolist())
            windows = pairwise(marks[::2].tolist())
            yield tuple(low + int(crossing[low : high + 1].argmin()) for low, high in windows)


def _checkpointed(graph: Graph, borders: tuple[int, ...]) -> Graph:
    """Keep what crosses a border, and make the rest again when first needed after the peak."""
    ops, profile = list(graph.ops.values()), linearize.memory_profile(graph)
    forward = profile.index(max(profile)) + 1
    segment = np.searchsorted(borders, np.arange(len(ops))).tolist()
    maker = {name: step for step, op in enumerate(ops) for name in op.outputs}
    root = {}
    for name in graph.tensors:
        base = name
        while graph.tensors[base].alias_of is not None:
            base = graph.tensors[base].alias_of
        root[name] = base
    writes = defaultdict[Hashable, list[int]](list)
    kept = {root[name] for name in graph.outputs}
    for step, op in enumerate(ops):
        for name in () if op.recomputable else op.outputs:
            writes[root[name]].append(step)
        for base in (root[name] for name in op.inputs):
            if base not in maker or (step < forward and segment[maker[base]] != segment[step]):
                kept.add(base)
    kept |= {*writes, *(name for name, step in maker.items() if segment[step] == len(borders))}

    new, run = Graph(), dict.fromkeys(graph.tensors, 0)
    for tensor in graph.tensors.values():
        if tensor.name not in maker:
            base = None if tensor.alias_of is None else (tensor.alias_of, 0)
            new.add_tensor(
                (tensor.name, 0), tensor.size, alias_of=base, persistent=tensor.persistent
            )

    def emit(op: Op, again: int) -> None:
        inputs = [(name, run[name]) for name in op.inputs]
        for tensor in map(graph.tensors.__getitem__, op.outputs):
            base = None if tensor.alias_of is None else (tensor.alias_of, run[tensor.alias_of])
            new.add_tensor((tensor.name, again), tensor.size, alias_of=base)
            run[tensor.name] = again
        outputs = [(name, again) for name in op.outputs]
        new.add_op((op.name, again), inputs, outputs, workspace=op.workspace, cost=op.cost)

    def is_dropped(name: Hashable, now: int) -> bool:
        if root[name] in kept or run[name] or maker[name] >= forward:
            return False
        first = maker[root[name]]
        return not any(first < step < now for t in ops[first].inputs for step in writes[root[t]])

    for now, op in enumerate(ops):
        cone, pending = set(), list(op.inputs) if now >= forward else []
        while pending:
            if is_dropped(name := pending.pop(), now) and maker[name] not in cone:
                cone.add(maker[name])
                pending += ops[maker[name]].inputs
        for step in sorted(cone):
            emit(ops[step], 1)
        emit(op, 0)
    new.add_output(*((name, run[name]) for name in graph.outputs))
    return new


Solved = tuple[float, float]  # the least extra cost found and its bound; infinite if none fits


def any_order_optimum(graph: Graph, budget: int, seconds: float) -> Solved:
    """Solve over all orders of up to twice as many runs as ops. Each op makes one tensor."""
    ops, size, needs, results = _plain(graph)
    model, count = cp_model.CpModel(), len(ops)
    runs = [[model.new_bool_var("") for _ in ops] for _ in range(2 * count)]
    live = [[model.new_bool_var("") for _ in ops] for _ in runs]
    for step, (run, held) in enumerate(zip(runs, live, strict=True)):
        model.add_at_most_one(run)
        if step:  # idle steps come last
            model.add(sum(run) <= sum(runs[step - 1]))
        for op in range(count):
            model.add_bool_or([~held[op], run[op], *([live[step - 1][op]] if step else [])])
            model.add_bool_and([held[t] for t in (op, *needs[op])]).only_enforce_if(run[op])
        scratch = sum(op.workspace * x for op, x in zip(ops, run, strict=True))
        model.add(scratch + sum(s * x for s, x in zip(size, held, strict=True)) <= budget)
    model.add_bool_and([live[-1][op] for op in results])
    return _solve(model, ops, [[run[op] for run in runs] for op in range(count)], seconds)


def staged_optimum(graph: Graph, budget: int, seconds: float) -> Solved:
    """Solve the integer program of Checkmate (Jain et al. 2020), which keeps the given order.

    Stage `t` runs op `t` for the first time, after any of the earlier ops in their order.
    """
    ops, size, needs, results = _plain(graph)
    model, count = cp_model.CpModel(), len(ops)
    readers = [[op for op in range(count) if tensor in needs[op]] for tensor in range(count)]
    runs = [[model.new_bool_var("") for _ in range(stage + 1)] for stage in range(count)]
    saved = [[model.new_bool_var("") for _ in range(stage)] for stage in range(count + 1)]
    for stage, run in enumerate(runs):
        before, after = saved[stage], saved[stage + 1]
        model.add(run[stage] == 1)
        changes = [sum(s * x for s, x in zip(size, before, strict=False))]
        for op in range(stage + 1):
            model.add_bool_or([~after[op], run[op], *before[op : op + 1]])
            changes.append(size[op] * run[op])
            for tensor in needs[op]:
                model.add_bool_or([~run[op], run[tensor], before[tensor]])
            model.add(sum(changes) + ops[op].workspace * run[op] <= budget)
            for tensor in (op, *needs[op]):
                freed = model.new_bool_var("")
                waiting = [~run[other] for other in readers[tensor] if op < other <= stage]
                model.add_bool_and([run[op], ~after[tensor], *waiting]).only_enforce_if(freed)
                changes.append(-size[tensor] * freed)

    model.add_bool_and([saved[-1][op] for op in results])
    return _solve(model, ops, [[run[op] for run in runs[op:]] for op in range(count)], seconds)


def _plain(graph: Graph) -> tuple[list[Op], list[int], list[set[int]], list[int]]:
    """Return the ops, the size of the one tensor of each, its inputs, and the graph's outputs."""
    ops = list(graph.ops.values())
    number = {op.outputs[0]: at for at, op in enumerate(ops) if len(op.outputs) == 1}
    if number.keys() != graph.tensors.keys() or any(op.after for op in ops):
        raise ValueError(f"{graph.name}: the CP-SAT models need one tensor per op, and no other")
    needs = [{number[name] for name in op.inputs} for op in ops]
    size = [graph.tensors[name].size for name in number]
    return ops, size, needs, [number[name] for name in graph.outputs]


def _solve(
    model: cp_model.CpModel, ops: list[Op], runs: list[list[cp_model.IntVar]], seconds: float
) -> Solved:
    for op, slots in zip(ops, runs, strict=True):
        model.add_linear_constraint(sum(slots), 1, len(slots) if op.recomputable else 1)
    model.minimize(sum(op.cost * (sum(slots) - 1) for op, slots in zip(ops, runs, strict=True)))
    solver = cp_model.CpSolver()
    solver.parameters.max_time_in_seconds = seconds
    solver.parameters.num_workers = 8  # fewer would leave out parts of its portfolio
    status = solver.solve(model)
    if status == cp_model.INFEASIBLE:
        return math.inf, math.inf
    found = status in (cp_model.OPTIMAL, cp_model.FEASIBLE)
    return solver.objective_value if found else math.inf, max(0.0, solver.best_objective_bound)
