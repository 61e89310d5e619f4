"""What `pack` and `plan_arena` return."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from linearize._support.showing import Shown


class Buffer(NamedTuple):
    """`size` bytes at `offset`, live over the half-open span `[start, end)`.

    In a graph's plan, `name` is the root tensor's, or the op's if this is a `workspace`.
    """

    name: Hashable
    start: int
    end: int
    size: int
    offset: int
    workspace: bool = False


@dataclass(frozen=True)
class Layout(Shown):
    """Buffers with addresses, in an arena of `size` bytes. None can be below `lower_bound`.

    `peak` is the most bytes live at once, so `size - peak` is lost to gaps and alignment.
    The arena's own address must be a multiple of `alignment`.
    """

    size: int
    lower_bound: int
    peak: int
    alignment: int
    capacity: int | None
    buffers: list[Buffer] = field(repr=False)

    @property
    def optimal(self) -> bool:
        """Whether it is proved that no arena is smaller."""
        return self.size == self.lower_bound

    @property
    def fits(self) -> bool | None:
        """True within `capacity`, False if proved not to fit, None if the search ended first."""
        if self.capacity is None or self.size <= self.capacity:
            return True
        return False if self.lower_bound > self.capacity else None


@dataclass(frozen=True)
class Packing(Layout):
    """The result of `pack`, with an offset for each row."""

    offsets: list[int] = field(repr=False)


@dataclass(frozen=True)
class ArenaPlan(Layout):
    """The result of `plan_arena`. The addresses hold only if the ops run in `order`.

    `offsets` is by root tensor and `workspaces` by op. `aliases` maps each other tensor in the
    arena to its root.
    """

    order: list[Hashable] = field(repr=False)
    offsets: dict[Hashable, int] = field(repr=False)
    workspaces: dict[Hashable, int] = field(repr=False)
    aliases: dict[Hashable, Hashable] = field(repr=False)
