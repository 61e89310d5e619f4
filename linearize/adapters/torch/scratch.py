"""The scratch memory of kernels, measured.

What oneDNN takes for a convolution depends on the processor, and can be many times the size of
the operands. So each distinct op runs once under the profiler, and `workspace` only stands in.
"""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._C._profiler import ProfilerConfig, ProfilerState, _ExperimentalConfig

from linearize.adapters.torch import effects, probes
from linearize.adapters.torch.effects import allocation, storage_size
from linearize.adapters.torch.workspace import workspace


class Scratch:
    """Holds the measurements of one step, for all its traces."""

    def __init__(self, limit: float) -> None:
        # By probe, the most bytes that an op takes, its results included.
        self._known: dict[str, int] = {}
        self.waiting: dict[str, tuple[probes.Probe, torch.device, int]] = {}
        self._limit = limit

    def of(self, op: Any, args: Any, kwargs: Any, results: Sequence[torch.Tensor]) -> int:
        """Return the bytes that an op holds besides its fake arguments and results."""
        arguments = effects.named(op, args, kwargs)
        inputs, estimate = effects.tensors_in(arguments), workspace(op, arguments, results)
        outputs = results or effects.written(op, arguments)
        if op.is_view or not outputs or not _is_measurable(op, [*inputs, *results]):
            return estimate
        probe, device = probes.Probe(op, args, kwargs), outputs[0].device
        made = sum(allocation(t) for t in results if not any(t is old for old in inputs))
        if probe.key not in self._known:
            large = made + sum(map(storage_size, inputs)) > self._limit
            if large or torch.autograd._profiler_enabled():
                self.waiting[probe.key] = probe, device, made + estimate
                return estimate
            self._known[probe.key] = _measure(probe, device, made + estimate)
        return max(self._known[probe.key] - made, 0)

    def shortfall(self) -> int:
        """Measure the ops that planning left, and return the most that an estimate missed.

        The step is about to run, so from now on no op is too large.
        """
        self._limit, most = math.inf, 0
        while self.waiting and not torch.autograd._profiler_enabled():  # profilers do not nest
            key, (probe, device, estimate) = self.waiting.popitem()
            self._known[key] = _measure(probe, device, estimate)
            most = max(most, self._known[key] - estimate)
        return most


def _is_measurable(op: Any, tensors: Sequence[torch.Tensor]) -> bool:
    if op is torch.ops.aten.mkldnn_rnn_layer_backward.default and not all(
        map(torch.numel, tensors)
    ):
        return False  # the kernel would read past a private buffer that lacks its true size
    return all(not t.is_meta and all(type(n) is int for n in t.shape) for t in tensors)


def _measure(probe: probes.Probe, device: torch.device, estimate: int) -> int:
    """Return the most bytes that the call holds on `device`."""
    totals: list[int] = []

    @contextlib.contextmanager
    def profiled() -> Iterator[None]:
        # Unlike Kineto, the older profiler starts in microseconds and prints nothing.
        memory_only = False, True, False, False, False
        config = ProfilerConfig(ProfilerState.CPU, *memory_only, _ExperimentalConfig())
        torch.autograd._enable_profiler_legacy(config)
        try:
            yield
        finally:
            events = itertools.chain(*torch.autograd._disable_profiler_legacy())
            on_cpu = device.type == "cpu"
            changes = (e.cpu_memory_usage() if on_cpu else e.cuda_memory_usage() for e in events)
            totals[:] = itertools.accumulate(changes, initial=0)

    ran = probe.run(profiled) is not None
    if ran and totals[-1]:  # what a library allocates once and keeps is no part of this op
        probe.run(profiled)
    return max(totals) if ran and any(totals) else max([estimate, *totals])
