"""Seeded small packing problems, and their optimum and validity computed the plain way."""

import random
from itertools import combinations


def meet(one, other):
    return max(one[0], other[0]) < min(one[1], other[1]) and one[2] > 0 and other[2] > 0


def assert_valid(rows, offsets, size, alignment=1):
    assert len(offsets) == len(rows)
    assert all(offset >= 0 and offset % alignment == 0 for offset in offsets)
    assert size == max((at + row[2] for row, at in zip(rows, offsets, strict=True)), default=0)
    for (one, at), (other, other_at) in combinations(zip(rows, offsets, strict=True), 2):
        assert not meet(one, other) or at + one[2] <= other_at or other_at + other[2] <= at


def first_fit(rows, queue, alignment=1):
    """The arena if each buffer of `queue` takes the lowest gap that holds it."""
    offsets = {}
    for buffer in queue:
        at = 0
        for other in sorted(offsets, key=offsets.get):
            if meet(rows[buffer], rows[other]) and offsets[other] < at + rows[buffer][2]:
                at = max(at, -(-(offsets[other] + rows[other][2]) // alignment) * alignment)
        offsets[buffer] = at
    return max((at + rows[buffer][2] for buffer, at in offsets.items()), default=0)


def greedy_by_size(rows, alignment=1):
    return first_fit(rows, sorted(range(len(rows)), key=lambda at: -rows[at][2]), alignment)


def smallest_arena(rows, alignment=1):
    """Try every order of stacking; the order of a best packing's offsets is one of them."""
    below = [[meet(one, other) for other in rows] for one in rows]
    best = float("inf")
    pending = [({}, 0, 0)]  # the placed buffers' ends, the last offset and the arena so far
    while pending:
        ends, last, arena = pending.pop()
        if arena < best and len(ends) == len(rows):
            best = arena
        for buffer in range(len(rows)) if arena < best else ():
            if buffer not in ends:
                at = max((end for other, end in ends.items() if below[buffer][other]), default=0)
                at += -at % alignment
                if at >= last:
                    end = at + rows[buffer][2]
                    pending.append(({**ends, buffer: end}, at, max(arena, end)))
    return best


def random_rows(seed, most=7):
    """Ties, empty spans, empty buffers and negative times all occur."""
    rng = random.Random(seed)
    sizes = rng.choice([range(6), range(1, 4), range(1, 40), (4, 8, 12, 64)])
    starts = [rng.randrange(-2, 6) for _ in range(rng.randint(0, most))]
    return [(at, at + rng.choice((0, 1, 1, 2, 2, 3, 4, 8)), rng.choice(sizes)) for at in starts]


def full_rows(seed, count, height):
    """As a program that always uses all `height` bytes. Some of these cannot be packed in them."""
    rng = random.Random(seed)
    rows, live, time = [], [], 0
    while len(rows) + len(live) < count:
        rng.shuffle(live)
        for _ in range(min(len(live), rng.choice((1, 1, 2)))):
            start, size = live.pop()
            rows.append((start, time, size))
        free = height - sum(size for _, size in live)
        first = rng.randint(1, free) if len(live) < 3 else free
        live += [(time, size) for size in (first, free - first) if size]
        time += 1
    return rows + [(start, time, size) for start, size in live]


def tiling(seed, cuts, height):
    """A full rectangle, cut into pinwheels and halves: it packs with no gap, but not greedily."""
    rng = random.Random(seed)
    rows = [(0, 1 << 20, height)]
    for _ in range(cuts):
        rows.sort(key=lambda row: (row[1] - row[0]) * row[2] * rng.random())
        start, end, size = rows.pop()
        if min(end - start, size) < 3:
            rows.append((start, end, size))
            continue
        early, late = sorted(rng.sample(range(start + 1, end), 2))
        low, high = sorted(rng.sample(range(1, size), 2))
        pinwheel = [(start, late, low), (late, end, high), (early, end, size - high)]
        pinwheel += [(start, early, size - low), (early, late, high - low)]
        halves = [(start, early, size), (early, end, size)]
        rows += rng.choice((pinwheel, halves, [(start, end, low), (start, end, size - low)]))
    rng.shuffle(rows)
    return rows


# At most 8 bytes are live at once, yet they need an arena of 9.
KNOT = [(0, 1, 4), (0, 2, 4), (1, 3, 1), (2, 3, 2), (1, 4, 3), (3, 5, 3), (4, 5, 1), (4, 5, 4)]
KNOT += [(2, 4, 2)]
