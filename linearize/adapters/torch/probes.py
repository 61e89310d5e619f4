"""Run one op for real, on zeros, to learn what fake tensors do not show of its kernel."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from linearize.adapters.torch import generators
from linearize.adapters.torch.effects import tensors_in

PLANNING_BYTES = 16 << 20  # the largest op that planning runs; others wait for the first call


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Layout":
        return cls(tuple(tensor.shape), tensor.stride(), tensor.dtype, tensor.device)

    def empty(self) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.stride, dtype=self.dtype, device=self.device)

    def full(self, value: int) -> torch.Tensor:
        count = 1 + sum(max(n - 1, 0) * s for n, s in zip(self.shape, self.stride, strict=True))
        if self.device.type == "cpu" and not value:
            # NumPy's zeros take no memory until they are written to, however large a weight is.
            flat = torch.from_numpy(np.zeros(count * self.dtype.itemsize, np.uint8))
        else:
            flat = torch.full((count,), value, dtype=self.dtype, device=self.device)
        return flat.view(self.dtype).as_strided(self.shape, self.stride)


class Probe:
    """A call with layouts in place of its tensors. Calls that are alike have one `key`."""

    def __init__(self, op: Any, args: Any, kwargs: Any) -> None:
        self._op = op
        self._arguments = tree_map_only(torch.Tensor, Layout.of, (args, kwargs))
        self.key = repr((op, self._arguments))

    def run(self, around: Any = contextlib.nullcontext) -> list[Layout] | None:
        """Make the call inside `around()`. Return its results' layouts, or None if it fails."""
        for fill in (self._likely_value, lambda layout: 1 - self._likely_value(layout)):
            # Neither value is a valid input to every kernel, as to an inverse.
            with for_real(), generators.preserved(), contextlib.suppress(Exception):
                args, kwargs = tree_map_only(
                    Layout, lambda x, fill=fill: x.full(fill(x)), self._arguments
                )
                with around():  # the results are freed inside it
                    return [*map(Layout.of, tensors_in(self._op(*args, **kwargs)))]
            if any(x.device.type != "cpu" for x in self._layouts()):
                break  # there a bad index is no exception, but the end of the process
        return None

    def _layouts(self) -> list[Layout]:
        return [leaf for leaf in tree_leaves(self._arguments) if isinstance(leaf, Layout)]

    def _likely_value(self, layout: Layout) -> int:
        """0 is a valid index. But a full mask selects the most, a distribution needs some
        weight, and pivots count from 1."""
        draws = (
            torch.Tag.nondeterministic_seeded in self._op.tags and layout.dtype.is_floating_point
        )
        pivots = layout.dtype == torch.int32 and self._op.__name__.startswith(("linalg", "lu_"))
        return int(layout.dtype == torch.bool or draws or pivots)


@contextlib.contextmanager
def for_real() -> Iterator[None]:
    """Run kernels as a step does, even in the middle of a recording."""
    with (
        _disable_current_modes(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableAutocast(),
        torch.enable_grad(),
    ):
        yield
