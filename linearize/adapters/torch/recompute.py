"""Rewrite a recorded program so that it makes some tensors again instead of keeping them."""

import dataclasses
import operator
from collections import Counter
from collections.abc import Hashable
from typing import Any

import torch
from torch import fx

from linearize.adapters.torch import effects
from linearize.adapters.torch.generators import rng_state, set_rng_state
from linearize.adapters.torch.program import Facts, Program, Storage, calls, reads
from linearize.adapters.torch.tasks import Task, is_view, split, statistics_of
from linearize.fitting.recompute import rematerialize


def redraw(device: torch.device, state: torch.Tensor, op: Any, *args: Any, **kwargs: Any) -> Any:
    """Run a random op from the state that its first run had, and leave the generator as it is."""
    latest = rng_state(device)
    set_rng_state(device, state)
    try:
        return op(*args, **kwargs)
    finally:
        set_rng_state(device, latest)


def _state_size(device: torch.device) -> int:
    """States are kept on the CPU, so they take nothing from another device."""
    return rng_state(device).nbytes if device.type == "cpu" else 0


def recompute(
    program: Program, budget: int, time_limit: float | None
) -> tuple[Program, float, bool]:
    """Return a program with the same results, its extra cost as a share of the original's, and
    whether the search has met `budget`.
    """
    graph, tasks = split(program)
    states = [_state_size(node.meta["draws_on"]) for node in program if "draws_on" in node.meta]
    reserve = sum(states) + max(states, default=0)
    plan = rematerialize(graph, max(budget - reserve, 0), time_limit=time_limit)
    ops = [plan.graph.ops[name] for name in plan.order]
    steps = [(tasks[plan.copies.get(op.name, op.name)], op.inputs, op.outputs) for op in ops]
    builder = _Builder(program, Counter(node for task, _, _ in steps for node in task.nodes))
    unread = Counter([*(tensor for op in ops for tensor in op.inputs), *plan.graph.outputs])
    buffers: dict[Hashable, _Buffer] = {}
    for task, inputs, outputs in steps:
        unread.subtract(inputs)
        scope = {s: buffers[t] for s, t in zip(task.reads, inputs, strict=True) if t in buffers}
        needed = {s for s, tensor in zip(task.reads, inputs, strict=True) if unread[tensor]}
        builder.run(task, scope, needed)
        buffers |= {t: scope[s] for s, t in zip(task.makes, outputs, strict=True) if s in scope}
    output = next(reversed(program))
    kept = zip(reads(program, output), plan.graph.outputs, strict=True)
    builder.finish(output, {s: buffers[tensor] for s, tensor in kept if tensor in buffers})
    total = sum(op.cost for op in graph.ops.values())
    return builder.program, plan.extra_cost / (total or 1), plan.fits


class _Buffer:
    """One allocation in the new program. `nodes` maps the old tensors in it to new ones."""

    def __init__(self, storage: Any, root: fx.Node | None, nodes: dict[Any, Any]) -> None:
        self.storage, self.root, self.nodes = storage, root, nodes


_Scope = dict[Any, _Buffer]  # by storage


class _Builder:
    """Emits tasks one after another, with the views, copies and generator states they need."""

    def __init__(self, old: Program, runs: Counter[fx.Node]) -> None:
        self.program: Program = {}
        self._old, self._runs = old, runs
        self._graph = fx.Graph()
        self._states: dict[fx.Node, fx.Node] = {}
        self._done: set[fx.Node] = set()
        self._given: _Scope = {}
        for node in old:
            if node.op == "placeholder":
                self.program[new := self._graph.node_copy(node)] = old[node]
                # A placeholder that is no tensor stands under the key None.
                for storage in old[node].results or (None,):
                    self._given.setdefault(storage, _Buffer(storage, None, {})).nodes[node] = new
        self._history = _History(old, set(self._given))

    def run(self, task: Task, scope: _Scope, needed: set[Storage]) -> None:
        """Emit a task, and add what it makes to `scope`. `needed` must not be overwritten."""
        for node in task.nodes:
            for storage in self._old[node].writes:
                if storage in needed and storage in scope:
                    needed.remove(storage)
                    scope[storage] = self._cloned(scope[storage])
            self._emit(node, scope)

    def finish(self, output: fx.Node, scope: _Scope) -> None:
        if self._done != {n for n in calls(self._old) if not is_view(self._old, n)}:
            raise RuntimeError("recomputation dropped an op")
        values = fx.map_arg(output.args[0], lambda arg: self._value(arg, scope))
        self.program[self._graph.output(values)] = Facts()

    def _emit(self, node: fx.Node, scope: _Scope) -> None:
        facts, again = self._old[node], node in self._done
        target, args, kwargs = node.target, node.args, node.kwargs
        self._history.check(node, again)
        if again and statistics_of(self._old, node):
            args = tuple(
                None if spec.name in effects.STATISTICS else arg
                for spec, arg in zip(target._schema.arguments, args, strict=False)
            )
            facts = dataclasses.replace(facts, writes=())
        args, kwargs = fx.map_arg((args, kwargs), lambda arg: self._value(arg, scope))
        if (device := node.meta.get("draws_on")) and self._runs[node] > 1:
            size = _state_size(device)
            if again:
                target, args = redraw, (device, self._states[node], target, *args)
                facts = dataclasses.replace(facts, ordered=False, workspace=facts.workspace + size)
            else:
                saved = Facts((Storage(size),), ordered=True)
                self._states[node] = self._call(rng_state, (device,), {}, saved)
        self._done.add(node)
        new = self._call(target, args, kwargs, facts)
        scope |= {s: _Buffer(Storage(s.size), node, {}) for s in facts.results}
        self.program[new] = self._moved(facts, scope)
        # Items are picked from a tuple at once, as the tuple keeps them all alive.
        made = [(node, new)]
        while made:
            old, new = made.pop()
            for storage in self._old[old].results:
                scope[storage].root, scope[storage].nodes = old, {old: new}
            for pick in (user for user in old.users if user.target is operator.getitem):
                picked = self._moved(self._old[pick], scope)
                made.append((pick, self._call(pick.target, (new, pick.args[1]), {}, picked)))

    def _value(self, node: fx.Node, scope: _Scope) -> fx.Node:
        """Return the new node for an old argument, taking its views again where need be."""
        storage = next(iter(self._old[node].results), None)
        buffer = scope.get(storage) or self._given[storage]
        views, base = [], node
        while base not in buffer.nodes:
            views.append(base)
            base = base.args[0]
        for view in reversed(views):
            args, kwargs = fx.map_arg((view.args, view.kwargs), buffer.nodes.__getitem__)
            buffer.nodes[view] = self._call(view.target, args, kwargs, Facts((buffer.storage,)))
        return buffer.nodes[node]

    def _cloned(self, buffer: _Buffer) -> _Buffer:
        storage = Storage(buffer.storage.size)
        source = buffer.nodes[buffer.root]
        clone = self._call(torch.ops.aten.clone.default, (source,), {}, Facts((storage,)))
        return _Buffer(storage, buffer.root, {buffer.root: clone})

    def _call(self, target: Any, args: Any, kwargs: Any, facts: Facts) -> fx.Node:
        node = self._graph.call_function(target, tuple(args), kwargs)
        self.program[node] = facts
        return node

    @staticmethod
    def _moved(facts: Facts, scope: _Scope) -> Facts:
        results, writes = (
            tuple(scope[s].storage if s in scope else s for s in storages)
            for storages in (facts.results, facts.writes)
        )
        return dataclasses.replace(facts, results=results, writes=writes)


class _History:
    """Checks, apart from the search, that each run sees the weights and draws that it should."""

    def __init__(self, program: Program, given: set[Storage]) -> None:
        self._program, self._given = program, given
        self._count = Counter[Any]()
        self._expected = {node: self._advance(node, False) for node in calls(program)}
        self._count.clear()

    def check(self, node: fx.Node, again: bool) -> None:
        if not self._advance(node, again).items() <= self._expected[node].items():
            raise RuntimeError(f"recomputation moved {node.name} across a write or a random op")

    def _advance(self, node: fx.Node, again: bool) -> dict[Any, int]:
        """Return how many writes each outside storage of the node has had, and count its own."""
        facts = self._program[node]
        skipped = statistics_of(self._program, node) if again else ()
        keys: list[Any] = [
            s.group for s in reads(self._program, node) if s in self._given and s not in skipped
        ]
        effects_: list[Any] = [
            s.group for s in facts.writes if s in self._given and s not in skipped
        ]
        if facts.ordered and not again:
            keys.append("ordered")
            effects_.append("ordered")
        seen = {key: self._count[key] for key in keys}
        self._count.update(effects_)
        return seen
