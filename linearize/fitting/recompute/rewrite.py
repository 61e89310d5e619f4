"""From a sequence of runs to an ordinary graph, with a new op for each repeated run.

Each run reads the latest run of its inputs, as the annealer assumed. A view of a storage that has
been made again is taken again first. Control edges then keep each copy between the same two
writes as its original, so that every valid order of the new graph computes the same.
"""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from linearize.fitting.means import Origin, Rewrite
from linearize.fitting.recompute.problem import CopyProblem
from linearize.graph import Graph
from linearize.graph.csr import Ints
from linearize.graph.memory import resolve_order
from linearize.graph.records import Op, in_bulk

_REPLAYED: dict[str, Any] = {"writes": (), "effect": "", "replayable": False}


class Rerun(NamedTuple):
    """A step of an `Origin`: which run of the op this is, or made this tensor, from 1."""

    number: int


class Copy(NamedTuple):
    """The name of a copy of an op or tensor whose own name is not a string."""

    original: Hashable
    run: int

    def __str__(self) -> str:
        return f"{getattr(self.original, 'name', self.original)}@{self.run}"


@in_bulk()
def rewrite(graph: Graph, problem: CopyProblem, sequence: Ints) -> Rewrite:
    """Return the graph whose given order is `sequence`.

    The first run of an op keeps its name. So does the tensor of that run, unless a later run
    makes the graph's output: outputs keep their names.
    """
    replay, old_ops, old_tensors = _Replay(graph, problem), graph.ops, graph.tensors
    for name in problem.arrays.op_names(problem.original[sequence[1:-1]]):
        replay.run(old_ops[name])
    for name in graph.outputs:
        replay.refresh(name)
    if len(replay.steps) == len(old_ops):
        return Rewrite(graph, resolve_order(problem.arrays, [op.name for op, *_ in replay.steps]))

    originals: dict[Hashable, Hashable] = {}
    op_origins: dict[Hashable, Origin] = {}
    tensor_origins: dict[Hashable, Origin] = {}
    remade = {name: replay.made[name] for name in graph.outputs if name in replay.made}

    def name_of(name: Hashable, run: int) -> Hashable:
        if run == 1:
            return name
        new = f"{name}@{run}" if isinstance(name, str) else Copy(name, run)
        while new in old_ops or new in old_tensors or originals.setdefault(new, name) != name:
            new = f"{new}'" if isinstance(new, str) else Copy(new, run)
        return new

    def tensor_name(name: Hashable, run: int) -> Hashable:
        last = remade.get(name, 1)
        return name_of(name, last + 1 - run if run in (1, last) else run)

    tensors = [tensor for name, tensor in old_tensors.items() if name not in replay.producer]
    waits, ops = _hazard_edges(problem, replay.runs), []
    for op, run, made, bases in replay.steps:
        if not (
            run > 1 or made or bases or op.name in waits or remade.keys() & op.inputs + op.outputs
        ):
            ops.append(op)
            tensors += map(old_tensors.__getitem__, op.outputs)
            continue
        new = {
            t: tensor_name(t, made.get(t, 1)) for t in (*op.inputs, *op.outputs, *bases.values())
        }
        extra = [name_of(*before) for before in waits.get(op.name, ())]
        if run > 1:
            op_origins[name_of(op.name, run)] = Origin(op.name, (Rerun(run),))
            extra += [op.name] * op.replayable  # it repeats what the first run saved
        ops.append(
            op._replace(
                name=name_of(op.name, run),
                after=tuple(dict.fromkeys([*op.after, *extra])) if extra else op.after,
                inputs=tuple(new[name] for name in op.inputs),
                outputs=tuple(new[name] for name in op.outputs),
                overwrites=tuple(new[name] for name in op.overwrites),
                **({} if run == 1 else _REPLAYED),
            )
        )
        for name in op.outputs:
            alias_of = new[bases[name]] if name in bases else None
            tensors.append(old_tensors[name]._replace(name=new[name], alias_of=alias_of))
            if new[name] != name:
                tensor_origins[new[name]] = Origin(name, (Rerun(run),))
    return Rewrite(graph.derived(ops, tensors, graph.outputs), None, op_origins, tensor_origins)


class _Replay:
    """Runs ops in turn, with the views that they need.

    Each of `steps` is an op, the number of its run, the run that made each of its tensors where
    that is not the first, and the tensor of which each output is an alias.
    """

    def __init__(self, graph: Graph, problem: CopyProblem) -> None:
        arrays, ops, names = problem.arrays, list(graph.ops.values()), list(graph.tensors)
        self.producer = {name: op for op in ops for name in op.outputs}
        self.base, self.root = {}, {}  # of each alias
        for at in np.flatnonzero(arrays.columns.alias_of >= 0).tolist():
            self.base[names[at]] = names[arrays.columns.alias_of[at]]
            self.root[names[at]] = names[arrays.tensor_root[at]]
        views = np.flatnonzero(problem.viewed >= 0)
        self.viewed = {ops[view].name: names[problem.viewed[view]] for view in views}
        self.folded = defaultdict[Hashable, list[Op]](list)
        for view in np.setdiff1d(views, problem.original):
            self.folded[self.viewed[ops[view].name]].append(ops[view])
        self.runs: dict[Hashable, int] = {}
        self.made: dict[Hashable, int] = {}  # tensor -> its latest run, if it has had several
        self.looks_at: dict[Hashable, int] = {}  # view -> the run of the storage at its last run
        self.steps: list[tuple[Op, int, dict[Hashable, int], dict[Hashable, Hashable]]] = []

    def run(self, op: Op) -> None:
        """Run an op; the first time, its folded views follow at once, where they hold no memory."""
        for name in filter(self.base.__contains__, op.inputs):
            self.refresh(name)
        pending = [op]
        while pending:
            if self._emit(op := pending.pop()) == 1 and self.folded:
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
        return self.looks_at.get(op.name) != self.made.get(self.root[tensor], 1)

    def _emit(self, op: Op) -> int:
        run = self.runs[op.name] = self.runs.get(op.name, 0) + 1
        made, bases = self.made, {}
        if run > 1:
            made |= dict.fromkeys(op.outputs, run)
        if op.name in self.viewed:
            self.looks_at[op.name] = made.get(self.root[op.outputs[0]], 1)
        for name in filter(self.base.__contains__, op.outputs):
            bases[name] = self.root[name] if self._is_stale(self.base[name]) else self.base[name]
        tensors = filter(made.__contains__, (*op.inputs, *op.outputs, *bases.values()))
        self.steps.append((op, run, {name: made[name] for name in tensors}, bases))
        return run


def _hazard_edges(problem: CopyProblem, runs: dict[Hashable, int]) -> dict[Hashable, list[Copy]]:
    """Return the runs that each op must wait for, so that no valid order changes what is read.

    A path that put a read before a write may now lead from another run, so the storages that
    a copied op reads have all their hazards spelled out. The others are as safe as they were.
    """
    names = problem.arrays.op_names
    before, after, roots = problem.hazards
    hazards = list(zip(names(before), names(after), roots.tolist(), strict=True))
    exposed = {root for first, then, root in hazards if runs[first] > 1 or runs[then] > 1}
    waits = defaultdict[Hashable, list[Copy]](list)
    for first, then, root in hazards:
        if root in exposed:
            waits[then] += [Copy(first, run + 1) for run in range(runs[first])]
    return waits
