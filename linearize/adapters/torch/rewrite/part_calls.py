"""The call that computes one part of an ATen op, given the parts of its tensors.

For most ops it is the same call. The others name a shape among their arguments, or divide by a
count that must stay the whole op's.
"""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import torch
from torch import fx

from linearize.adapters.torch import ops
from linearize.adapters.torch.lengths import Length, quotient
from linearize.adapters.torch.program import Program, spec_of
from linearize.adapters.torch.rewrite.emitter import ProgramEmitter
from linearize.adapters.torch.rewrite.rules import LOSSES, is_reshape, name_of
from linearize.adapters.torch.specs import filled

aten = torch.ops.aten

# These can add their result to a total, with no temporary of its size.
ACCUMULATING = {"mm": aten.addmm_.default, "bmm": aten.baddbmm_.default}
ACCUMULATING["embedding_dense_backward"] = aten.index_add_.default

_SHAPES = "size", "input_sizes", "input_size"


def call_part(
    emit: ProgramEmitter,
    old: Program,
    node: fx.Node,
    args: Any,
    kwargs: Any,
    shape: Sequence[Length],
) -> fx.Node:
    """Emit a part of `node` with these arguments, whose first result has this shape."""
    op, name, shape = node.target, name_of(node.target), [*shape]
    if op is filled:
        return emit(filled, shape, spec_of(old, node).dense_strides(shape), *args[2:])
    if is_reshape(op):
        return emit(aten.view.default, args[0], shape)
    given = ops.named(op, args, kwargs)
    given |= {key: shape for key in _SHAPES if key in given}
    if name in ("slice", "slice_backward"):
        given |= _slice_bounds(old, node, given, shape)
    elif name == "upsample_nearest2d":
        given["output_size"] = shape[2:]
    elif name.startswith("native_group_norm"):
        given["N"] = shape[0]
    elif name == "mean":
        return _mean(emit, old, node, given)
    elif name.startswith(LOSSES) and given.get("reduction", ops.MEAN) == ops.MEAN:
        result = emit.by_name(op, given | {"reduction": ops.SUM})
        whole = spec_of(old, ops.named(op, node.args, node.kwargs)["self"])
        emit(aten.div_.Scalar, result, prod(whole.lengths))
        return result
    return emit.by_name(op, given)


def accumulate_part(emit: ProgramEmitter, node: fx.Node, args: Any, total: fx.Node) -> None:
    """Emit a part of one of the `ACCUMULATING` ops, which adds its result to `total`."""
    name = name_of(node.target)
    if name != "embedding_dense_backward":
        emit(ACCUMULATING[name], total, *args)
        return
    rows, indices, _, padding, _ = args
    rows = emit.reshaped(rows, [-1, emit.spec(total).shape[1]])
    indices = emit.reshaped(indices, [-1])
    if padding >= 0:
        skipped = emit(aten.unsqueeze.default, emit(aten.eq.Scalar, indices, padding), 1)
        rows = emit(aten.masked_fill.Scalar, rows, skipped, 0)
    emit(ACCUMULATING[name], total, 0, indices, rows)


def _slice_bounds(
    old: Program, node: fx.Node, given: Mapping[str, Any], shape: list[Length]
) -> dict[str, Any]:
    """Along the slice's own dimension, a part drops as many positions as the whole does."""
    dim, result = given.get("dim", 0), spec_of(old, node).lengths
    if shape[dim] == result[dim]:
        return {}
    source = spec_of(old, node.args[0]).lengths[dim]
    if source == result[dim]:
        return {"dim": dim, "start": 0, "end": shape[dim]}
    start = (given.get("start") or 0) % max(source, result[dim])
    return {"dim": dim, "start": start, "end": start + shape[dim] - max(result[dim] - source, 0)}


def _mean(emit: ProgramEmitter, old: Program, node: fx.Node, given: Mapping[str, Any]) -> fx.Node:
    whole = spec_of(old, node)
    count = quotient(prod(spec_of(old, node.args[0]).lengths), prod(whole.lengths))
    where = given.get("dim"), given.get("keepdim", False)
    result = emit(aten.sum.dim_IntList, given["self"], *where, dtype=ops.wide(whole.dtype))
    emit(aten.div_.Scalar, result, count)
    return emit.as_type(result, whole.dtype)
