"""Ops that are traced as several simpler ones, which compute the same.

Each takes apart an op that would tie tensors together for no need. They call ATen ops only, since
the tracer sits below the layer that expands PyTorch's composite functions. Each is given the op
that it stands for, which it may call too, and may decline by returning `NotImplemented`.
"""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from linearize.adapters.torch import ops

aten = torch.ops.aten

Decompositions = dict[Any, Callable[..., Any]]


def for_views() -> Decompositions:
    """Return those that give every view one result. They change no bit."""
    return {
        aten.split.Tensor: _split,
        aten.unsafe_split.Tensor: _split,
        aten.split_with_sizes.default: _split_with_sizes,
        aten.unsafe_split_with_sizes.default: _split_with_sizes,
        aten.unbind.int: _unbind,
    }


def for_splitting(training: bool) -> Decompositions:
    """Return those that let more be cut, for one trace. They may change the rounding."""
    tables = _EmbeddingGradients()
    return {
        aten.nll_loss_forward.default: _negative_log_likelihood,
        aten.nll_loss2d_forward.default: _negative_log_likelihood,
        aten.native_dropout.default: _dropout,
        aten.embedding_dense_backward.default: tables.note,
        aten.add.Tensor: tables.add,
        **({} if training else {aten.native_group_norm.default: _group_norm}),
    }


def _split(op: Any, x: Tensor, size: int, dim: int = 0) -> list[Tensor]:
    length = x.shape[dim]
    full = int((length - 1) // size) if length else 0
    return _split_with_sizes(op, x, [size] * full + [length - size * full], dim)


def _split_with_sizes(_: Any, x: Tensor, sizes: list[int], dim: int = 0) -> Any:
    ends = [0, *accumulate(sizes)]
    if ends[-1] != x.shape[dim]:
        return NotImplemented  # for PyTorch's own error
    return [aten.slice.Tensor(x, dim, *ends[at : at + 2]) for at in range(len(sizes))]


def _unbind(_: Any, x: Tensor, dim: int = 0) -> list[Tensor]:
    return [aten.select.int(x, dim, at) for at in range(x.shape[dim])]


def _negative_log_likelihood(
    op: Any, x: Tensor, labels: Tensor, weight: Tensor | None, reduction: int, ignored: int
) -> Any:
    """The backward pass needs the count of labels, which would make it wait for every row."""
    if reduction == ops.NO_REDUCTION or x.dim() == 1:
        return NotImplemented
    exact = ops.wide(x.dtype)
    total = aten.sum.default(op(x, labels, weight, ops.NO_REDUCTION, ignored)[0], dtype=exact)
    counted = aten.ne.Scalar(labels, ignored)
    if weight is not None:
        picked = aten.index.Tensor(weight, [aten.mul.Tensor(labels, counted)])
        counted = aten.mul.Tensor(picked, counted)
    count = aten.sum.default(counted, dtype=exact)
    results = aten.div.Tensor(total, count) if reduction == ops.MEAN else total, count
    return tuple(
        r if exact == x.dtype else aten._to_copy.default(r, dtype=x.dtype) for r in results
    )


def _dropout(op: Any, x: Tensor, p: float, train: bool | None) -> Any:
    """A mask is drawn whole, so that it is eager mode's. It depends on the layout of `x` alone."""
    if train is False or not 0 < p < 1:
        return NotImplemented
    mask = op(aten.empty_like.default(x), p, train)[1]
    return aten.native_dropout_backward.default(x, mask, 1 / (1 - p)), mask


def _group_norm(_: Any, x: Tensor, weight: Any, bias: Any, *sizes: Any) -> Any:
    """Only the statistics need the whole image. Applying them can join the next convolution."""
    batch, channels, pixels, groups, eps = sizes
    if ops.wide(x.dtype) != x.dtype or not x.is_contiguous():
        return NotImplemented
    each = channels // groups
    grouped = aten.view.default(x, [batch, groups, each * pixels])
    variance, mean = aten.var_mean.correction(grouped, [2], correction=0, keepdim=True)
    inverse = aten.rsqrt.default(aten.add.Scalar(variance, eps))
    scale = aten.clone.default(aten.expand.default(inverse, [batch, groups, each]))
    if weight is not None:
        scale = aten.mul.Tensor(scale, aten.view.default(weight, [groups, each]))
    shift = aten.neg.default(aten.mul.Tensor(scale, mean))
    if bias is not None:
        shift = aten.add.Tensor(shift, aten.view.default(bias, [groups, each]))
    shape = [batch, channels, *[1] * (x.dim() - 2)]
    result = aten.addcmul.default(
        aten.view.default(shift, shape), x, aten.view.default(scale, shape)
    )
    return result, *(aten.view.default(t, [batch, groups]) for t in (mean, inverse))


class _EmbeddingGradients:
    """Adds the rows of a tied table's gradient to the other, and never makes a second table."""

    def __init__(self) -> None:
        self._made: dict[int, tuple[Any, ...]] = {}

    def note(self, op: Any, rows: Tensor, indices: Tensor, *options: Any) -> Tensor:
        table, (_, padding, by_frequency) = op(rows, indices, *options), options
        if not by_frequency and ops.wide(rows.dtype) == rows.dtype:
            self._made[id(table)] = table, rows, indices, padding
        return table

    def add(self, _: Any, first: Any, second: Any, **options: Any) -> Any:
        for total, other in (first, second), (second, first):
            if id(other) in self._made and torch.is_tensor(total) and not options:
                table, rows, indices, padding = self._made[id(other)]
                if (total.shape, total.dtype) == (table.shape, table.dtype):
                    return self._added(total, rows, indices, padding)
        return NotImplemented

    @staticmethod
    def _added(total: Tensor, rows: Tensor, indices: Tensor, padding: int) -> Tensor:
        dense = {"memory_format": torch.contiguous_format}
        indices = aten.view.default(aten.clone.default(indices, **dense), [-1])
        rows = rows if rows.is_contiguous() else aten.clone.default(rows, **dense)
        rows = aten.view.default(rows, [-1, total.shape[1]])
        if padding >= 0:
            skipped = aten.unsqueeze.default(aten.eq.Scalar(indices, padding), 1)
            rows = aten.masked_fill.Scalar(rows, skipped, 0)
        return aten.index_add.default(total, 0, indices, rows)
