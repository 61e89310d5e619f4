"""Run one op for real, on zeros or ones, to learn what fake tensors do not show of its kernel.

A kernel's strides and workspace follow from the layouts of its arguments and, with few exceptions,
not from their values. So one run on dummy data speaks for every call with those layouts.
"""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch

from linearize.adapters.torch import _compat, generators
from linearize.adapters.torch._compat import pytree
from linearize.adapters.torch.ops import tensors_in
from linearize.adapters.torch.specs import TensorSpec


class Measurement(NamedTuple):
    results: list[TensorSpec]  # empty if the kernel refused the dummy data
    peak: int  # the most bytes that it held, its results included


class Probe:
    """A call with specs in place of its tensors. Calls that are alike have one `key`."""

    def __init__(self, op: Any, args: Any, kwargs: Any, device: torch.device) -> None:
        self._op, self._device = op, device
        self._arguments = pytree.tree_map_only(torch.Tensor, TensorSpec.of, (args, kwargs))
        self.key = repr((op, self._arguments))

    def measure(self, warm: bool = False) -> Measurement:
        """With `warm`, a first run is not counted, in which the op may compile itself."""
        if warm:
            self._run()
        if not _compat.is_profiling():
            return self._measure()
        with ThreadPoolExecutor(1) as thread:  # a thread can have only one profiler
            return thread.submit(self._measure).result()

    def _measure(self) -> Measurement:
        results, totals = self._run()
        # Off the CPU, a bad index is no exception but the end of the process.
        if not results and self._device.type == "cpu":
            results, totals = max((results, totals), self._run(flip=True), key=lambda r: len(r[0]))
        elif results and totals[-1]:  # what a library allocates once and keeps is not this op's
            results, totals = self._run()
        return Measurement(results, max(totals))

    def _run(self, flip: bool = False) -> tuple[list[TensorSpec], list[int]]:
        results, totals = [], [0]
        # No value is a valid input to every kernel: neither zeros nor ones have an inverse.
        with _compat.for_real(), generators.preserved(), contextlib.suppress(Exception):
            args, kwargs = pytree.tree_map_only(
                TensorSpec, lambda spec: _full(spec, self._wants_ones(spec) ^ flip), self._arguments
            )
            with _compat.memory_totals(self._device, totals):  # the results are freed inside it
                results = [*map(TensorSpec.of, tensors_in(self._op(*args, **kwargs)))]
        return results, totals

    def _wants_ones(self, spec: TensorSpec) -> bool:
        """Zero is a valid index. But a full mask selects the most, a distribution needs some
        weight, and pivots count from 1."""
        draws = torch.Tag.nondeterministic_seeded in self._op.tags and spec.dtype.is_floating_point
        pivots = spec.dtype == torch.int32 and self._op.__name__.startswith(("linalg", "lu_"))
        return spec.dtype == torch.bool or draws or pivots


def _full(spec: TensorSpec, value: int) -> torch.Tensor:
    count = 1 + sum(max(n - 1, 0) * s for n, s in zip(spec.shape, spec.stride, strict=True))
    if spec.device.type == "cpu" and not value:
        # NumPy's zeros take no memory until they are written to, however large a weight is.
        flat = torch.from_numpy(np.zeros(count * spec.dtype.itemsize, np.uint8))
    else:
        flat = torch.full((count,), value, dtype=spec.dtype, device=spec.device)
    return flat.view(spec.dtype).as_strided(spec.shape, spec.stride)
