"""Which positions each step of a region computes and reads for one part.

A step whose results leave the region computes its share of them. Walking backwards, every other
step computes what its readers need, and a window widens that need by its halo.

An op with fixed padding pads a part at both ends as if they were the input's edges, so its results
near a false edge are wrong. Each range therefore comes with a narrower one that must be right. Such
an op runs on a range that is wide enough for that, and the wrong results are never used.
"""

from collections.abc import Sequence
from enum import Enum
from math import gcd, ulp
from typing import NamedTuple

from linearize.fitting.split.lowering import Lowering, Padding
from linearize.fitting.split.steps import Role, Step, Value
from linearize.graph.axes import Window

Range = tuple[int, int]  # from, and up to but not including

_FINE_MARGIN = 16  # up to here a margin grows by one position, and beyond by a quarter


class Edges(Enum):
    """What to do about the false edges of parts, where ops cannot take any padding."""

    CROP = "slice the wrong results off after each op"
    CARRY = "compute on wider parts throughout, and slice once at the end: fewer ops, more work"
    PAD = "pad with an op of its own, so that no result is wrong: the least work"


class Member:
    """A step of a region, with the dimension that the region's label has in each of its values.

    A dimension is -1 for an input that is read whole and for an output that is summed. The label
    has `extent` positions, and a longer dimension is cut in proportion.
    """

    def __init__(self, step: Step, label: str, lowering: Lowering) -> None:
        assert step.terms
        self.step, self.label = step, label
        self.input_dims, self.output_dims = (
            [term.find(label) for term in terms[: len(values)]]
            for terms, values in zip(step.terms, (step.inputs, step.outputs), strict=True)
        )
        self.window = next((w for w in step.windows if w.label == label), None)
        self.padding = Padding.ANY if step.role is Role.PAD else lowering.padding(step)
        self.cut_inputs, self.cut_outputs = (
            [(value, dim) for value, dim in zip(values, dims, strict=True) if dim >= 0]
            for values, dims in ((step.inputs, self.input_dims), (step.outputs, self.output_dims))
        )
        plain = self.cut_outputs + ([] if self.window else self.cut_inputs)
        self.extent = gcd(*(value.shape[dim] for value, dim in plain))
        self.sums = len(self.cut_outputs) < len(step.outputs)
        self.has_share = self.is_last = False  # its results leave the region; none is read in it

    def cost_of(self, positions: Range) -> float:
        """Return the cost of some positions, so rounded that all shares add up exactly."""
        cost, extent = self.step.cost, self.extent
        if isinstance(cost, int) and cost >= extent:
            return cost * positions[1] // extent - cost * positions[0] // extent
        grain = ulp(cost or 1)
        low, high = (cost * (at / extent) // grain * grain for at in positions)
        return high - low


class Run(NamedTuple):
    """A member computes the positions `computed` of its label. A window reads `read`."""

    computed: Range
    read: Range
    keeps_padding: bool


def runs_of(members: Sequence[Member], shares: Sequence[Range], edges: Edges) -> list[Run] | None:
    """Return what each member does for one part, or None if that part cannot be built."""
    margins, widest = [0, 0], _FINE_MARGIN
    if any(member.padding is Padding.CARRIED for member in members):
        widest = max(member.extent for member in members)
    while True:
        runs, widened = _walk_back(members, shares, edges, margins)
        if not runs or edges is not Edges.CARRY or not widened or max(margins) >= widest:
            return runs
        for side in widened:
            margins[side] += 1 if margins[side] < _FINE_MARGIN else margins[side] // 4


def _walk_back(
    members: Sequence[Member], shares: Sequence[Range], edges: Edges, margins: Sequence[int]
) -> tuple[list[Run] | None, set[int]]:
    """Return the runs, and the sides on which some op computes more than its readers take."""
    demands: dict[Value, tuple[int, int, int, int]] = {}  # the range to make, and to get right
    runs, widened = [], set[int]()
    for member, share in zip(reversed(members), reversed(shares), strict=True):
        extent = member.extent
        low, high, right_low, right_high = share * 2 if member.has_share else (extent, 0) * 2
        if member.is_last and not member.sums:
            low, high = max(low - margins[0], 0), min(high + margins[1], extent)
        for value, dim in member.cut_outputs:
            if demand := demands.get(value):
                scale = value.shape[dim] // extent
                low, high = min(low, demand[0] // scale), max(high, -(-demand[1] // scale))
                right_low = min(right_low, demand[2] // scale)
                right_high = max(right_high, -(-demand[3] // scale))
        if member.sums and (low, high) != share:  # a position would count twice
            return None, widened
        read, keeps = (low, high), False
        if window := member.window:
            length = member.cut_inputs[0][0].shape[member.cut_inputs[0][1]]
            needed = _footprint(window, right_low, right_high, length)
            keeps = _keeps_padding(member, edges)
            if keeps:
                # A part that starts on a stride, and is shorter by whole strides, is padded alike.
                first = min(low, needed[0] // window.stride)
                last = max(high, extent - (length - needed[1]) // window.stride)
                widened |= {side for side, grew in enumerate((first < low, last > high)) if grew}
                low, high = first, last
                read = low * window.stride, length - (extent - high) * window.stride
            else:
                read = _footprint(window, low, high, length)
            if read[0] >= read[1] or needed[0] >= needed[1]:  # it would read padding alone
                return None, widened
            wanted = *read, *needed
        for value, dim in member.cut_inputs:
            if not window:
                scale = value.shape[dim] // extent
                wanted = low * scale, high * scale, right_low * scale, right_high * scale
            old = demands.get(value, wanted)
            demands[value] = (
                *(min(old[0], wanted[0]), max(old[1], wanted[1])),
                *(min(old[2], wanted[2]), max(old[3], wanted[3])),
            )
        runs.append(Run((low, high), read, keeps))
    return runs[::-1], widened


def _footprint(window: Window, low: int, high: int, length: int) -> Range:
    """Return the input positions that these output positions read, padding aside."""
    end = (high - 1) * window.stride - window.padding + window.size
    return max(low * window.stride - window.padding, 0), min(end, length)


def _keeps_padding(member: Member, edges: Edges) -> bool:
    """A padded copy of the input pays only where windows overlap, and the input is no larger."""
    if member.padding is Padding.SEPARATE and edges is Edges.PAD:
        assert member.window
        shrinks = member.step.outputs[0].size * 2 < member.cut_inputs[0][0].size
        return shrinks or member.window.size <= member.window.stride
    return member.padding is not Padding.ANY
