"""All that a tensor is, but for its values."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import torch

from linearize.adapters.torch._compat import OpOverload, upper
from linearize.adapters.torch.lengths import Length, SymbolSizes


@dataclass(frozen=True, slots=True)
class TensorSpec:
    """`shape` and `stride` are those of one batch, and `lengths` is the shape for any."""

    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    lengths: tuple[Any, ...] = field(compare=False, repr=False)

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "TensorSpec":
        lengths, stride = tuple(tensor.shape), tuple(map(upper, tensor.stride()))
        return cls(tuple(map(upper, lengths)), stride, tensor.dtype, tensor.device, lengths)

    def empty(self) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.stride, dtype=self.dtype, device=self.device)

    def dense_strides(self, lengths: Sequence[Length]) -> tuple[Any, ...]:
        """Return strides without gaps for these lengths, with the dimensions in this order."""
        strides: list[Length] = [1] * len(lengths)
        step: Length = 1
        for dim in sorted(range(len(lengths)), key=lambda dim: (self.stride[dim], -dim)):
            strides[dim], step = step, step * (lengths[dim] or 1)
        return tuple(strides)

    def resized(self, sizes: SymbolSizes) -> "TensorSpec":
        shape = tuple(map(sizes.of, self.lengths))
        if shape == self.shape:
            return self
        return TensorSpec(shape, self.dense_strides(shape), self.dtype, self.device, self.lengths)

    def has_strides(self, strides: Sequence[int]) -> bool:
        """The stride of a dimension of length 1 means nothing."""
        return all(
            n < 2 or a == b for n, a, b in zip(self.shape, self.stride, strides, strict=True)
        )

    def is_like(self, other: "TensorSpec") -> bool:
        same = (self.shape, self.dtype, self.device) == (other.shape, other.dtype, other.device)
        return same and self.has_strides(other.stride)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def is_dense(self) -> bool:
        return self.has_strides(self.dense_strides(self.shape))


def filled(shape: Any, stride: Any, dtype: Any, device: Any, value: Any) -> torch.Tensor:
    """Return a new tensor, left uninitialised if `value` is None."""
    tensor = torch.empty_strided(shape, stride, dtype=dtype, device=device)
    return tensor if value is None else tensor.fill_(value)


def is_op(target: Any) -> bool:
    """Tell a call whose results follow from the specs of its arguments."""
    return target is filled or isinstance(target, OpOverload)
