"""Run one op for real, on zeros, to learn what fake tensors do not show of its kernel."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only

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

    def zeros(self) -> torch.Tensor:
        if self.device.type == "cpu":
            # NumPy's zeros take no memory until they are written to, however large a weight is.
            last = sum(
                max(n - 1, 0) * step for n, step in zip(self.shape, self.stride, strict=True)
            )
            pages = torch.from_numpy(np.zeros((last + 1) * self.dtype.itemsize, np.uint8))
            return pages.view(self.dtype).as_strided(self.shape, self.stride)
        tensor = self.empty()
        tensor.untyped_storage().fill_(0)  # an expanded tensor cannot be written to
        return tensor


class Probe:
    """A call with layouts in place of its tensors. Calls that are alike have one `key`."""

    def __init__(self, op: Any, args: Any, kwargs: Any) -> None:
        self._op = op
        self._arguments = tree_map_only(torch.Tensor, Layout.of, (args, kwargs))
        self.key = repr((op, self._arguments))

    @contextlib.contextmanager
    def on_zeros(self) -> Iterator[Callable[[], Any]]:
        """Give a function that makes the call. If the kernel refuses, the block ends early."""
        with (
            _disable_current_modes(),
            torch._C.DisableTorchFunction(),
            torch._C._DisableAutocast(),
            torch.enable_grad(),  # as in a step
            contextlib.suppress(RuntimeError),  # zeros are no valid input to an inverse, say
        ):
            args, kwargs = tree_map_only(Layout, Layout.zeros, self._arguments)
            yield lambda: self._op(*args, **kwargs)
