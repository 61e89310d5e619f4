"""Builds a `Program` call by call, and works out what each call does from its arguments' specs.

A new kind of call runs once on fake tensors and through `Kernels`, as a traced one does. The parts
of an op and the layers of a model are alike, so most calls find their answer in a table.
"""

import dataclasses
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from linearize.adapters.torch import _compat, ops
from linearize.adapters.torch.lengths import Length, SymbolSizes
from linearize.adapters.torch.memory.kernels import Kernels
from linearize.adapters.torch.memory.sizes import allocation, rounded
from linearize.adapters.torch.program import (
    Index,
    NodeInfo,
    Place,
    Program,
    Storage,
    is_view,
    nodes_in,
    spec_of,
    without_dead_code,
)
from linearize.adapters.torch.specs import TensorSpec, filled, is_op

aten = torch.ops.aten


class NoViewError(RuntimeError):
    """A tensor's strides do not allow a view that the trace took."""


class _Facts(NamedTuple):
    info: NodeInfo  # without storages
    sizes: Sequence[int] | None  # of the new storages, or None for a view
    written: Sequence[int] = ()  # places among the nodes in the arguments


class ProgramEmitter:
    """Call it like an ATen op, with nodes for tensors. New nodes get the current `place`."""

    def __init__(self, kernels: Kernels, sizes: SymbolSizes) -> None:
        self.program: Program = {}
        self.place, self.sizes = Place(), sizes
        self._graph, self._kernels, self._fakes = fx.Graph(), kernels, _compat.FakeTensorMode()
        self._known: dict[Any, _Facts] = {}
        self._views: dict[Any, fx.Node] = {}

    def __call__(self, target: Any, /, *args: Any, **kwargs: Any) -> fx.Node:
        concrete = fx.node.map_aggregate((args, kwargs), self._concrete)
        key = target, concrete, *map(type, args)  # 1 and 1.0 are equal, and give different types
        if (facts := self._known.get(key)) is None:
            facts = self._known[key] = self._infer(target, *concrete)
        return self._add(target, args, kwargs, facts)

    def by_name(self, op: Any, arguments: Mapping[str, Any]) -> fx.Node:
        """Emit a call whose arguments are all named."""
        args, kwargs = [], {**arguments}
        for parameter in _compat.schema(op).arguments:
            if parameter.kwarg_only or parameter.name not in kwargs:
                break
            args.append(kwargs.pop(parameter.name))
        return self(op, *args, **kwargs)

    def repeat(self, old: Program, node: fx.Node, args: Any, kwargs: Any) -> fx.Node:
        """Emit a node of another program with new arguments. If they are alike, so is the call."""
        info, before = old[node], nodes_in((node.args, node.kwargs))
        if is_op(node.target):
            after = nodes_in((args, kwargs))
            if [old[n].specs for n in before] != [self.program[n].specs for n in after]:
                return self(node.target, *args, **kwargs)
        return self._add(node.target, args, kwargs, self._as_before(old, node, info, before))

    def declare(self, target: Any, args: Sequence[Any], info: NodeInfo) -> fx.Node:
        """Emit a call of a Python function, which does what `info` says."""
        self.program[node := self._graph.call_function(target, tuple(args))] = info
        return node

    def placeholder(self, node: fx.Node, info: NodeInfo) -> fx.Node:
        self.program[new := self._graph.placeholder(node.name)] = info
        return new

    def finish(self, result: Any) -> Program:
        self.program[self._graph.output(result)] = NodeInfo()
        return without_dead_code(self.program)

    def spec(self, node: fx.Node) -> TensorSpec:
        return spec_of(self.program, node)

    def pick(self, node: fx.Node, index: Index) -> fx.Node:
        """Return the node of one tensor in a node's result."""
        for at in index:
            info = self.program[node]
            inside = [(i, s) for i, s in zip(info.specs, info.results, strict=True) if i[0] == at]
            specs = {i[1:]: info.specs[i] for i, _ in inside}
            picked = NodeInfo(tuple(s for _, s in inside), specs=specs, place=self.place)
            node = self.declare(operator.getitem, (node, at), picked)
        return node

    def copied(self, node: fx.Node) -> fx.Node:
        return self(aten.clone.default, node, memory_format=torch.contiguous_format)

    def reshaped(self, node: fx.Node, shape: Sequence[Length]) -> fx.Node:
        shape = [*shape]
        if self.spec(node).shape == tuple(shape):
            return node
        try:
            return self(aten.view.default, node, shape)
        except NoViewError:
            return self(aten.view.default, self.copied(node), shape)

    def as_type(self, node: fx.Node, dtype: torch.dtype) -> fx.Node:
        is_so = self.spec(node).dtype == dtype
        return node if is_so else self(aten._to_copy.default, node, dtype=dtype)

    def empty_like(self, spec: TensorSpec, shape: Sequence[Length]) -> fx.Node:
        return self(filled, shape, spec.dense_strides(shape), spec.dtype, spec.device, None)

    def _concrete(self, value: Any) -> Any:
        return self.spec(value) if isinstance(value, fx.Node) else self.sizes.of(value)

    def _as_before(self, old: Program, node: fx.Node, info: NodeInfo, read: Any) -> _Facts:
        if is_op(node.target) and is_view(old, node):
            return _Facts(info, None)
        places = ops.written_places(node) if is_op(node.target) else range(len(read))
        written = [at for at in places if {*old[read[at]].results} & {*info.writes}]
        return _Facts(info, [storage.size for storage in info.results], written)

    def _add(self, target: Any, args: Any, kwargs: Any, facts: _Facts) -> fx.Node:
        info, writes = facts.info, dict[Storage, None]()
        if facts.sizes is None:
            key = target, fx.node.map_aggregate((args, kwargs), lambda value: value)
            if key in self._views:
                return self._views[key]
            results = self.program[args[0]].results
        else:
            results, read = tuple(map(Storage, facts.sizes)), nodes_in((args, kwargs))
            writes = {self.program[read[at]].results[0]: None for at in facts.written}
        node = self._graph.call_function(target, tuple(args), kwargs)
        self.program[node] = NodeInfo(
            results, tuple(writes), (), info.effect, info.cost, info.workspace, info.specs,
            self.place, info.probe,
        )  # fmt: skip
        if facts.sizes is None:
            self._views[key] = node
        return node

    def _infer(self, op: Any, args: Any, kwargs: Any) -> _Facts:
        if op is not filled and ops.is_view(op):
            return _Facts(NodeInfo(specs={(): _viewed(op, args, kwargs)}), None)
        with _compat.faking(self._fakes), _compat.no_autocast(), torch.enable_grad():
            if op is filled:
                result = filled(*args)
                info = NodeInfo(cost=result.numel(), specs={(): TensorSpec.of(result)})
                return _Facts(info, [allocation(result)])
            args, kwargs = _compat.pytree.tree_map_only(
                TensorSpec, TensorSpec.empty, _plain((args, kwargs))
            )
            arguments, fake = (
                ops.named(op, args, kwargs),
                self._kernels.fake_result(op, args, kwargs),
            )
            result, workspace, put_off = self._kernels.correct(op, args, kwargs, fake)
        changed = {*map(id, ops.written(op, arguments))}
        new = {index: t for index, t in ops.indexed(result).items() if id(t) not in changed}
        info = NodeInfo(
            effect=ops.effect(op, arguments) or ("" if new or changed else "ordered"),
            cost=ops.cost(op, args, kwargs, result),
            workspace=workspace,
            specs={index: TensorSpec.of(tensor) for index, tensor in new.items()},
            probe=put_off,
        )
        written = [at for at, t in enumerate(ops.tensors_in((args, kwargs))) if id(t) in changed]
        return _Facts(info, [*map(allocation, new.values())], written)


def resized(old: Program, kernels: Kernels, sizes: SymbolSizes) -> Program:
    """Return a symbolic program again, with the specs and the memory that it has for `sizes`."""
    emit, new = ProgramEmitter(kernels, sizes), dict[fx.Node, fx.Node]()
    for node, info in old.items():
        args, kwargs = fx.map_arg((node.args, node.kwargs), new.__getitem__)
        emit.place, specs = info.place, {i: spec.resized(sizes) for i, spec in info.specs.items()}
        if node.op == "output":
            break
        if node.op == "placeholder":
            new[node] = emit.placeholder(node, dataclasses.replace(info, specs=specs))
        elif node.target is operator.getitem:
            new[node] = emit.pick(args[0], args[1:])
        elif is_op(node.target):
            new[node] = emit(node.target, *args, **kwargs)
            real = emit.program[new[node]]
            specs = {
                index: dataclasses.replace(spec, lengths=info.specs[index].lengths)
                for index, spec in real.specs.items()
            }
            emit.program[new[node]] = dataclasses.replace(real, specs=specs)
        else:
            new[node] = emit.repeat(old, node, args, kwargs)
            if specs:
                results = tuple(
                    Storage(rounded(spec.nbytes, spec.device)) for spec in specs.values()
                )
                made = emit.program[new[node]]
                emit.program[new[node]] = dataclasses.replace(made, results=results, specs=specs)
    return emit.finish(args[0])


def _plain(value: Any) -> Any:
    """FX's lists and dicts cannot be changed, which some fake kernels try."""
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    return {key: _plain(item) for key, item in value.items()} if isinstance(value, dict) else value


def _viewed(op: Any, args: Any, kwargs: Any) -> TensorSpec:
    """A view does the same on every device, and is quickest on the meta device."""
    spec, *rest = args
    base = torch.empty_strided(spec.shape, spec.stride, dtype=spec.dtype, device="meta")
    try:
        view = (aten.view.default if op is aten._unsafe_view.default else op)(base, *rest, **kwargs)
    except (RuntimeError, ValueError) as error:
        raise NoViewError(f"{op} cannot view {spec}") from error
    return dataclasses.replace(TensorSpec.of(view), device=spec.device)
