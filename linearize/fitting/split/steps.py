"""The form on which the splitter works: ops, whole or in parts, in the order in which they run.

Steps and their values refer to each other directly and have no names, so that trying a cut costs
no more than building a few of its parts.
"""

from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from itertools import accumulate

from linearize.graph.axes import Shape, Terms, Window
from linearize.graph.records import Op


class Role(str, Enum):
    """What a step does. All but the first two move data for the parts of an op."""

    WHOLE = "whole"
    PART = "part"
    SLICE = "slice"
    PAD = "pad"
    CONCATENATE = "concatenate"
    PLACE = "place"  # writes a part into its place in the whole
    ADD = "add"  # adds a part's summand to the total


@dataclass(eq=False, slots=True)
class Value:
    """The tensor `origin`, or the box of it that has this `shape` and begins at `start`.

    `size` is the bytes that the value takes if it has a storage of its own.
    """

    origin: Hashable
    shape: Shape
    size: int
    persistent: bool = False
    start: Shape | None = None

    def section(self, dim: int, low: int, high: int) -> "Value":
        """Return a new value for the positions from `low` to `high` along one dimension."""
        shape, start = list(self.shape), list(self.start or [0] * len(self.shape))
        size = -(-self.size * (high - low) // shape[dim])
        shape[dim] = high - low
        start[dim] += low
        return Value(self.origin, tuple(shape), size, self.persistent, tuple(start))

    def twin(self) -> "Value":
        """Return a new value for the same box, such as one summand of it."""
        start = self.start or (0,) * len(self.shape)
        return Value(self.origin, self.shape, self.size, self.persistent, start)


@dataclass(eq=False, slots=True)
class Step:
    """One op of the new graph. `op` is the given op that it is, is a part of, or serves.

    `bases` has, for each output, the value whose storage it shares, or None. A step without
    `terms` is never cut. `waits` names the given ops that must run first, data aside. A step that
    `accumulates` adds its result to its last input.
    """

    op: Op
    role: Role
    inputs: list[Value]
    outputs: list[Value]
    bases: list[Value | None]
    terms: Terms | None = None
    windows: tuple[Window, ...] = ()
    workspace: int = 0
    cost: float = 0
    waits: frozenset[Hashable] = frozenset()
    accumulates: bool = False

    @property
    def is_view(self) -> bool:
        return bool(self.bases) and all(self.bases) and not self.accumulates


class Stretch:
    """Consecutive steps, and the memory that they take in that order.

    `kept` lists the values that are read after the last step. `owners` gives the value that owns
    the storage of each alias that is made before the first. The storages in `uncounted` are
    accounted for by the caller.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        kept: Iterable[Value],
        owners: Mapping[Value, Value],
        uncounted: Container[Value] = (),
    ) -> None:
        self.steps, self.kept = steps, set(kept)
        self.owner = owner = dict[Value, Value]()
        self.first: dict[Value, int] = {}  # by owner; -1 if the storage is there from the start
        self.last: dict[Value, int] = {}
        first, last = self.first, self.last
        for at, step in enumerate(steps):
            for value in step.inputs:
                if value not in owner:
                    owner[value] = owners.get(value, value)
                    first.setdefault(owner[value], -1)
                last[owner[value]] = at
            for value, base in zip(step.outputs, step.bases, strict=True):
                root = value if base is None else owner.get(base) or owners.get(base, base)
                owner[value] = root
                first.setdefault(root, at if base is None else -1)
                last[root] = at
        for value in self.kept:
            root = owner.get(value) or owners.get(value, value)
            first.setdefault(root, -1)
            last[root] = len(steps)
        self.uncounted = uncounted
        made, freed = [0] * (len(steps) + 1), [0] * (len(steps) + 2)
        for root, born in first.items():
            if not root.persistent and root not in self.uncounted:
                made[born + 1] += root.size
                freed[last[root] + 1] += root.size
        # `between[i]` is the bytes that are live just before step `i`.
        self.between = list(accumulate(new - gone for new, gone in zip(made, freed, strict=False)))
        self.profile = [
            self.between[at] + made[at + 1] + step.workspace for at, step in enumerate(steps)
        ]
        self.peak = max(self.profile, default=0)

    @cached_property
    def producer(self) -> dict[Value, int]:
        return {value: at for at, step in enumerate(self.steps) for value in step.outputs}

    @cached_property
    def readers(self) -> dict[Value, list[int]]:
        readers: dict[Value, list[int]] = {}
        for at, step in enumerate(self.steps):
            for value in dict.fromkeys(step.inputs):
                readers.setdefault(value, []).append(at)
        return readers

    @cached_property
    def waited_for(self) -> list[list[int]]:
        """For each step, the earlier steps that it waits for without reading their results."""
        seen: dict[Hashable, list[int]] = {}
        found = []
        for at, step in enumerate(self.steps):
            found.append([earlier for name in step.waits for earlier in seen.get(name, ())])
            seen.setdefault(step.op.name, []).append(at)
        return found

    def is_read_from(self, value: Value, position: int) -> bool:
        """Tell whether a value is read at this position or later."""
        return value in self.kept or self.readers.get(value, [-1])[-1] >= position
