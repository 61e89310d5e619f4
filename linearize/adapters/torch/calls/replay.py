"""Repeat a planned call in eager mode, for what its plan has left out.

That is an output that was not kept, the gradient of an output that the plan did not start from, and
any backward pass but a plain first one. A replay sees the random numbers, the buffers and the
autocast state that the call saw, and leaves no mark on them. It is not held to the budget.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from linearize.adapters.torch import _compat, generators
from linearize.adapters.torch.calls.trace import Outputs
from linearize.adapters.torch.capture.changes import undo
from linearize.adapters.torch.capture.gradients import sources_of
from linearize.adapters.torch.capture.snapshot import SavedState
from linearize.adapters.torch.capture.structure import Contents, Structure
from linearize.adapters.torch.capture.trace import Trace
from linearize.adapters.torch.lengths import SymbolSizes
from linearize.errors import LinearizeError


class Replay:
    """Make it before the call runs. It does not hold the inputs, which its methods are given."""

    def __init__(
        self,
        model: torch.nn.Module,
        function: Callable[..., Any],
        trace: Trace,
        arguments: Contents,
    ) -> None:
        outputs: Outputs = trace.details
        self._model, self._function, self._trace = model, function, trace
        self._structure: Structure = arguments.structure
        sources = [*arguments.tensors, *trace.outside]
        self._before = {at: sources[at].detach().clone() for at in outputs.written}
        self._versions = [*map(_compat.version, sources)]
        self._samples = _samples(trace.outside if outputs.unmade else ())
        devices = generators.devices() if outputs.draws else ()
        self._states = {device: generators.rng_state(device) for device in devices}
        self._autocast = _compat.autocast_state()

    def values(self, inputs: Sequence[torch.Tensor], wanted: Sequence[int]) -> list[torch.Tensor]:
        with torch.no_grad(), self._again(inputs) as outputs:
            return [outputs[at] for at in wanted]

    def gradients(
        self, inputs: Sequence[torch.Tensor], seeds: Mapping[int, torch.Tensor]
    ) -> dict[int, torch.Tensor | None]:
        """Return the gradients of the sources. They have a history if grad mode is on."""
        outside, has_history = self._trace.outside, torch.is_grad_enabled()
        if not has_history:
            inputs = [t.detach().requires_grad_(t.requires_grad) for t in inputs]
        elif any(sources_of(t, [*inputs, *outside]) - {at} for at, t in enumerate(inputs)):
            raise LinearizeError(
                "create_graph=True is not supported where an input of the planned model depends "
                "on its parameters or on another input; use that model without a memory limit"
            )
        sources = [*inputs, *outside]
        wanted = {at: sources[at] for seed in seeds for at in self._trace.details.sources[seed]}
        with torch.enable_grad(), self._again(inputs) as outputs:
            with _compat.without_hooks(wanted.values()):
                found = torch.autograd.grad(
                    [outputs[at] for at in seeds],
                    [*wanted.values()],
                    [*seeds.values()],
                    create_graph=has_history,
                    allow_unused=True,
                )
            return dict(zip(wanted, found, strict=True))

    @contextlib.contextmanager
    def _again(self, inputs: Sequence[torch.Tensor]) -> Iterator[list[torch.Tensor]]:
        sources = [*inputs, *self._trace.outside]
        self._check_unchanged(sources)
        now = {at: sources[at].detach().clone() for at in self._before}
        snapshot = SavedState(self._model, self._function)
        args, kwargs = value = self._structure.build(inputs.__getitem__, [], SymbolSizes())
        arguments = Contents(value)
        try:
            _set(sources, self._before)
            with generators.preserved():
                for device, state in self._states.items():
                    generators.set_rng_state(device, state)
                with _compat.autocast_as(self._autocast):
                    result = self._function(self._model, *args, **kwargs)
                yield Contents(result, arguments).tensors
        finally:
            undo(snapshot)
            _set(sources, now)

    def _check_unchanged(self, sources: Sequence[torch.Tensor]) -> None:
        versions = enumerate(zip(map(_compat.version, sources), self._versions, strict=True))
        is_written = any(now != then and at not in self._before for at, (now, then) in versions)
        is_written |= not all(map(torch.equal, self._samples, _samples(self._trace.outside)))
        if cause := "a weight or an input" if is_written else self._trace.changed():
            raise LinearizeError(
                f"this needs an output that was too large to keep, and {cause} has changed since "
                "the model was called; read the output before optimizer.step(), or pass "
                "keep_outputs=True"
            )


def _set(sources: Sequence[torch.Tensor], values: Mapping[int, torch.Tensor]) -> None:
    for at, value in values.items():
        sources[at].data.copy_(value)


def _samples(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Copy a few values of the last two trained weights: a fused optimizer counts no write."""
    trained = [t.detach() for t in tensors if t.requires_grad and t.is_contiguous()]
    return [tensor.view(-1)[:32].clone() for tensor in trained[-2:]]
