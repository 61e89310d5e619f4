"""Choose the cuts that keep every step of a stretch within a target, at the lowest prices.

This is a shortest path from the stretch's start to its end. An arc passes one step that is within
the target as it is, or a whole section under a cut that brings it within the target. A price has
two sides that cannot be added up, bytes and cost, so each position keeps its Pareto-best paths.
A cut whose parts are still too large has the same search run on one of its parts.
"""

from bisect import bisect_left
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from linearize.engine.deadline import Deadline
from linearize.fitting.split.lowering import Lowering
from linearize.fitting.split.parts import Section
from linearize.fitting.split.ranges import Edges
from linearize.fitting.split.regions import Region, regions_of, sections_of, within
from linearize.fitting.split.steps import Step, Stretch
from linearize.fitting.split.trials import Price, Scaling, Unrolled

_COUNTS = (*range(2, 9), 10, 12, 14, 16, 20, 24, 32, 40, 48, 64, 96, 128, 192, 256, 512, 1024)
_OUTER_COUNTS = (2, 3, 4, 6, 8, 12, 16)  # tried for a cut with others inside
_DEEPEST = 1  # levels of cuts inside a cut
_MOST_PATHS = 10  # kept at each position; more would find a slightly better mix of prices
_SMALLEST_SEED = 256  # a step with less than this share of the peak, inverted, starts no region
_WORK_FOR_NESTING = 160_000  # steps built, after which no further cut is tried with others inside


class Choice(NamedTuple):
    """One cut. With `inner`, each part is cut further, for about that price."""

    region: Region
    parts: int
    edges: Edges
    inner: Price | None = None


class Path(NamedTuple):
    """Cuts of separate sections, and their estimated price and peak."""

    price: Price
    peak: int
    choices: tuple[Choice, ...]


@dataclass
class Effort:
    """What the searches of one call share. Work is counted in steps built."""

    lowering: Lowering
    deadline: Deadline = field(default_factory=Deadline)
    allowance: float = float("inf")  # the most extra cost
    most_overhead: float = float("inf")  # with more, no plan could be the best
    nests: bool = False  # whether cuts inside cuts are tried
    work: int = 0
    kinds: dict[Hashable, int] = field(default_factory=dict)  # numbers the kinds of step
    trials: "dict[Hashable, _Trials]" = field(default_factory=dict)  # by the forms of sections

    def is_too_dear(self, price: Price) -> bool:
        too_many = price.ops > self.lowering.most_ops
        return too_many or price.cost > self.allowance or price.overhead > self.most_overhead


@dataclass
class _Trial:
    """A cut's price and peak, and the search inside its fullest part once that is needed.

    The peak leaves out the bytes that are live around the section. It is None if there is no cut.
    """

    price: Price
    peak: int | None
    inner: "tuple[CutSearch, int, int] | None" = None


class _Trials:
    """What is known of the cuts of one section, which holds for every other of its form."""

    def __init__(self, section: Section, effort: Effort) -> None:
        self._section, self._effort = section, effort
        self._known: dict[tuple[int, Edges], _Trial] = {}
        is_linear = effort.lowering.writes_in_place and not section.has_windows
        self._scaling = Scaling(section) if is_linear else None
        effort.work += self._scaling.work if self._scaling else 0

    def of(self, count: int, edges: Edges) -> _Trial:
        if (count, edges) not in self._known:
            self._known[count, edges] = self._tried(count, edges)
        return self._known[count, edges]

    def _tried(self, count: int, edges: Edges) -> _Trial:
        if self._scaling:
            return _Trial(self._scaling.price(count), self._scaling.peak(count))
        cut = Unrolled(self._section, count, edges, sampled=True)
        self._effort.work += len(cut.steps)
        return _Trial(cut.price, cut.peak - self._section.background if cut.steps else None)


class CutSearch:
    """The search on one stretch. What it learns of a cut serves every target."""

    def __init__(self, stretch: Stretch, effort: Effort, depth: int = 0) -> None:
        self.stretch, self._effort, self._depth = stretch, effort, depth
        self._spans: dict[int, list[tuple[int, Region]]] = {}
        for region in regions_of(stretch, max(stretch.peak // _SMALLEST_SEED, 1)):
            for start, end in sections_of(stretch, region):
                self._spans.setdefault(start, []).append((end, region))
        self._sections: dict[tuple[int, int, int], Section] = {}
        kinds = effort.kinds
        self._kinds = [kinds.setdefault(effort.lowering.kind(s), len(kinds)) for s in stretch.steps]
        self._trials: dict[Section, _Trials] = {}
        effort.work += len(stretch.steps)

    def paths(self, target: int) -> list[Path]:
        """Return the Pareto-best ways to meet the target, lowest overhead first."""
        stretch = self.stretch
        too_high = [0, *accumulate(size > target for size in stretch.profile)]
        reaching: dict[int, list[Path]] = {0: [Path(Price(), 0, ())]}
        for start, size in enumerate(stretch.profile):
            if not (paths := _pareto(reaching.pop(start, ()))):
                continue
            if size <= target:
                passed = (path._replace(peak=max(path.peak, size)) for path in paths)
                reaching.setdefault(start + 1, []).extend(passed)
            for end, region in self._spans.get(start, ()):
                if too_high[end] > too_high[start] and stretch.between[end] <= target:
                    for arc in _pareto(self._arcs(self._section(region, start, end), target)):
                        reaching.setdefault(end, []).extend(self._extended(paths, arc))
        return _pareto(reaching.get(len(stretch.steps), ()))

    def build(self, path: Path, target: int) -> list[Step]:
        """Return the stretch's steps with the cuts of a path made."""
        return _build(self.stretch, path, target, self._effort, self._depth)

    def _extended(self, paths: list[Path], arc: Path) -> Iterator[Path]:
        for path in paths:
            if not self._effort.is_too_dear(price := path.price.plus(arc.price)):
                yield Path(price, max(path.peak, arc.peak), path.choices + arc.choices)

    def _section(self, region: Region, start: int, end: int) -> Section:
        key = id(region), start, end
        if key not in self._sections:
            inside = within(self.stretch, region, start, end)
            self._sections[key] = Section(self.stretch, inside, self._effort.lowering)
            self._effort.work += len(inside)
        return self._sections[key]

    def _arcs(self, section: Section, target: int) -> list[Path]:
        """Return cuts of a section that meet the target: with the fewest parts, or nested."""
        most = min(section.most_parts, self._effort.lowering.most_parts)
        counts = [count for count in _COUNTS if count < most] + [most] * (most > 1)
        if section.least_peak > target or self._effort.deadline.passed:
            return []
        arcs, too_few, room = [], [], target - section.background
        for edges in section.edge_choices:

            def is_enough(count: int, edges: Edges = edges) -> bool:
                """More parts only cost more, so too dear a count ends the search too."""
                trial = self._trial(section, count, edges)
                too_dear = self._effort.is_too_dear(trial.price)
                return trial.peak is None or trial.peak <= room or too_dear

            fewest = bisect_left(counts, True, key=is_enough)
            too_few += [(count, edges) for count in counts[:fewest] if count in _OUTER_COUNTS]
            for count in counts[fewest : fewest + 1]:
                trial = self._trial(section, count, edges)
                if trial.peak is not None and trial.peak <= room:
                    choice = Choice(section.region, count, edges)
                    arcs.append(Path(trial.price, section.background + trial.peak, (choice,)))
        if self._effort.nests and self._depth < _DEEPEST:
            for count, edges in too_few:
                price = self._trial(section, count, edges).price
                if not self._effort.is_too_dear(price) and not any(
                    _is_no_dearer(arc.price, price) for arc in arcs
                ):
                    arcs += self._nested(section, count, edges, target)
        return arcs

    def _nested(self, section: Section, count: int, edges: Edges, target: int) -> Iterator[Path]:
        trial = self._trial(section, count, edges)
        if trial.inner is None:
            if trial.peak is None or self._effort.work > _WORK_FOR_NESTING:
                return
            unrolled = Unrolled(section, count, edges, sampled=True)
            part, held = max(unrolled.parts(), key=lambda pair: pair[0].peak + pair[1])
            search = CutSearch(part, self._effort, self._depth + 1)
            around = section.background
            trial.inner = search, held - around, unrolled.peak_outside_parts - around
        search, *sizes = trial.inner
        held, outside = (section.background + size for size in sizes)
        if outside <= target and held < target:
            for path in search.paths(target - held):
                choice = Choice(section.region, count, edges, path.price)
                peak = max(held + path.peak, outside)
                yield Path(trial.price.plus(path.price, count), peak, (choice,))

    def _trial(self, section: Section, count: int, edges: Edges) -> _Trial:
        if section not in self._trials:
            form, known = section.form(self._kinds), self._effort.trials
            if form not in known:
                known[form] = _Trials(section, self._effort)
            self._trials[section] = known[form]
        return self._trials[section].of(count, edges)


def _build(stretch: Stretch, path: Path, target: int, effort: Effort, depth: int) -> list[Step]:
    steps, done = list[Step](), 0
    for region, count, edges, inner in path.choices:
        section = Section(stretch, region, effort.lowering)
        unrolled = Unrolled(section, count, edges, sampled=False)
        if unrolled.steps:
            steps += stretch.steps[done : section.start]
            if inner is None:
                steps += unrolled.steps
            else:
                steps += unrolled.with_parts(
                    _cut_further(unrolled, inner, target, effort, depth + 1)
                )
            done = section.end
    return [*steps, *stretch.steps[done:]]


def _cut_further(
    unrolled: Unrolled, price: Price, target: int, effort: Effort, depth: int
) -> Iterator[list[Step]]:
    """Yield the steps of each part. Parts that are alike are planned once."""
    planned: dict[Hashable, Path | None] = {}
    for part, held in unrolled.parts():
        form = held, *((s.op.name, s.role, *(v.shape for v in s.outputs)) for s in part.steps)
        if form not in planned and part.peak + held > target:
            paths = CutSearch(part, effort, depth).paths(target - held)
            as_cheap = (path for path in paths if path.price.cost <= price.cost)
            planned[form] = next(as_cheap, paths[-1] if paths else None)
        path = planned.get(form)
        yield _build(part, path, target - held, effort, depth) if path else list(part.steps)


def _is_no_dearer(a: Price, b: Price) -> bool:
    return a.overhead <= b.overhead and (a.cost, a.ops) <= (b.cost, b.ops)


def _pareto(paths: Iterable[Path]) -> list[Path]:
    """Drop each path that another beats on both sides of the price, and thin out the rest."""
    best: list[Path] = []
    for path in sorted(paths, key=lambda path: (path.price, path.peak)):
        if not best or path.price.cost < best[-1].price.cost:
            best.append(path)
    if len(best) > _MOST_PATHS:
        return [best[at * (len(best) - 1) // (_MOST_PATHS - 1)] for at in range(_MOST_PATHS)]
    return best
