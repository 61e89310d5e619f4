"""Turn a fitted graph of blocks back into a program that PyTorch can run.

Each op of that graph leads back to a block through its origin, and the block's nodes are emitted
with the op's own inputs. A recomputed block gives the same values as its first run: a random op
replays the generator's saved state, and a batch norm leaves its running statistics out.
"""

import dataclasses
import operator
from collections import Counter
from collections.abc import Hashable
from typing import Any

import torch
from torch import fx

from linearize.adapters.torch import ops
from linearize.adapters.torch._compat import schema
from linearize.adapters.torch.generators import rng_state, set_rng_state
from linearize.adapters.torch.program import NodeInfo, Program, Storage, calls, is_view, reads
from linearize.adapters.torch.train.blocks import Block, statistics_of
from linearize.fitting.api import Fit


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


def replay_bytes(program: Program) -> int:
    """Return the most that saved generator states can take, which the graph does not count."""
    states = [_state_size(node.meta["draws_on"]) for node in program if "draws_on" in node.meta]
    return sum(states) + max(states, default=0)


def rebuild(program: Program, blocks: dict[Any, Block], fitted: Fit) -> Program:
    """Return the program that runs the fitted graph's ops, in its order."""
    runs, origins = list(fitted.graph.ops.values()), fitted.op_origins
    sources = [blocks[origins[op.name].original if op.name in origins else op.name] for op in runs]
    builder = _Builder(program, Counter(node for block in sources for node in block.nodes))
    unread = Counter([*(tensor for op in runs for tensor in op.inputs), *fitted.graph.outputs])
    buffers: dict[Hashable, _Buffer] = {}
    for op, block in zip(runs, sources, strict=True):
        unread.subtract(op.inputs)
        inputs = dict(zip(block.reads, op.inputs, strict=True))
        scope = {s: buffers[tensor] for s, tensor in inputs.items() if tensor in buffers}
        builder.run(block, scope, {s for s, tensor in inputs.items() if unread[tensor]})
        buffers |= {t: scope[s] for s, t in zip(block.makes, op.outputs, strict=True)}
    output = next(reversed(program))
    kept = zip(reads(program, output), fitted.graph.outputs, strict=True)
    builder.finish(output, {s: buffers[tensor] for s, tensor in kept if tensor in buffers})
    return builder.program


class _Buffer:
    """One allocation in the new program. `nodes` maps the old tensors in it to new ones."""

    def __init__(self, storage: Any, root: fx.Node | None, nodes: dict[Any, Any]) -> None:
        self.storage, self.root, self.nodes = storage, root, nodes


_Scope = dict[Any, _Buffer]  # by storage


class _Builder:
    """Emits blocks one after another, with the views, copies and generator states they need."""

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

    def run(self, block: Block, scope: _Scope, needed: set[Storage]) -> None:
        """Emit a block, and add what it makes to `scope`. `needed` must not be overwritten."""
        for node in block.nodes:
            for storage in self._old[node].writes:
                if storage in needed and storage in scope:
                    needed.remove(storage)
                    scope[storage] = self._cloned(scope[storage])
            self._emit(node, scope)

    def finish(self, output: fx.Node, scope: _Scope) -> None:
        if self._done != {n for n in calls(self._old) if not is_view(self._old, n)}:
            raise RuntimeError("recomputation dropped an op")
        values = fx.map_arg(output.args[0], lambda arg: self._value(arg, scope))
        self.program[self._graph.output(values)] = NodeInfo()

    def _emit(self, node: fx.Node, scope: _Scope) -> None:
        info, again = self._old[node], node in self._done
        target, args, kwargs = node.target, node.args, node.kwargs
        if again and statistics_of(self._old, node):
            args = tuple(
                None if spec.name in ops.STATISTICS else arg
                for spec, arg in zip(schema(target).arguments, args, strict=False)
            )
            info = dataclasses.replace(info, writes=())
        args, kwargs = fx.map_arg((args, kwargs), lambda arg: self._value(arg, scope))
        if (device := node.meta.get("draws_on")) and self._runs[node] > 1:
            size = _state_size(device)
            if again:
                target, args = redraw, (device, self._states[node], target, *args)
                info = dataclasses.replace(info, effect="", workspace=info.workspace + size)
            else:
                saved = NodeInfo((Storage(size),), effect="ordered")
                self._states[node] = self._call(rng_state, (device,), {}, saved)
        self._done.add(node)
        new = self._call(target, args, kwargs, info)
        scope |= {s: _Buffer(Storage(s.size), node, {}) for s in info.results}
        self.program[new] = self._moved(info, scope)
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
            buffer.nodes[view] = self._call(view.target, args, kwargs, NodeInfo((buffer.storage,)))
        return buffer.nodes[node]

    def _cloned(self, buffer: _Buffer) -> _Buffer:
        storage = Storage(buffer.storage.size)
        source = buffer.nodes[buffer.root]
        clone = self._call(torch.ops.aten.clone.default, (source,), {}, NodeInfo((storage,)))
        return _Buffer(storage, buffer.root, {buffer.root: clone})

    def _call(self, target: Any, args: Any, kwargs: Any, info: NodeInfo) -> fx.Node:
        node = self._graph.call_function(target, tuple(args), kwargs)
        self.program[node] = info
        return node

    @staticmethod
    def _moved(info: NodeInfo, scope: _Scope) -> NodeInfo:
        results, writes = (
            tuple(scope[s].storage if s in scope else s for s in storages)
            for storages in (info.results, info.writes)
        )
        return dataclasses.replace(info, results=results, writes=writes)
