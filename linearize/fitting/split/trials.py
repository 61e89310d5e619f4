"""What a cut would save and cost, found by building a few of its parts.

The parts of a cut are alike, but for the outermost two. So the first, the last and the one before
the last stand for all: that one runs while the most results of other parts are held.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from linearize.fitting.split.lowering import Lowering
from linearize.fitting.split.parts import Cut, Section
from linearize.fitting.split.ranges import Edges, Member
from linearize.fitting.split.steps import Step, Stretch, Value


class Price(NamedTuple):
    """What is paid for a lower peak: bytes taken for good, cost, and more ops."""

    overhead: float = 0
    cost: float = 0
    ops: float = 0

    @classmethod
    def of(cls, steps: Sequence[Step], lowering: Lowering) -> "Price":
        overhead, cost = sum(map(lowering.overhead, steps)), sum(map(lowering.cost, steps))
        return cls(overhead, cost, len(steps))

    def plus(self, other: "Price", times: float = 1) -> "Price":
        return Price(
            self[0] + times * other[0], self[1] + times * other[1], self[2] + times * other[2]
        )


class Body(NamedTuple):
    """The steps of one part, which begin at `start` among those of the cut."""

    start: int
    steps: list[Step]
    handed_on: list[Value]
    pieces: list[Value]


class Unrolled:
    """The steps that replace a section's span, with the memory that they take.

    With `sampled`, three parts at most are built. `steps` is empty if some part cannot be.
    """

    def __init__(self, section: Section, count: int, edges: Edges, *, sampled: bool) -> None:
        cut, (before, after) = Cut(section, count, edges), section.others
        self.steps, self.bodies = list(before), list[Body]()
        whole = Price.of([member.step for member in section.members], section.lowering)
        work = sum(member.step.cost for member in section.members)
        self.price = Price().plus(whole, -1)._replace(cost=work - whole.cost)
        for index in sorted({0, count - 2, count - 1}) if sampled else range(count):
            if sampled and index == count - 2 > 1:
                self.steps += cut.skip_to(index)
            if (steps := cut.part(index)) is None:
                self.steps = []
                return
            self.bodies.append(Body(len(self.steps), steps, cut.handed_on, cut.pieces))
            self.steps += steps
            # Parts differ in length, and each does its share of the work in any case.
            own = Price(
                cost=sum(map(Member.cost_of, section.members, section.shares(index, count)))
            )
            extra = Price.of(steps, section.lowering).plus(own, -1)
            self.price = self.price.plus(
                extra, count - 2 if sampled and index == count - 2 > 0 else 1
            )
        joins = list(cut.joins())
        self.price = self.price.plus(Price.of(joins, section.lowering))
        if self.price.cost <= 1e-12 * work:  # sums of floats are rounded
            self.price = self.price._replace(cost=0)
        self.steps += [*joins, *after]
        kept, self._background = section.surroundings
        self._stretch = Stretch(self.steps, kept, section.stretch.owner, section.stretch.uncounted)
        self.profile, self.peak = self._stretch.profile, self._background + self._stretch.peak

    def parts(self) -> Iterator[tuple[Stretch, int]]:
        """Yield each part as a stretch of its own, with the bytes that are held around it."""
        outer = self._stretch
        for start, steps, handed_on, _ in self.bodies:
            made = {value for step in steps for value in step.outputs}
            entering = {outer.owner[v] for step in steps for v in step.inputs if v not in made}
            inner = Stretch(steps, made.intersection(handed_on), outer.owner, entering)
            around = (outer.profile[start + at] - own for at, own in enumerate(inner.profile))
            yield inner, self._background + max(around)

    @property
    def peak_outside_parts(self) -> int:
        profile, end = self._stretch.profile, self.bodies[-1].start + len(self.bodies[-1].steps)
        return self._background + max([0, *profile[: self.bodies[0].start], *profile[end:]])

    def with_parts(self, parts: Iterable[Sequence[Step]]) -> list[Step]:
        """Return the steps, with those of each part replaced."""
        end = self.bodies[-1].start + len(self.bodies[-1].steps)
        inside = [step for part in parts for step in part]
        return [*self.steps[: self.bodies[0].start], *inside, *self.steps[end:]]


class Scaling:
    """The price and the peak of a cut with any number of parts, from one cut that is built.

    It holds for a section without windows whose parts are written in place. Each step's memory is
    then linear in the length of a part, and the price in their number. The finest cut gives one
    point of each line, and the same steps with pieces of no length give another.
    """

    def __init__(self, section: Section) -> None:
        self._most, stretch = section.most_parts, section.stretch
        finest = Unrolled(section, self._most, Edges.CROP, sampled=True)
        self._finest_price, self.work = finest.price, len(finest.steps)
        for body in finest.bodies:
            for piece in body.pieces:
                piece.size = 0
            for step in body.steps:
                step.workspace, step.cost = 0, 0
        empty = Stretch(finest.steps, section.surroundings[0], stretch.owner, stretch.uncounted)
        self._fixed = np.array(empty.profile, np.int64)
        self._for_each_position = np.array(finest.profile, np.int64) - self._fixed
        self._for_each_part = Price.of(finest.bodies[-1].steps, section.lowering)

    def price(self, count: int) -> Price:
        price = self._finest_price.plus(self._for_each_part, count - self._most)
        return price._replace(cost=max(price.cost, 0))

    def peak(self, count: int) -> int:
        """Return the most bytes that are held, without those that are live around the section."""
        return int((self._fixed + self._for_each_position * -(-self._most // count)).max())
