"""What real kernels do that their fakes do not: their workspace, and their results' strides.

The workspace of a convolution depends on the processor, and can be many times its operands. And
fake tensors get some strides wrong when an argument is transposed, as for batch norm. A trace made
from those would hold views that fail, and dropout masks drawn in another order than eager mode's.

So each distinct call is probed once. A large one would make planning take the memory that it is
meant to save, so it is put off, and an estimate stands in. Only the calls that remain in a plan are
confirmed before it runs: a call that was cut into parts might not fit in the device at all.
"""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch

from linearize.adapters.torch import ops
from linearize.adapters.torch._compat import enable_python_dispatcher, pytree, schema
from linearize.adapters.torch.memory.estimates import estimate_workspace
from linearize.adapters.torch.memory.probe import Measurement, Probe
from linearize.adapters.torch.memory.sizes import allocation
from linearize.adapters.torch.specs import TensorSpec

PLANNING_BYTES = 16 << 20  # the largest call that is probed before the model itself runs
_NEED_VALUES = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


class PutOff(NamedTuple):
    probe: Probe
    assumed: Measurement


class Corrected(NamedTuple):
    """A fake result with the real kernel's specs, or with a probe that is still to be made."""

    result: Any
    workspace: int
    put_off: PutOff | None = None


class Kernels:
    """The measurements for one model. `put_off` has the calls of more than `limit` bytes."""

    def __init__(self, limit: float | None = None) -> None:
        self._limit = PLANNING_BYTES if limit is None else limit
        self._measured: dict[str, Measurement] = {}
        self.put_off: set[str] = set()

    def fake_result(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Run an op on fake tensors. Where only they refuse it, the real kernel gives the specs."""
        try:
            with enable_python_dispatcher() if _is_symbolic((args, kwargs)) else nullcontext():
                return op(*args, **kwargs)
        except RuntimeError:
            inputs = ops.tensors_in((args, kwargs))
            aliases = op.is_view or schema(op).is_mutable
            if aliases or not inputs or op.namespace != "aten" or _NEED_VALUES & {*op.tags}:
                raise
            if _is_symbolic((args, kwargs)):
                raise
            real = self._measure(Probe(op, args, kwargs, inputs[0].device)).results
            if not real or [str(r.type) for r in schema(op).returns] != ["Tensor"] * len(real):
                raise
            return tuple(map(TensorSpec.empty, real)) if len(real) > 1 else real[0].empty()

    def correct(self, op: Any, args: Any, kwargs: Any, result: Any) -> Corrected:
        """Return what the real kernel does, given what the fake one has done."""
        arguments, results = ops.named(op, args, kwargs), ops.tensors_in(result)
        inputs, estimate = ops.tensors_in(arguments), estimate_workspace(op, arguments, results)
        outputs = results or ops.written(op, arguments)
        if (
            op.is_view
            or not outputs
            or _is_symbolic((args, kwargs, result))
            or not _can_probe(inputs, results)
        ):
            return Corrected(result, estimate)
        made = sum(allocation(t) for t in results if not any(t is old for old in inputs))
        assumed = Measurement([*map(TensorSpec.of, results)], made + estimate)
        probe = Probe(op, args, kwargs, outputs[0].device)
        if probe.key not in self._measured and made + sum(map(allocation, inputs)) > self._limit:
            self.put_off.add(probe.key)
            return Corrected(result, estimate, PutOff(probe, assumed))
        real = _reconciled(self._measure(probe), assumed)
        if real.results != assumed.results and not schema(op).is_mutable:
            specs = iter(real.results)
            result = pytree.tree_map_only(torch.Tensor, lambda _: next(specs).empty(), result)
            made = sum(map(allocation, ops.tensors_in(result)))
        return Corrected(result, max(real.peak - made, 0))

    def confirm(self, calls: Iterable[PutOff], tolerance: int) -> bool:
        """Probe calls that were put off, and tell whether what was assumed of them holds."""
        holds = True
        for probe, assumed in calls:
            real = _reconciled(self._measure(probe), assumed)
            alike = all(map(TensorSpec.is_like, real.results, assumed.results))
            holds &= alike and real.peak <= assumed.peak + tolerance
        return holds

    def _measure(self, probe: Probe) -> Measurement:
        if probe.key not in self._measured:
            self._measured[probe.key] = probe.measure()
        return self._measured[probe.key]


def _is_symbolic(value: Any) -> bool:
    leaves = pytree.tree_leaves(value)
    numbers = (n for leaf in leaves for n in (leaf.shape if torch.is_tensor(leaf) else [leaf]))
    return any(isinstance(number, torch.SymInt | torch.SymFloat) for number in numbers)


def _can_probe(inputs: list[torch.Tensor], results: list[torch.Tensor]) -> bool:
    """A kernel would read past a private buffer that is too small."""
    has_device = not any(t.is_meta for t in (*inputs, *results))
    return has_device and not any(_is_private(TensorSpec.of(t)) for t in inputs)


def _is_private(spec: TensorSpec) -> bool:
    """Tell a buffer whose size only the kernel knows, such as an LSTM's for its backward pass."""
    return (spec.shape, spec.dtype) == ((0,), torch.uint8)


def _reconciled(real: Measurement, assumed: Measurement) -> Measurement:
    """Keep what was assumed wherever the probe failed, or gave another shape."""
    if not real.peak or len(real.results) != len(assumed.results):
        return Measurement(assumed.results, max(real.peak, assumed.peak))
    results = [
        its if its.shape == fake.shape or _is_private(fake) else fake
        for its, fake in zip(real.results, assumed.results, strict=True)
    ]
    return Measurement(results, real.peak)
