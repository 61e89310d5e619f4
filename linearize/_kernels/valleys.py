"""The exact search for a packing within a capacity: backtracking with backjumping.

Buffers are stacked from the bottom, which loses nothing, since in some valid packing every buffer
rests on the ground or on another. Each section of time has a *floor*, below which nothing more can
go. A *valley* is a stretch of equal floors with higher ones, its walls, on both sides. The search
picks a section of a valley, and either puts one of its buffers on the floor or *bans* it from
there. A valley in which nothing may lie is raised to its lower wall.

A ban always means that no packing has that buffer at that height, given the steps before it. So a
rule may rearrange a supposed packing until it breaks a ban, and conclude there is none. Each of
these pruning rules has a switch:

- `room`: the unplaced buffers of a section must fit above its floor.
- `cover`: a section with no room for a gap must have a buffer on its floor.
- `spanning`: a buffer that spans a whole independent stretch goes first, since those below it could
  change places with it.
- `drop`: no buffer lies above a gap that it could drop into.
- `swap`: a banned buffer does not lie right on top of one with the same span, since the two could
  change places.
- `twins`: a ban also holds for the buffers with the same span and size.
- `backjump`: a dead end undoes the choices elsewhere without trying their alternatives.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.linearize._kernels.base import i32, i64, mix, p32
from cython.cimports.linearize._kernels.containers import (
    copy_int32s,
    copy_int64s,
    int64_array,
    vector,
)

RUNNING, FOUND, IMPOSSIBLE, GAVE_UP = range(4)
RULES = ("room", "cover", "spanning", "drop", "swap", "twins", "backjump")

WALL = cython.declare(i64, 0x7FFFFFFFFFFFFFFF)
NO_SCORE = cython.declare(
    cython.double, 1e300
)  # of a section with no choice; the lowest goes first
FORCED = cython.declare(cython.double, -1.0)

# A step changes the sections [first, last), whose floor was `level`, and places `buffer` unless
# that is -1. It follows from the state of the sections [why_first, why_last); if that range is
# empty, it is a guess. `bans` is the length of the log of bans before it.
Step = cython.struct(
    buffer=i32, first=i32, last=i32, why_first=i32, why_last=i32, level=i64, bans=i64
)
Use = cython.struct(room=i32, cover=i32, spanning=i32, drop=i32, swap=i32, twins=i32, backjump=i32)
Ban = cython.struct(buffer=i32, level=i64)
Choice = cython.struct(score=cython.double, buffer=i32)


@cython.final
@cython.cclass
class ValleySearch:
    """Searches one `PackingProblem`, in any number of attempts.

    Sizes are multiples of `grain`. The last `pad` bytes of a buffer may pass the capacity.
    """

    count: i32
    sections: i32
    grain: i64
    use: Use  # the rules that are on
    # By buffer.
    start: vector[i32]
    end: vector[i32]
    size: vector[i64]
    pad: vector[i64]
    tall: vector[i32]  # 1 if its padding lets it end a grain above the others
    priority: vector[i64]
    offset: vector[i64]  # -1 while unplaced
    banned: vector[i64]  # the height from which it is banned
    # By section.
    starting: vector[i32]  # the first buffer that starts here or later
    floor: vector[i64]
    room: vector[i64]  # the highest floor above which its unplaced buffers still fit
    tall_count: vector[i32]  # unplaced tall buffers
    crossing: vector[i32]  # unplaced buffers that are also live in the section before
    conflicts: vector[cython.double]  # recent dead ends, which draw the search to a section
    # A tournament tree over the valleys' choices, each at the valley's first section.
    choices: vector[Choice]
    # The choices in [stale_first, stale_last) are out of date.
    stale_first: i32
    stale_last: i32
    # The sections whose state explains the last dead end.
    why_first: i32
    why_last: i32
    trail: vector[Step]
    bans: vector[Ban]
    # Working arrays for one valley.
    candidates: vector[i32]
    from_left: vector[i32]
    from_right: vector[i32]
    opening: vector[i32]

    ceiling: i64  # the capacity, rounded down to the grain
    seed: i64
    most_failures: i64
    failures: i64  # since `fewest_waiting` last fell
    waiting: i32  # unplaced buffers
    fewest_waiting: i32
    work = cython.declare(i64, visibility="readonly")

    def __init__(self, problem: Any, rules: Any = RULES) -> None:
        self.use = {rule: rule in rules for rule in RULES}
        self.count, self.sections, self.grain = len(problem), problem.sections, problem.grain
        copy_int32s(cython.address(self.start), problem.start, self.count)
        copy_int32s(cython.address(self.end), problem.end, self.count)
        copy_int64s(cython.address(self.size), problem.size, self.count)
        copy_int64s(cython.address(self.pad), problem.pad, self.count)
        starting = np.searchsorted(problem.start, np.arange(self.sections + 1)).astype(np.int32)
        copy_int32s(cython.address(self.starting), starting, self.sections + 1)
        self.tall.resize(self.count)
        self.conflicts.resize(self.sections)
        self.from_left.resize(self.sections + 1)
        self.from_right.resize(self.sections + 1)
        self.opening.resize(self.sections + 1)

    def begin(self, capacity: i64, priority: Any, most_failures: i64, seed: i64) -> None:
        """Start afresh, trying buffers of high `priority` first.

        The attempt gives up after `most_failures` dead ends with no progress. `seed` breaks ties.
        """
        copy_int64s(cython.address(self.priority), priority, self.count)
        self.ceiling = capacity - capacity % self.grain
        self.most_failures, self.seed, self.failures = most_failures, seed, 0
        self.waiting = self.fewest_waiting = self.count
        self.stale_first, self.stale_last = 0, self.sections
        self.trail.clear()
        self.bans.clear()
        self.offset.assign(self.count, -1)
        self.banned.assign(self.count, -1)
        self.floor.assign(self.sections + 1, 0)
        self.room.assign(self.sections + 1, 0)
        self.tall_count.assign(self.sections + 1, 0)
        self.crossing.assign(self.sections + 1, 0)
        self.choices.assign(2 * self.sections, Choice(NO_SCORE, -1))
        for buffer in range(self.count):
            start, end = self.start[buffer], self.end[buffer]
            self.tall[buffer] = capacity % self.grain + self.pad[buffer] >= self.grain
            self.room[start] -= self.size[buffer]
            self.room[end] += self.size[buffer]
            self.tall_count[start] += self.tall[buffer]
            self.tall_count[end] -= self.tall[buffer]
            self.crossing[start + 1] += 1
            self.crossing[end] -= 1
        for section in range(self.sections):
            self.room[section + 1] += self.room[section]
            self.tall_count[section + 1] += self.tall_count[section]
            self.crossing[section + 1] += self.crossing[section]
            self.room[section] += self.ceiling + (self.grain if self.tall_count[section] else 0)
            self.conflicts[section] *= 0.5
        self.work += 10 * (self.count + self.sections)

    def run(self, work: i64) -> int:
        """Go on for about this much work. Return RUNNING, FOUND, IMPOSSIBLE or GAVE_UP."""
        work += self.work
        possible: cython.bint = True
        with cython.nogil:
            while (
                self.waiting
                and possible
                and self.failures <= self.most_failures
                and self.work < work
            ):
                if not self._advance():
                    self.failures += 1
                    possible = self._backjump()
        if not possible:
            return IMPOSSIBLE
        if not self.waiting:
            return FOUND
        return GAVE_UP if self.failures > self.most_failures else RUNNING

    def offsets(self) -> Any:
        return int64_array(self.offset)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _advance(self) -> cython.bint:
        """Examine the next stretch that changed, or if there is none guess. False at a dead end."""
        floor, crossing = self.floor.data(), self.crossing.data()
        if self.stale_first >= self.stale_last:
            return self._place(self.choices[1].buffer, 0, 0)
        first: i32 = self.stale_first
        last: i32 = first + 1
        level: i64 = floor[first]
        while crossing[first] and floor[first - 1] == level:
            first -= 1
        while crossing[last] and floor[last] == level:
            last += 1
        for section in range(first, last):
            if self.choices[self.sections + section].buffer >= 0:
                self._offer(section, Choice(NO_SCORE, -1))
        self.work += 20 + 2 * (last - first)
        self.stale_first = last
        # Where no unplaced buffer crosses, the two sides are independent: that is a wall too.
        wall: i64 = min(
            floor[first - 1] if crossing[first] else WALL, floor[last] if crossing[last] else WALL
        )
        if wall < level or self._examine(first, last, wall):
            return True
        self._mark_stale(first, last)
        return False

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _examine(self, first: i32, last: i32, wall: i64) -> cython.bint:
        """Take the step that a valley forces, or offer its best guess. False at a dead end."""
        level: i64 = self.floor[first]
        self.why_first = first - (self.crossing[first] > 0)
        self.why_last = last + (self.crossing[last] > 0)
        self.candidates.clear()
        thinnest: i64 = WALL
        thinnest_banned: i64 = WALL
        self.work += 40 + 3 * (self.starting[last] - self.starting[first])
        for buffer in range(self.starting[first], self.starting[last]):
            if self.offset[buffer] >= 0 or self.end[buffer] > last:
                continue
            size = self.size[buffer]
            if level + size > self.ceiling + self.tall[buffer] * self.grain:
                return False
            if self.banned[buffer] == level:
                thinnest_banned = min(thinnest_banned, size)
                continue
            whole: cython.bint = self.end[buffer] - self.start[buffer] == last - first
            if wall == WALL and whole and not self.tall[buffer] and self.use.spanning:
                return self._place(buffer, first, last)
            self.candidates.push_back(buffer)
            thinnest = min(thinnest, size)
        if thinnest < WALL:
            return self._choose(
                first, last, min(wall, level + thinnest) if self.use.cover else -WALL
            )
        if wall == WALL:
            return thinnest_banned == WALL
        if thinnest_banned <= wall - level and self.use.drop:
            return False  # it could be moved into the space given up, against its ban
        return self._raise(first, last, wall)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _choose(self, first: i32, last: i32, above: i64) -> cython.bint:
        """Offer a buffer for the valley's most constrained section. False at a dead end.

        A section with no buffer on its floor is empty up to `above` at least. Those with no room
        for that must be covered by candidates that lie side by side: a path across the valley.
        """
        start, end, room = self.start.data(), self.end.data(), self.room.data()
        left, right, opening = self.from_left.data(), self.from_right.data(), self.opening.data()
        candidates: p32 = self.candidates.data()
        count: i32 = self.candidates.size()
        level: i64 = self.floor[first]
        self.work += 10 * (last - first + count)
        for section in range(first, last + 1):
            left[section] = right[section] = opening[section] = 0
        left[first] = right[last] = 1
        at: i32 = 0
        reached: i32 = first
        for section in range(first, last):
            if room[section] < level and self.use.room:
                return False
            if left[section]:
                reached = section
                left[section + 1] |= above <= room[section]
            while at < count and start[candidates[at]] == section:
                left[end[candidates[at]]] |= left[section]
                at += 1
        if not left[last]:
            self.conflicts[reached] += 1
            return False
        for section in range(last - 1, first - 1, -1):
            right[section] |= right[section + 1] & (above <= room[section])
            while at and start[candidates[at - 1]] == section:
                at -= 1
                right[section] |= right[end[candidates[at]]]

        logged: i64 = self.bans.size()
        for buffer in self.candidates:
            if left[start[buffer]] and right[end[buffer]]:
                opening[start[buffer]] += 1
                opening[end[buffer]] -= 1
            else:
                self._ban(buffer, level)
        if cython.cast(i64, self.bans.size()) > logged:
            step = Step(-1, first, last, self.why_first, self.why_last, level, logged)
            self.trail.push_back(step)

        best = Choice(NO_SCORE, -1)
        tightest: i32 = -1
        covering: i32 = 0
        scale: cython.double = 1.0 / (self.ceiling + self.grain)
        for section in range(first, last):
            covering += opening[section]
            if not covering:
                continue
            ways: i32 = covering + (left[section] & right[section + 1] & (above <= room[section]))
            score: cython.double = FORCED
            if ways > 1:
                tie: cython.double = (mix(self.seed + section) >> 54) * 1e-12
                score = (ways + (room[section] - level) * scale + tie) / (
                    1 + self.conflicts[section]
                )
            if score < best.score:
                best.score, tightest = score, section
        if tightest < 0:
            self._mark_stale(first, last)  # all are banned now
            return True
        for buffer in self.candidates:
            if start[buffer] > tightest:
                break
            usable: cython.bint = tightest < end[buffer] and self.banned[buffer] != level
            if usable and (best.buffer < 0 or self.priority[buffer] > self.priority[best.buffer]):
                best.buffer = buffer
        self._offer(first, best)
        return True

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _place(self, buffer: i32, why_first: i32, why_last: i32) -> cython.bint:
        first, last, size = self.start[buffer], self.end[buffer], self.size[buffer]
        level: i64 = self.floor[first]
        step = Step(buffer, first, last, why_first, why_last, level, self.bans.size())
        self.trail.push_back(step)
        self.offset[buffer] = level
        self._count(buffer, -1)
        if self.waiting < self.fewest_waiting:
            self.fewest_waiting, self.failures = self.waiting, 0
        for other in range(self.starting[first], self.starting[first + 1]):
            alike: cython.bint = self.end[other] == last and self.tall[other] <= self.tall[buffer]
            if alike and self.offset[other] < 0 and self.banned[other] == level and self.use.swap:
                self._ban(other, level + size)
        self.work += self.starting[first + 1] - self.starting[first]
        return self._lift(first, last, level + size)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _raise(self, first: i32, last: i32, wall: i64) -> cython.bint:
        level: i64 = self.floor[first]
        step = Step(-1, first, last, self.why_first, self.why_last, level, self.bans.size())
        self.trail.push_back(step)
        for buffer in range(self.starting[first], self.starting[last]):
            if self.offset[buffer] < 0 and self.end[buffer] <= last and self.use.drop:
                self._ban(buffer, wall)  # from there it could drop to the old floor
        return self._lift(first, last, wall)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _lift(self, first: i32, last: i32, level: i64) -> cython.bint:
        """Set these floors. False if the buffers of a section no longer fit above."""
        self._mark_stale(first, last)
        tightest: i32 = -1
        least: i64 = level
        for section in range(first, last):
            self.floor[section] = level
            room = self.room[section]
            # A tall buffer may pass the ceiling where none is left to go above it.
            if room < least and (room < self.ceiling or self.tall_count[section]):
                tightest, least = section, room
        if tightest < 0 or not self.use.room:
            return True
        self.why_first, self.why_last = tightest, tightest + 1
        self.conflicts[tightest] += 1
        return False

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _backjump(self) -> cython.bint:
        """Undo up to the last guess that has a part in the dead end, and ban it. False if none has.

        The sections `why` cannot be packed even with all others ignored, so a step that leaves
        them alone is no cause. This also spares the search of parts that have split in time.
        """
        while not self.trail.empty():
            step = self.trail.back()
            self.trail.pop_back()
            self._undo(step)
            if (step.last <= self.why_first or self.why_last <= step.first) and self.use.backjump:
                continue
            if step.why_first < step.why_last:
                self.why_first = min(self.why_first, step.why_first)
                self.why_last = max(self.why_last, step.why_last)
                continue
            buffer, size = step.buffer, self.size[step.buffer]
            step.buffer = -1
            step.why_first = min(self.why_first, step.first)
            step.why_last = max(self.why_last, step.last)
            self.trail.push_back(step)
            for twin in range(self.starting[step.first], self.starting[step.first + 1]):
                alike: cython.bint = self.end[twin] == step.last and self.size[twin] == size
                alike &= (twin == buffer) | self.use.twins
                if alike and self.offset[twin] < 0 and self.tall[twin] == self.tall[buffer]:
                    self._ban(twin, step.level)
            return True
        return False

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _undo(self, step: Step) -> cython.void:
        while cython.cast(i64, self.bans.size()) > step.bans:
            self.banned[self.bans.back().buffer] = self.bans.back().level
            self.bans.pop_back()
        for section in range(step.first, step.last):
            self.floor[section] = step.level
        if step.buffer >= 0:
            self.offset[step.buffer] = -1
            self._count(step.buffer, 1)
        self._mark_stale(step.first, step.last)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _count(self, buffer: i32, change: i32) -> cython.void:
        """Add a buffer to the unplaced ones (1), or take it away (-1)."""
        first, last = self.start[buffer], self.end[buffer]
        room, crossing = self.room.data(), self.crossing.data()
        size: i64 = change * self.size[buffer]
        self.waiting += change
        for section in range(first, last):
            room[section] -= size
            crossing[section] += change
        crossing[first] -= change
        if self.tall[buffer]:
            for section in range(first, last):
                had: i32 = self.tall_count[section] > 0
                self.tall_count[section] += change
                room[section] += ((self.tall_count[section] > 0) - had) * self.grain

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def _ban(self, buffer: i32, level: i64) -> cython.int:
        self.bans.push_back(Ban(buffer, self.banned[buffer]))
        self.banned[buffer] = level

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _mark_stale(self, first: i32, last: i32) -> cython.void:
        """Have these sections and their neighbours examined again."""
        self.work += 20 + 2 * (last - first)
        first, last = max(first - 1, 0), min(last + 1, self.sections)
        if self.stale_first < self.stale_last:
            first, last = min(first, self.stale_first), max(last, self.stale_last)
        self.stale_first, self.stale_last = first, last

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _offer(self, section: i32, choice: Choice) -> cython.void:
        tree = self.choices.data()
        node: i32 = self.sections + section
        tree[node] = choice
        while node > 1:
            node >>= 1
            tree[node] = tree[2 * node + (tree[2 * node + 1].score < tree[2 * node].score)]
            self.work += 4
