"""Which steps can be cut together, and along which of their labels.

A label is followed from step to step through the dimensions of the values between them. Steps that
share a dimension in this way can hand each other parts. Any other dependence between two steps is
a *barrier*: the later one needs all of the earlier one's parts. A *region* is a set of labelled
steps with no barrier on any path between two of them. So its steps can run part by part, with
every other step either before or after them all.
"""

import heapq
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain

from linearize.fitting.split.steps import Step, Stretch, Value

Region = dict[int, str]  # each step's position, in order, and its label

_ALL_PAIRS = 7  # a region of at most so many steps may start and end anywhere
_ENDS = 4  # for each start, so many near ends are tried and so many far ones; more gain little
# These keep the search linear in the graph's size. A longer span is tried only if it is a whole
# region, and steps that are further apart in the order are not cut together.
LONGEST_SPAN, _WIDEST_GAP = 200, 100


def regions_of(stretch: Stretch, least_size: int) -> list[Region]:
    """Return maximal regions around each step that makes or reads `least_size` bytes or more.

    Of regions that differ only in their length, as an image's rows and columns do, the longest
    stands for all: its halos are the smallest share.
    """
    longest: dict[Hashable, tuple[int, Region]] = {}
    for region in _all_regions(stretch, least_size):
        form, length = [], 0
        for at, label in region.items():
            step = stretch.steps[at]
            cut = list(_dimensions(step, label))
            form.append(
                (at, *(v for v, _ in cut), *(w[1:3] for w in step.windows if w[0] == label))
            )
            length += cut[0][0].shape[cut[0][1]]
        if length > longest.get(tuple(form), (0,))[0]:
            longest[tuple(form)] = length, region
    return [region for _, region in longest.values()]


def _all_regions(stretch: Stretch, least_size: int) -> Iterator[Region]:
    steps = stretch.steps
    weights = [weight_of(step) for step in steps]
    followed: set[tuple[int, str]] = set()
    for seed in sorted(range(len(steps)), key=weights.__getitem__, reverse=True):
        if weights[seed] < least_size:
            break
        for label in _labels(steps[seed]):
            if (seed, label) not in followed:
                labels = _follow(stretch, seed, label)
                followed.update(labels.items())
                for near in _without_gaps(labels):
                    for region in _without_barriers(stretch, near, weights, least_size):
                        yield from _without_gaps(region)


def _without_gaps(region: Region) -> Iterator[Region]:
    near: Region = {}
    for at, label in region.items():
        if near and at - next(reversed(near)) > _WIDEST_GAP:
            yield near
            near = {}
        near[at] = label
    yield near


def sections_of(stretch: Stretch, region: Region) -> Iterator[tuple[int, int]]:
    """Yield spans `[start, end)` of the stretch that are worth cutting within a region.

    Whatever enters or leaves a cut is held whole, so a span begins and ends where little is live.
    """
    inside = [at for at in region if not stretch.steps[at].is_view]
    starts, ends = inside, [at + 1 for at in inside]
    if len(inside) <= _ALL_PAIRS:
        yield from ((start, end) for start in starts for end in ends if start < end)
        return
    live = stretch.between
    starts, ends = _valleys(starts, live), _valleys(ends, live)
    skipped, most = 0, _ENDS if len(inside) <= LONGEST_SPAN else _ENDS // 2
    for start in starts:
        while ends[skipped] <= start:
            skipped += 1
        chosen = ends[skipped : skipped + most]
        lowest = min(live[end] for end in chosen)
        for at in range(skipped + most, len(ends)):
            if live[ends[at]] < lowest and len(chosen) < 2 * most:
                lowest = live[ends[at]]
                chosen.append(ends[at])
        for end in dict.fromkeys([*chosen, ends[-1]]):
            if end - start <= LONGEST_SPAN or (start, end) == (starts[0], ends[-1]):
                yield start, end


def within(stretch: Stretch, region: Region, start: int, end: int) -> Region:
    """Return a region's steps in a span, less the views that are as well taken of whole tensors."""
    steps = stretch.steps
    inside: Region = {}
    for at in range(start, end):
        if at in region and not (
            steps[at].is_view
            and all(stretch.producer.get(value) not in inside for value in steps[at].inputs)
        ):
            inside[at] = region[at]
    for at in [at for at in reversed(inside) if steps[at].is_view]:
        readers = (stretch.readers.get(value, ()) for value in steps[at].outputs)
        if inside.keys().isdisjoint(chain.from_iterable(readers)):
            del inside[at]
    return inside


def _valleys(positions: Sequence[int], live: Sequence[int]) -> list[int]:
    """Keep the first and the last position, and those where no more is live than on either side.

    Of a flat stretch only the ends are kept.
    """
    return [
        at
        for n, at in enumerate(positions)
        if n in (0, len(positions) - 1)
        or (
            live[at] <= min(sides := (live[positions[n - 1]], live[positions[n + 1]]))
            and live[at] < max(sides)
        )
    ]


def weight_of(step: Step) -> int:
    """Return the bytes of a step that a cut could shrink."""
    values = chain(step.inputs, step.outputs) if step.terms and not step.is_view else ()
    return step.workspace + sum(value.size for value in values if not value.persistent)


def _labels(step: Step) -> list[str]:
    terms = chain(*step.terms) if step.terms else ()
    return [label for label in dict.fromkeys("".join(terms)) if _can_cut(step, label)]


def _can_cut(step: Step, label: str) -> bool:
    return label != "_" and all(value.shape[dim] > 1 for value, dim in _dimensions(step, label))


def _dimensions(step: Step, label: str) -> Iterator[tuple[Value, int]]:
    assert step.terms
    for values, terms in zip((step.inputs, step.outputs), step.terms, strict=True):
        for value, term in zip(values, terms, strict=False):
            if label in term:
                yield value, term.index(label)


def _follow(stretch: Stretch, seed: int, label: str) -> Region:
    """Label every step that the dimension reaches. The largest value decides a step's label."""
    steps, labels = stretch.steps, Region()
    waiting, crossed = [(0, seed, label)], set()
    while waiting:
        _, at, label = heapq.heappop(waiting)
        if at in labels or not _can_cut(steps[at], label):
            continue
        labels[at] = label
        for value, dim in _dimensions(steps[at], label):
            if value.persistent or (value, dim) in crossed:
                continue
            crossed.add((value, dim))
            for other in (stretch.producer.get(value), *stretch.readers.get(value, ())):
                if other is not None and other not in labels and (terms := steps[other].terms):
                    values = chain(steps[other].inputs, steps[other].outputs)
                    sides = chain(terms.inputs[: len(steps[other].inputs)], terms.outputs)
                    for its, term in zip(values, sides, strict=False):
                        if its is value and term:
                            heapq.heappush(waiting, (-value.size, other, term[dim]))
    return dict(sorted(labels.items()))


def _without_barriers(
    stretch: Stretch, labels: Region, weights: Sequence[int], least_size: int
) -> Iterator[Region]:
    """Grow a region from the heaviest step that is in none yet, heavy neighbours first."""
    behind, neighbours = _barriers(stretch, labels)
    offset, covered = next(iter(labels)), set()
    for seed in sorted(labels, key=weights.__getitem__, reverse=True):
        if seed in covered or weights[seed] < least_size:
            continue
        members = excluded = 0  # sets of positions, as bits
        region, seen, waiting = [], {seed}, [(0, seed)]
        while waiting:
            at = heapq.heappop(waiting)[1]
            if not (excluded >> (at - offset) & 1 or behind[at] & members):
                region.append(at)
                members |= 1 << (at - offset)
                excluded |= behind[at]
                for other in neighbours[at] - seen:
                    heapq.heappush(waiting, (-weights[other], other))
                seen |= neighbours[at]
        covered.update(region)
        yield {at: labels[at] for at in sorted(region)}


def _barriers(stretch: Stretch, labels: Region) -> tuple[dict[int, int], dict[int, set[int]]]:
    """Return, for each step, the labelled steps that reach it through a barrier, as bits.

    Return also the steps with which it can share parts: its producers, its readers, and the next
    reader of the same dimension of an input.
    """
    steps, offset = stretch.steps, next(iter(labels))
    reached: dict[int, int] = {}
    behind: dict[int, int] = {}
    neighbours: dict[int, set[int]] = {at: set() for at in labels}
    cut_by: dict[tuple[Value, int], int] = {}  # the latest step to read or make this dimension
    made_along: dict[Value, int] = {}
    for at in range(offset, next(reversed(labels)) + 1):
        step, label = steps[at], labels.get(at)
        terms = step.terms if label else None
        ancestors = blocked = 0
        for earlier in stretch.waited_for[at]:
            blocked |= reached.get(earlier, 0)
        for slot, value in enumerate(step.inputs):
            dim = terms.inputs[slot].find(label) if terms and label else -1
            if (maker := stretch.producer.get(value, -1)) in reached:
                ancestors |= reached[maker]
                shares = dim >= 0 and made_along.get(value) == dim
                blocked |= behind[maker] if shares else reached[maker]
                if shares:
                    neighbours[at].add(maker)
                    neighbours[maker].add(at)
            if dim >= 0 and not value.persistent:
                if (other := cut_by.get((value, dim), at)) != at:
                    neighbours[at].add(other)
                    neighbours[other].add(at)
                cut_by[value, dim] = at
        if terms and label:
            for value, term in zip(step.outputs, terms.outputs, strict=False):
                made_along[value] = term.find(label)
            ancestors |= 1 << (at - offset)
        reached[at], behind[at] = ancestors | blocked, blocked
    return behind, neighbours
