"""The strides and sizes that kernels really give their results.

Fake tensors get some wrong when an argument is transposed, as for batch norm. A record made from
those would hold views that fail, and dropout masks drawn in another order than eager mode's. So
each such op runs once, on zeros, and the fake result takes the strides of the real one. An
LSTM runs too, since the buffer that it keeps for the backward pass is empty on fake tensors.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch._prims_common import make_contiguous_strides_for
from torch.utils._pytree import tree_map_only

from linearize.adapters.torch.effects import tensors_in
from linearize.adapters.torch.probes import Layout, Probe

aten = torch.ops.aten

_KNOWN = (aten.mm, aten.addmm, aten.bmm, aten.baddbmm, aten.clone, aten._unsafe_view)


class Layouts:
    """Corrects the ops of one trace. Those above `limit` bytes are left for `confirm`."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._real: dict[str, list[Layout]] = {}
        self._assumed: dict[str, tuple[Probe, list[Layout]]] = {}

    def result(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Run an op on fake tensors. Where only they refuse it, ask the real kernel."""
        try:
            return op(*args, **kwargs)
        except RuntimeError:
            returns = [str(value.type) for value in op._schema.returns]
            fixed = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}.isdisjoint(
                op.tags
            )
            if op.namespace != "aten" or op.is_view or op._schema.is_mutable or not fixed:
                raise
            probe = Probe(op, args, kwargs)
            real = self._real[probe.key] = self._real.get(probe.key) or probe.run() or []
            if not real or returns != ["Tensor"] * len(real):
                raise
            return tuple(map(Layout.empty, real)) if len(real) > 1 else real[0].empty()

    def corrected(self, op: Any, args: Any, kwargs: Any, result: Any) -> Any:
        """Return the fake result of an op that neither writes nor draws, with its true strides."""
        inputs, results = tensors_in((args, kwargs)), tensors_in(result)
        if len(set(map(id, results))) < len(results):  # an LSTM's two bias gradients, if fake
            result = tree_map_only(torch.Tensor, lambda t: Layout.of(t).empty(), result)
        if not _is_doubtful(op, inputs, results):
            return result
        probe = Probe(op, args, kwargs)
        key, assumed = probe.key, [*map(Layout.of, results)]
        if key not in self._real:
            if sum(tensor.nbytes for tensor in (*inputs, *results)) > self._limit:
                self._assumed[key] = probe, assumed
                return result
            self._real[key] = _real_layouts(probe, assumed)
        real = iter(self._real[key])
        return tree_map_only(
            torch.Tensor,
            lambda t: t if (its := next(real)) == Layout.of(t) else its.empty(),
            result,
        )

    def confirm(self) -> bool:
        """Run the ops that were too large while planning, and tell if the trace had them right."""
        if any(_real_layouts(*guess) != guess[1] for guess in self._assumed.values()):
            return False
        self._assumed.clear()
        return True


def _is_doubtful(op: Any, inputs: Sequence[torch.Tensor], results: Sequence[torch.Tensor]) -> bool:
    if op.namespace != "aten" or op.overloadpacket in _KNOWN:
        return False
    return any(_is_private(Layout.of(t)) for t in results) or (
        any(t.dim() > 1 for t in results)
        and any(t.stride() != make_contiguous_strides_for(t.shape) for t in inputs)
        # Bytes may be a kernel's private buffer, which zeros of the fake size cannot stand for.
        and all(t.dtype != torch.uint8 for t in inputs)
    )


def _is_private(layout: Layout) -> bool:
    """Tell a buffer whose size only the kernel knows."""
    return (layout.shape, layout.dtype) == ((0,), torch.uint8)


def _real_layouts(probe: Probe, assumed: list[Layout]) -> list[Layout]:
    found = probe.run() or []
    if len(found) != len(assumed):
        return assumed
    return [
        real if (real.shape, real.dtype) == (fake.shape, fake.dtype) or _is_private(fake) else fake
        for real, fake in zip(found, assumed, strict=True)
    ]
