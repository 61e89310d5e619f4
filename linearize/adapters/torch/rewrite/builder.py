"""Turn a fitted graph back into a program that PyTorch can run.

Each op of that graph leads back to a traced call through its origin. The call is emitted with the
op's own inputs, under the views that it had. A call that runs again gives the same values as at
first: a random op replays the generator's saved state, and a batch norm leaves its statistics out.
"""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from functools import cache, partial
from math import prod
from typing import Any

import torch
from torch import fx

from linearize.adapters.torch import generators, ops
from linearize.adapters.torch._compat import schema
from linearize.adapters.torch.lengths import Length
from linearize.adapters.torch.memory.kernels import Kernels
from linearize.adapters.torch.program import NodeInfo, Program, Storage, nodes_in
from linearize.adapters.torch.rewrite import pieces
from linearize.adapters.torch.rewrite.dataflow import AtenDataflow, Call, Operand, statistics_of
from linearize.adapters.torch.rewrite.emitter import NoViewError, ProgramEmitter
from linearize.adapters.torch.rewrite.part_calls import accumulate_part, call_part
from linearize.adapters.torch.rewrite.views import Root
from linearize.fitting.api import Fit
from linearize.fitting.means import Origin
from linearize.fitting.recompute.rewrite import Rerun
from linearize.fitting.split import Role
from linearize.graph import overwriting
from linearize.graph.axes import terms_of
from linearize.graph.records import Op

aten = torch.ops.aten


def build(flow: AtenDataflow, fitted: Fit, kernels: Kernels) -> Program:
    """Return the program that runs the fitted graph's ops, in its order."""
    return _Builder(flow, fitted, kernels).program()


def replay_bytes(program: Program) -> int:
    """Return the most that saved generator states can take, which the graph does not count."""
    random = (node for node, info in program.items() if info.effect == "random")
    states = [generators.state_size(_device_of(program, node)) for node in random]
    return sum(states) + max(states, default=0)


class _Builder:
    def __init__(self, flow: AtenDataflow, fitted: Fit, kernels: Kernels) -> None:
        self._flow, self._old, self._fitted = flow, flow.program, fitted
        self._emit = ProgramEmitter(kernels, flow.sizes)
        self._piece = cache(partial(pieces.piece_of, flow, fitted.tensor_origins))
        self._overwrites = overwriting.in_order(fitted.graph, fitted.order)
        self._values: dict[Hashable, fx.Node] = {}  # by the fitted graph's tensors
        self._others: dict[fx.Node, fx.Node] = {}  # for what is no tensor
        self._states: dict[fx.Node, fx.Node] = {}  # of the generator, before a first draw
        self._totals: set[Hashable] = set()  # tensors to which a summand is added
        self._rerun = set()
        for name, (original, steps) in fitted.op_origins.items():
            if steps[-1] is Role.ADD:
                self._totals.add(fitted.graph.ops[name].inputs[0])
            elif isinstance(steps[-1], Rerun):
                self._rerun.add(original)

    def program(self) -> Program:
        emit, flow = self._emit, self._flow
        for node, info in self._old.items():
            if node.op == "placeholder":
                self._values[node.name] = self._others[node] = emit.placeholder(node, info)
        for op in self._fitted.graph.ops.values():
            original, steps = self._fitted.op_origins.get(op.name) or Origin(op.name, (None,))
            call = flow.calls[original]
            emit.place = self._old[call.node].place
            if steps[-1] in (Role.SLICE, Role.PLACE, Role.ADD):
                results = [self._moved(op, steps[-1])]
            else:
                results = self._computed(op, call, steps[-1])
            self._values.update(zip(op.outputs, results, strict=True))
        return emit.finish(self._arguments(flow.result, flow.results, None)[0][0])

    def _moved(self, op: Op, role: Role) -> fx.Node:
        emit, (name,) = self._emit, op.outputs
        new, last, piece = (
            self._piece(name),
            self._values[op.inputs[-1]],
            self._piece(op.inputs[-1]),
        )
        if role is Role.SLICE:
            is_copy = self._fitted.graph.tensors[name].alias_of is None
            return pieces.sliced(emit, last, piece, new, is_copy)
        if role is Role.PLACE:
            is_first = len(op.inputs) == 1
            total = emit.empty_like(new.spec, new.shape) if is_first else self._values[op.inputs[0]]
            pieces.place(emit, total, new, last, piece)
            return total
        total = emit.as_type(self._values[op.inputs[0]], ops.wide(new.spec.dtype))
        emit(aten.add_.Tensor, total, last)
        if name in self._totals:
            return total
        return pieces.conformed(emit, emit.as_type(total, new.spec.dtype), new)

    def _computed(self, op: Op, call: Call, step: Any) -> list[fx.Node]:
        emit, node, is_part = self._emit, call.node, step is Role.PART
        lengths = self._part_lengths(op) if is_part else None
        args, kwargs, rewritten = self._arguments(
            call, op.inputs, lengths, self._overwrites.get(op.name)
        )
        indices = [*self._old[node].specs]
        if is_part and len(op.inputs) > len(call.operands):
            accumulate_part(emit, node, args, total := self._values[op.inputs[-1]])
            return [total]
        if op.name in self._overwrites and not rewritten:
            target = nodes_in((args, kwargs))[op.inputs.index(self._overwrites[op.name])]
            variant, name = ops.out_variant(node.target)
            if emit.spec(target).is_dense:
                emit(variant, *args, **kwargs, **{name: target})
                return [target]
        if is_part:
            shape = self._piece(op.outputs[0]).shape
            new = call_part(emit, self._old, node, args, kwargs, shape)
        else:
            new = self._others[node] = self._whole(node, args, kwargs, isinstance(step, Rerun))
        # Items are picked from a tuple at once, as the tuple keeps them all alive.
        results = [emit.pick(new, index) for index in indices]
        if results and not is_part and self._fitted.graph.tensors[op.outputs[0]].alias_of is None:
            made = map(self._piece, op.outputs[len(rewritten) :])
            results = [*map(partial(pieces.conformed, emit), results, made)]
        return [*rewritten, *results]

    def _whole(self, node: fx.Node, args: Any, kwargs: Any, again: bool) -> fx.Node:
        emit = self._emit
        if again and statistics_of(self._old, node):
            given = zip(schema(node.target).arguments, args, strict=False)
            return emit(node.target, *(None if a.name in ops.STATISTICS else v for a, v in given))
        if self._old[node].effect != "random" or node.name not in self._rerun:
            return emit.repeat(self._old, node, args, kwargs)
        device = _device_of(self._old, node)
        state = NodeInfo(
            (Storage(generators.state_size(device)),), effect="ordered", place=emit.place
        )
        if not again:
            self._states[node] = emit.declare(generators.rng_state, (device,), state)
            return emit.repeat(self._old, node, args, kwargs)
        latest, restore = (
            emit.declare(generators.rng_state, (device,), state),
            dataclasses.replace(state, results=()),
        )
        emit.declare(generators.set_rng_state, (device, self._states[node]), restore)
        new = emit.repeat(self._old, node, args, kwargs)
        emit.declare(generators.set_rng_state, (device, latest), restore)
        return new

    def _part_lengths(self, op: Op) -> dict[str, Length]:
        """Return the length of each label in a part."""
        whole = self._flow.graph.ops[self._fitted.op_origins[op.name].original]
        lengths: dict[str, Length] = {}
        for names, terms in zip((op.inputs, op.outputs), terms_of(whole.axes), strict=True):
            for name, term in zip(names, terms, strict=False):
                lengths.update(zip(term, self._piece(name).lengths, strict=False))
        return lengths

    def _arguments(
        self,
        call: Call,
        inputs: Sequence[Hashable],
        lengths: Mapping[str, Length] | None,
        dying: Hashable | None = None,
    ) -> tuple[Any, Any, list[fx.Node]]:
        """Return a call's arguments and keywords, and the new roots of those that it writes."""
        names, operands, rewritten = iter(inputs), [], []
        for at, operand in enumerate(call.operands):
            if self._flow.storage(operand.root) is None:
                operands.append(self._others[operand.root.node])
                continue
            value = self._values[name := next(names)]
            if at in call.rewritten:
                value = pieces.conformed(self._emit, value, self._piece(name), name != dying)
                rewritten.append(value)
            operands.append(self._viewed(value, name, operand, lengths, at in call.rewritten))
        each = iter(operands)
        args, kwargs = fx.map_arg((call.node.args, call.node.kwargs), lambda _: next(each))
        return args, kwargs, rewritten

    def _viewed(
        self,
        value: fx.Node,
        name: Hashable,
        operand: Operand,
        lengths: Mapping[str, Length] | None,
        is_written: bool,
    ) -> fx.Node:
        """Take an operand's views. A part's strides may forbid one, and it is then copied."""
        emit, cut = self._emit, dict[Hashable, Length]()
        if lengths is not None and operand.views:
            cut = {source: lengths[label] for source, label in operand.labels.items()}
            cut.update(enumerate(self._piece(name).lengths))
        for view in operand.views:
            dims = self._flow.views.factors(Root(view))
            shape = [prod(cut.get(f.source, f.length) for f in dim) for dim in dims]
            is_whole = all(cut.get(f.source, f.length) == f.length for dim in dims for f in dim)
            take = emit.repeat if is_whole else partial(call_part, emit, shape=shape)
            try:
                value = take(self._old, view, (value, *view.args[1:]), view.kwargs)
            except NoViewError:
                if is_written:
                    raise
                value = take(self._old, view, (emit.copied(value), *view.args[1:]), view.kwargs)
        return value


def _device_of(program: Program, node: fx.Node) -> torch.device:
    """Return the device on which a random op draws."""
    tensors = (node, *node.all_input_nodes)
    return next(spec.device for each in tensors for spec in program[each].specs.values())
