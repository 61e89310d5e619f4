"""What a search finds: `Best` in op numbers, and `Schedule` in the caller's names."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from linearize._support.showing import Shown
from linearize.errors import OrderError
from linearize.graph import Graph
from linearize.graph.arrays import Arrays, Ints
from linearize.graph.memory import check_order, peak_of

_OPS_IN_REPR = 8


class Best(NamedTuple):
    """An order of op numbers, its peak and a bound: one value, so that threads see all or none."""

    order: Ints
    peak: int
    bound: int

    def merged(self, other: "Best") -> "Best":
        """The better order, which on a tie is this one, with the higher bound."""
        better = other if other.peak < self.peak else self
        return Best(better.order, better.peak, max(self.bound, other.bound))


@dataclass(frozen=True, repr=False)
class Schedule(Shown):
    """An `order` of the ops of `graph` and its `peak`. No order has a peak below `lower_bound`.

    `given_peak` is the peak of the graph's own order. `graph` is the `Graph` that was scheduled:
    converted from the caller's object, and pruned to the targets.
    """

    order: list[Hashable]
    peak: int
    lower_bound: int
    given_peak: int
    graph: Graph = field(compare=False)

    @property
    def optimal(self) -> bool:
        """Whether it is proved that no order has a lower peak."""
        return self.peak == self.lower_bound

    @property
    def gap(self) -> float:
        """The most by which the peak can exceed the optimum, as a fraction of the bound."""
        if self.optimal:
            return 0.0
        return (self.peak - self.lower_bound) / self.lower_bound if self.lower_bound else math.inf

    def __repr__(self) -> str:
        shown = [repr(op) for op in self.order[:_OPS_IN_REPR]]
        if len(self.order) > _OPS_IN_REPR:
            shown[3:] = [f"... {len(self.order) - 3:,} more"]
        return (
            f"Schedule(peak={self.peak}, lower_bound={self.lower_bound}, optimal={self.optimal}, "
            f"given_peak={self.given_peak}, order=[{', '.join(shown)}])"
        )


def verify(arrays: Arrays, best: Best) -> None:
    """Have the memory model confirm what a solver claims. A failure is a bug in linearize."""
    try:
        check_order(arrays, best.order)
    except OrderError as error:
        fault = str(error)
    else:
        if (peak := peak_of(arrays, best.order)) != best.peak:
            fault = f"the solver claims a peak of {best.peak:,} for an order that takes {peak:,}"
        elif best.bound > peak:
            fault = f"the bound {best.bound:,} exceeds the peak {peak:,}"
        else:
            return
    raise RuntimeError(f"internal error: {fault}; please report this, with the graph")
