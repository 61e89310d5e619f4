"""The scratch memory of CPU kernels, measured.

What oneDNN takes for a convolution depends on the processor, and can be many times the size of
the operands. So each distinct op runs once under the profiler, and `workspace` only stands in.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch._C._profiler import ProfilerConfig, ProfilerState, _ExperimentalConfig

from linearize.adapters.torch import effects, probes
from linearize.adapters.torch.meter import storage_size
from linearize.adapters.torch.workspace import workspace


class Scratch:
    """Holds the measurements of one step, for all its traces."""

    def __init__(self) -> None:
        # By probe, the most bytes that an op takes, its results included.
        self._known: dict[str, int] = {}
        self._waiting: dict[str, tuple[probes.Probe, int]] = {}
        self._running = False

    def of(self, op: Any, args: Any, kwargs: Any, results: Sequence[torch.Tensor]) -> int:
        """Return the bytes that an op holds besides its fake arguments and results."""
        arguments = effects.named(op, args, kwargs)
        inputs, estimate = effects.tensors_in(arguments), workspace(op, arguments, results)
        if effects.is_random(op, arguments) or not _is_measurable(op, inputs, results):
            return estimate
        probe = probes.Probe(op, args, kwargs)
        made = sum(storage_size(t) for t in results if not any(t is old for old in inputs))
        if probe.key not in self._known:
            large = made + sum(map(storage_size, inputs)) > probes.PLANNING_BYTES
            if (large and not self._running) or torch.autograd._profiler_enabled():
                self._waiting[probe.key] = probe, made + estimate
                return estimate
            self._known[probe.key] = _measure(probe, made + estimate)
        return max(self._known[probe.key] - made, 0)

    def shortfall(self) -> int:
        """Measure the ops that planning left, and return the most that an estimate missed.

        The step is about to run, so from now on no op is too large.
        """
        self._running, most = True, 0
        while self._waiting and not torch.autograd._profiler_enabled():  # profilers do not nest
            key, (probe, estimate) = self._waiting.popitem()
            self._known[key] = _measure(probe, estimate)
            most = max(most, self._known[key] - estimate)
        return most


def _is_measurable(
    op: Any, inputs: Sequence[torch.Tensor], results: Sequence[torch.Tensor]
) -> bool:
    """Integers may be indices or a kernel's private buffer, for which zeros cannot stand."""
    integers = [
        t for t in inputs if not (t.is_floating_point() or t.is_complex() or t.dtype == torch.bool)
    ]
    if op is torch.ops.aten.mkldnn_rnn_layer_backward.default:  # its buffer, if of the true size
        integers = [t for t in integers if not t.numel()]
    return (
        bool(inputs and results)
        and not (integers or effects.is_foreign(op))
        and all(t.device.type == "cpu" for t in (*inputs, *results))
    )


def _measure(probe: probes.Probe, estimate: int) -> int:
    # Unlike Kineto, the older profiler starts in microseconds and prints nothing.
    memory_only = False, True, False, False, False
    config = ProfilerConfig(ProfilerState.CPU, *memory_only, _ExperimentalConfig())
    with probe.on_zeros() as run:
        torch.autograd._enable_profiler_legacy(config)
        try:
            run()  # its results are freed here, or the allocator would tell a later profile of them
        finally:
            threads = torch.autograd._disable_profiler_legacy()
        changes = (event.cpu_memory_usage() for events in threads for event in events)
        return max(itertools.accumulate(changes, initial=0))
    return estimate
