"""From a sequence of runs to an ordinary graph, with a new op for each repeated run."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

from linearize.fitting.recompute.problem import Problem
from linearize.graph import Graph
from linearize.graph.arrays import Ints
from linearize.graph.records import Op, Tensor

Version = tuple[Hashable, int]  # an op or a tensor, and which of its runs, from 1

_REPLAYED: dict[str, Any] = {"writes": (), "effect": "", "replayable": False}


class Copy(NamedTuple):
    """The name of a copy of an op or tensor whose own name is not a string."""

    original: Hashable
    run: int

    def __str__(self) -> str:
        return f"{getattr(self.original, 'name', self.original)}@{self.run}"


def rewrite(
    graph: Graph, problem: Problem, sequence: Ints
) -> tuple[Graph, dict[Hashable, Hashable]]:
    """Return the graph whose given order is `sequence`, and `{new name: original}`.

    The first run of an op keeps its name. So does the tensor of that run, unless a later run
    makes the graph's output: outputs keep their names.
    """
    replay = _Replay(graph, problem)
    for name in problem.arrays.op_names(problem.original[sequence[1:-1]]):
        replay.run(graph.ops[name])
    for name in graph.outputs:
        replay.refresh(name)

    copies: dict[Hashable, Hashable] = {}
    outputs = set(graph.outputs)

    def name_of(name: Hashable, run: int) -> Hashable:
        if run == 1:
            return name
        new = f"{name}@{run}" if isinstance(name, str) else Copy(name, run)
        while new in graph.ops or new in graph.tensors or copies.get(new, name) != name:
            new = f"{new}'" if isinstance(new, str) else Copy(new, run)
        copies[new] = name
        return new

    def tensor_name(version: Version) -> Hashable:
        name, run = version
        if name in outputs and run in (1, last := replay.made(name)):
            run = last + 1 - run
        return name_of(name, run)

    tensors = [tensor for name, tensor in graph.tensors.items() if name not in replay.producer]
    waits = _hazard_edges(problem, replay.runs)
    ops = []
    for op, run, inputs, made in replay.steps:
        extra = [name_of(*before) for before in waits.get(op.name, ())]
        if run > 1 and op.replayable:
            extra.append(op.name)  # it repeats what the first run saved
        renamed = {version[0]: tensor_name(version) for version in inputs}
        ops.append(
            op._replace(
                name=name_of(op.name, run),
                inputs=tuple(map(renamed.__getitem__, op.inputs)),
                outputs=tuple(tensor_name((name, run)) for name in op.outputs),
                after=tuple(dict.fromkeys([*op.after, *extra])) if extra else op.after,
                overwrites=tuple(map(renamed.__getitem__, op.overwrites)),
                **({} if run == 1 else _REPLAYED),
            )
        )
        for tensor, base in made:
            alias_of = None if base is None else tensor_name(base)
            tensors.append(tensor._replace(name=tensor_name((tensor.name, run)), alias_of=alias_of))
    return graph.derived(ops, tensors, graph.outputs), copies


class _Replay:
    """Runs ops in turn. Each reads the latest run of its inputs, with the views that this needs."""

    def __init__(self, graph: Graph, problem: Problem) -> None:
        arrays = problem.arrays
        names = list(graph.tensors)
        self.tensors = graph.tensors
        self.producer = {name: op for op in graph.ops.values() for name in op.outputs}
        self.root = dict(zip(names, map(names.__getitem__, arrays.tensor_root), strict=True))
        self.viewed = {
            op: names[tensor]
            for op, tensor in zip(graph.ops, problem.viewed.tolist(), strict=True)
            if tensor >= 0
        }
        listed = set(arrays.op_names(problem.original))
        self.folded = defaultdict[Hashable, list[Op]](list)
        for view, tensor in self.viewed.items():
            if view not in listed:
                self.folded[tensor].append(graph.ops[view])
        self.runs = Counter[Hashable]()
        self.looks_at: dict[Hashable, int] = {}  # view -> the run of the storage at its last run
        self.steps: list[tuple[Op, int, list[Version], list[tuple[Tensor, Version | None]]]] = []

    def made(self, tensor: Hashable) -> int:
        """Which run made the tensor last; 1 if none has."""
        return max(1, self.runs[self.producer[tensor].name]) if tensor in self.producer else 1

    def run(self, op: Op) -> None:
        """Run an op; the first time, its folded views follow at once, where they hold no memory."""
        for name in op.inputs:
            self.refresh(name)
        pending = [op]
        while pending:
            self._emit(op := pending.pop())
            if self.runs[op.name] == 1:
                views = [view for name in op.outputs for view in self.folded.get(name, ())]
                pending += reversed(views)

    def refresh(self, tensor: Hashable) -> None:
        """Run again the views that lead to `tensor`, if they look at an earlier run's storage."""
        views = []
        while self._is_stale(tensor):
            views.append(self.producer[tensor])
            tensor = self.viewed[views[-1].name]
        for view in reversed(views):
            self._emit(view)

    def _is_stale(self, tensor: Hashable) -> bool:
        op = self.producer.get(tensor)
        if op is None or op.name not in self.viewed:
            return False
        return self.looks_at.get(op.name) != self.made(self.root[tensor])

    def _emit(self, op: Op) -> None:
        self.runs[op.name] += 1
        if op.name in self.viewed:
            self.looks_at[op.name] = self.made(self.root[self.viewed[op.name]])
        made: list[tuple[Tensor, Version | None]] = []
        for name in op.outputs:
            base = self.tensors[name].alias_of
            if base is not None and self._is_stale(base):
                base = self.root[name]
            made.append((self.tensors[name], None if base is None else (base, self.made(base))))
        inputs = [(name, self.made(name)) for name in op.inputs]
        self.steps.append((op, self.runs[op.name], inputs, made))


def _hazard_edges(problem: Problem, runs: Counter[Hashable]) -> dict[Hashable, list[Version]]:
    """Return the runs that each op must wait for, so that no valid order changes what is read.

    A path that put a read before a write may now lead from another run, so the storages that
    a copied op reads have all their hazards spelled out. The others are as safe as they were.
    """
    names = problem.arrays.op_names
    before, after, roots = problem.hazards
    hazards = list(zip(names(before), names(after), roots.tolist(), strict=True))
    exposed = {root for first, then, root in hazards if runs[first] > 1 or runs[then] > 1}
    waits = defaultdict[Hashable, list[Version]](list)
    for first, then, root in hazards:
        if root in exposed:
            waits[then] += [(first, run + 1) for run in range(runs[first])]
    return waits
