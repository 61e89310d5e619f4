"""What the parts of an op cost in PyTorch, in the unit of `ops.cost`."""

from dataclasses import dataclass, field
from typing import Any

from linearize.adapters.torch import ops
from linearize.adapters.torch.rewrite.dataflow import AtenDataflow
from linearize.adapters.torch.rewrite.part_calls import ACCUMULATING
from linearize.fitting.split import Lowering, Padding, Role, Step, Value

# The FLOPs that a device does in the time that Python takes to start an op and its views.
_CALL_COST = {"cpu": 4e5}
_ACCELERATOR_CALL_COST = 5e8
_READ_COST = ops.FLOPS_PER_ELEMENT / 4  # for each byte
_MOST_OPS = 8_000  # more take longer to plan than they are worth


@dataclass(frozen=True)
class TorchLowering(Lowering):
    narrow: frozenset[Any] = field(default=frozenset(), repr=False)  # tensors of 16-bit floats

    @classmethod
    def of(cls, flow: AtenDataflow) -> "TorchLowering":
        specs = {
            name: flow.spec(root)
            for name, root in flow.roots.items()
            if flow.program[root.node].specs
        }
        kinds = {spec.device.type for spec in specs.values()}
        return cls(
            part_cost=max(
                (_CALL_COST.get(kind, _ACCELERATOR_CALL_COST) for kind in kinds), default=0
            ),
            copy_cost=2 * _READ_COST,
            most_ops=_MOST_OPS,
            narrow=frozenset(n for n, spec in specs.items() if ops.wide(spec.dtype) != spec.dtype),
        )

    def padding(self, step: Step) -> Padding:
        return Padding.FIXED

    def is_view(self, value: Value, dim: int) -> bool:
        """Other slices have gaps, which most kernels would close with a copy of their own."""
        return value.persistent or all(length == 1 for length in value.shape[:dim])

    def total_size(self, value: Value) -> int:
        return value.size * (2 if self._is_narrow(value) else 1)

    def accumulates(self, step: Step) -> bool:
        return step.op.type in ACCUMULATING and not self._is_narrow(step.outputs[0])

    def cost(self, step: Step) -> float:
        """Each part of a product reads its weights again."""
        again = (
            v for v in step.inputs if v.start is None or (step.accumulates and v is step.inputs[-1])
        )
        is_product = step.role is Role.PART and step.op.type.endswith(("mm", "convolution"))
        return super().cost(step) + (_READ_COST * sum(v.size for v in again) if is_product else 0)

    def _is_narrow(self, value: Value) -> bool:
        return str(value.origin).partition("@")[0] in self.narrow  # a copy is named "origin@2"
