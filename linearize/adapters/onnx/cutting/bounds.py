"""Where the parts of one cut begin and end, as formulas that hold at every size.

The cut dimensions are measured in a common *unit*, and each has a *pitch*: its positions for each
unit. A part starts on a unit and is shorter than the whole by whole units. Every node then treats
it as it treats the whole, with the same attributes, and is wrong only near the part's false edges.
The part reaches so far beyond its share that no wrong position is kept. All parts are equally long,
so that a runtime can reuse their memory; those at the ends are shifted inwards for that.

That argument rests on conditions between the lengths. Where a run's sizes break one, or are small
enough already, there is a single part, which is the whole.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import reduce
from math import lcm
from typing import NamedTuple

from linearize.adapters.onnx.cutting.rules import NodeRule, Slide
from linearize.adapters.onnx.model import Proto
from linearize.adapters.onnx.symbolic.lengths import (
    Length,
    if_negative,
    if_zero,
    maximum,
    minimum,
    rounded_up,
    sample,
)
from linearize.adapters.onnx.symbolic.nodes import Lengths

_ALIKE = Slide(Fraction(1), 0, 0)


class CutNode(NamedTuple):
    """A node of a cut, which is cut along `label`."""

    proto: Proto
    rule: NodeRule
    label: str


class Strand(NamedTuple):
    """The cut dimension of a value. One that enters the cut has a strand for each `reader`."""

    value: str
    dim: int
    reader: tuple[int, int] | None = None  # a node's position and a slot


class _Link(NamedTuple):
    """`source` has `over / under` times the pitch of `target`, which is made from it."""

    source: Strand
    target: Strand
    over: Length
    under: Length
    slide: Slide


class PartBounds:
    """The parts of connected nodes, which come in a topological order.

    There are `rounds` of them: at the caller's sizes about `parts`, and more at larger ones. Parts
    may overlap by the share `waste` merely to be equally long.
    """

    def __init__(
        self,
        nodes: Sequence[CutNode],
        lengths: Mapping[str, Lengths],
        leaving: Collection[str],
        parts: int,
        waste: float,
    ) -> None:
        self._lengths = lengths
        self.made: dict[str, Strand] = {}
        self.entering: list[Strand] = []
        self._zeros: list[Length] = []  # the conditions: lengths that must be 0,
        self._naturals: list[Length] = []  # and those that must not be negative
        links = [link for at, node in enumerate(nodes) for link in self._links(at, node)]
        self._pitches = self._find_pitches(links)
        wrong = self._wrong_positions(links)
        ends = [(self.made[name], self._pitches[self.made[name]]) for name in leaving]
        units = reduce(maximum, dict.fromkeys(rounded_up(self._length(s), p) for s, p in ends))
        margins = [
            [rounded_up(wrong[s][0], p) for s, p in ends],
            [rounded_up(wrong[s][1] + units * p - self._length(s), p) for s, p in ends],
        ]
        self._before, after = (reduce(maximum, dict.fromkeys(side)) for side in margins)
        longest = -(-max(sample(units), 1) // parts)
        if not sample(self._before + after):
            longest = next(
                n for n in range(longest, 0, -1) if -sample(units) % n <= waste * sample(units)
            )
        rounds = rounded_up(units, longest)
        self._share = rounded_up(units, maximum(rounds, 1))
        self._missing = units - self._share - self._before - after
        self._naturals += [self._missing - 1, *(self.part_length(s) - 1 for s in self._pitches)]
        self._naturals += (
            self.part_length(link.source) - sum(wrong[link.source]) - link.slide.mirrored - 1
            for link in links
            if link.slide.mirrored
        )
        self._faults = sum(if_zero(length, 0, 1) for length in dict.fromkeys(self._zeros))
        self._faults += sum(if_negative(length, 1, 0) for length in dict.fromkeys(self._naturals))
        self._missing = if_zero(self._faults, self._missing, 0)
        self.rounds = if_zero(self._faults, rounds, 1)

    def part_length(self, strand: Strand) -> Length:
        return self._length(strand) - self._missing * self._pitches[strand]

    def start(self, strand: Strand, index: Length) -> Length:
        """Return where the part of this index starts in the whole."""
        first = minimum(maximum(index * self._share - self._before, 0), self._missing)
        return first * self._pitches[strand]

    def kept(self, strand: Strand, index: Length) -> tuple[Length, Length]:
        """Return where a part's share starts in that part, and how long it is.

        The last share may reach beyond the end of the whole.
        """
        width = self._share * self._pitches[strand]
        offset = index * width - self.start(strand, index)
        return offset, if_zero(self._faults, width, self._length(strand))

    def _length(self, strand: Strand) -> Length:
        return self._lengths[strand.value][strand.dim]

    def _links(self, at: int, node: CutNode) -> Iterator[_Link]:
        proto, rule, label = node
        self._zeros += (need for its, need in rule.needs if its == label)
        targets = [Strand(name, rule.output.index(label)) for name in proto.output if name]
        for slot, (name, term) in enumerate(zip(proto.input, rule.inputs, strict=True)):
            if label not in term:
                continue
            source = self.made.get(name) or Strand(name, term.index(label), (at, slot))
            if source.reader:
                self.entering.append(source)
            for target in targets:
                old, new = self._length(source), self._length(target)
                if slide := rule.slides.get(label):
                    yield _Link(source, target, *slide.stride.as_integer_ratio(), slide)
                elif sample(old) == sample(new):
                    self._zeros.append(old - new)
                    yield _Link(source, target, 1, 1, _ALIKE)
                else:
                    yield _Link(source, target, old, new, _ALIKE)
        self.made |= {target.value: target for target in targets}

    def _find_pitches(self, links: Sequence[_Link]) -> dict[Strand, Length]:
        """Make the unit as small as leaves every pitch whole at the caller's sizes."""
        ratios = defaultdict[Strand, list[tuple[Strand, Length, Length]]](list)
        for source, target, over, under, _ in links:
            ratios[target].append((source, over, under))
            ratios[source].append((target, under, over))

        def walk(seed: Strand) -> Iterator[tuple[Strand, Strand, Length, Length]]:
            reached, seen = [seed], {seed}
            for strand in reached:
                for other, over, under in ratios[strand]:
                    if other not in seen:
                        seen.add(other)
                        reached.append(other)
                        yield strand, other, over, under

        seed = next(iter(self.made.values()))
        shares = {seed: Fraction(1)}
        for known, other, over, under in walk(seed):
            shares[other] = shares[known] * Fraction(sample(over), sample(under))
        seed = min(shares, key=shares.__getitem__)
        scale = lcm(*(share.denominator for share in shares.values()))
        pitches: dict[Strand, Length] = {seed: int(shares[seed] * scale)}
        for known, other, over, under in walk(seed):
            pitches[other] = pitches[known] * over // under
        self._zeros += (pitches[n.source] * n.under - pitches[n.target] * n.over for n in links)
        self._naturals += (pitch - 1 for pitch in pitches.values())
        return pitches

    def _wrong_positions(self, links: Sequence[_Link]) -> Mapping[Strand, Sequence[Length]]:
        """Count the positions that are wrong next to a part's false start and its false end."""
        wrong = defaultdict[Strand, Sequence[Length]](lambda: (0, 0))
        for source, target, over, under, slide in links:
            sides = zip(wrong[source], wrong[target], (slide.before, slide.after), strict=True)
            wrong[target] = [
                maximum(rounded_up(old * under + more, over), so_far) for old, so_far, more in sides
            ]
        return wrong
