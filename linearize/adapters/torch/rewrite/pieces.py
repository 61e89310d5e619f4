"""The tensors of a fitted graph as boxes of traced ones, and the calls that move data among them.

A box is given in the factors of a shape, and for the batch that was planned. Its ends scale with a
length that varies, so the parts of any other batch cover it too, and some may be empty.
"""

from collections.abc import Hashable, Sequence
from itertools import chain, islice
from math import prod
from typing import NamedTuple

import torch
from torch import fx

from linearize.adapters.torch.lengths import Length
from linearize.adapters.torch.rewrite.dataflow import AtenDataflow
from linearize.adapters.torch.rewrite.emitter import ProgramEmitter
from linearize.adapters.torch.specs import TensorSpec
from linearize.fitting.means import Origin, Origins
from linearize.fitting.split import Box

aten = torch.ops.aten


class Piece(NamedTuple):
    """A box of the tensor with this `spec`. `start` and `lengths` go by factors."""

    spec: TensorSpec
    start: Sequence[Length]
    lengths: Sequence[Length]
    shape: list[Length]  # by the tensor's own dimensions


def piece_of(flow: AtenDataflow, origins: Origins, name: Hashable) -> Piece:
    original, steps = origins.get(name) or Origin(name)
    root = flow.roots[original]
    dims = flow.views.factors(root)
    lengths = [factor.length for factor in chain(*dims)]
    start: list[Length] = [0] * len(lengths)
    for box in (step for step in steps if isinstance(step, Box)):
        for at, (whole, low, count) in enumerate(zip(lengths, *box, strict=True)):
            if count != (planned := flow.sizes.of(whole)):
                start[at] = whole * low // planned
                lengths[at] = whole * (low + count) // planned - start[at]
    each = iter(lengths)
    return Piece(flow.spec(root), start, lengths, [prod(islice(each, len(dim))) for dim in dims])


def sliced(emit: ProgramEmitter, node: fx.Node, whole: Piece, part: Piece, copy: bool) -> fx.Node:
    node = _narrowed(emit, node, whole, part)
    return emit.reshaped(emit(aten.clone.default, node) if copy else node, part.shape)


def place(emit: ProgramEmitter, total: fx.Node, whole: Piece, node: fx.Node, part: Piece) -> None:
    emit(aten.copy_.default, _narrowed(emit, total, whole, part), emit.reshaped(node, part.lengths))


def conformed(emit: ProgramEmitter, node: fx.Node, piece: Piece, copy: bool = False) -> fx.Node:
    """Return the tensor with its dimensions in the traced order, which views and draws need."""
    own = emit.spec(node)
    if not copy and (
        own.is_like(piece.spec) or own.has_strides(piece.spec.dense_strides(own.shape))
    ):
        return node
    emit(aten.copy_.default, new := emit.empty_like(piece.spec, piece.shape), node)
    return new


def _narrowed(emit: ProgramEmitter, node: fx.Node, whole: Piece, part: Piece) -> fx.Node:
    node = emit.reshaped(node, whole.lengths)
    for dim, (low, length) in enumerate(zip(part.start, part.lengths, strict=True)):
        if (low, length) != (whole.start[dim], whole.lengths[dim]):
            low = low - whole.start[dim]
            node = emit(aten.slice.Tensor, node, dim, low, low + length)
    return node
