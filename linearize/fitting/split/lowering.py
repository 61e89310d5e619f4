"""What a runtime can do for the parts of an op, and what each part costs there."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum

from linearize.fitting.split.steps import Role, Step, Value


class Padding(Enum):
    """How a part of a windowed op gets the padding that it needs at the input's true edges."""

    ANY = "the op takes any padding"
    SEPARATE = "the op keeps its padding, or has none and follows a pad op"
    FIXED = "the op keeps its padding, and the results next to a false edge are thrown away"
    CARRIED = "as FIXED, but those results are carried along to the end of the cut"


@dataclass(frozen=True)
class Lowering:
    """Describes a runtime to the splitter. The defaults suit a compiler that emits its own loops.

    `part_cost` is the cost of each op that a cut adds, such as a kernel launch, and `copy_cost`
    that of each byte that is moved, both in the graph's unit of cost. `part_bytes` is the memory
    that each added op takes for good, such as the runtime's record of it.

    With `slices_are_views`, a slice takes no memory. With `writes_in_place`, parts are written
    into the whole result one by one. Otherwise they are concatenated, at most `most_joined` at a
    time. One cut has at most `most_parts` parts, and all cuts add at most `most_ops` ops.
    An adapter overrides the methods for what depends on the op.
    """

    part_cost: float = 0
    copy_cost: float = 0
    part_bytes: int = 0
    slices_are_views: bool = False
    writes_in_place: bool = True
    most_joined: int = 1024
    most_parts: int = 256
    most_ops: int = 100_000

    def padding(self, step: Step) -> Padding:
        return Padding.ANY

    def is_view(self, value: Value, dim: int) -> bool:
        """Tell whether a slice of a value along this dimension shares its storage."""
        return self.slices_are_views or value.persistent

    def total_size(self, value: Value) -> int:
        """Return the bytes of a running total of summands, which may need a wider type."""
        return value.size

    def overhead(self, step: Step) -> int:
        """Return the bytes that a step takes for good, outside the peak."""
        return self.part_bytes

    def workspace(self, whole: Step, part: Step, share: float) -> int:
        """Return the workspace of a part that does this share of the whole step's work."""
        return int(whole.workspace * share + 0.5)

    def accumulates(self, step: Step) -> bool:
        """Tell whether a step can add its one result to a tensor, with no temporary."""
        return False

    def kind(self, step: Step) -> Hashable:
        """Steps of one kind have parts that are alike, in their memory and in their price."""
        values = ((v.shape, v.persistent, v.start is None) for v in (*step.inputs, *step.outputs))
        return (
            *(step.op.type, step.role, step.terms, step.windows, step.workspace, step.cost),
            *(step.accumulates, self.padding(step), self.overhead(step), *values),
            *map(self.total_size, step.outputs),
        )

    def cost(self, step: Step) -> float:
        """Return the cost of a step, with what the runtime spends on starting and feeding it."""
        if step.role in (Role.WHOLE, Role.PART):
            return step.cost + self.part_cost
        if step.role is Role.SLICE and step.is_view:
            return self.part_cost
        moved = step.inputs[-1] if step.role is Role.PLACE else step.outputs[0]
        return self.part_cost + self.copy_cost * moved.size
