"""A sequence of runs of ops, with its memory kept up to date under insertion and removal.

An op may run several times. A read takes the latest earlier run's value, which is live from that
run to its last such read. The *events* of a value are its writes (`2 * run + 1`) and reads
(`2 * run`), in order. Runs are ordered by sparse labels, whose high bits pick a leaf of a tree of
prefix maxima, so an edit costs O(log n). Edits are logged and can be rewound.
"""

# The signatures, the structs and FREE are declared in run_sequence.pxd.
# ruff: noqa: ANN001, ANN202, F821

from typing import Any

import cython
from cython.cimports.linearize._kernels.base import float64s, i32, i64, int32s, int64s, rows_of

LEAF_BITS = cython.declare(i32, 38)  # the low bits of a label, which order the runs of one leaf
# A chain is inserted back to front. Halving the gap each time would soon use up the labels.
STRIDE = cython.declare(i64, 1 << 28)


class RunSequence:
    """The last two ops of `problem` are a head, which makes the graph's inputs, and a tail."""

    def __init__(self, problem: Any) -> None:
        ops, values = len(problem.weight), len(problem.size)
        self.problem = problem  # keeps the arrays alive
        self.reads, self.makes = rows_of(problem.reads, ops), rows_of(problem.makes, ops)
        self.until, self.since = rows_of(problem.until, ops), rows_of(problem.since, ops)
        self.maker, self.copyable = int32s(problem.maker, values), int32s(problem.copyable, ops)
        self.size, self.workspace = int64s(problem.size, values), int64s(problem.workspace, ops)
        self.op_cost = float64s(problem.weight, ops)
        self.head, self.tail = ops - 2, ops - 1
        self.runs_of.resize(ops)
        self.events.resize(values)

    def load(self, ops, count, room, softness):
        """Start from a valid sequence, from head to tail, with `room` for more runs."""
        at: i32
        for at in range(cython.cast(i32, self.runs_of.size())):
            self.runs_of[at].clear()
        for at in range(cython.cast(i32, self.events.size())):
            self.events[at].clear()
        self.leaves = 1
        while 2 * self.leaves < count:
            self.leaves *= 2
        self.tree.assign(2 * self.leaves, Span(0, 0, 0.0))
        self.stale.assign(2 * self.leaves, 0)
        self.first.assign(self.leaves, -1)
        self.dirty.clear()
        self.spare.clear()
        self.run.resize(count + room)
        self.hardness = 1 / (16 * softness)
        self.length, self.unmet, self.cost = 0, 0, 0.0
        spacing = (cython.cast(i64, self.leaves) << LEAF_BITS) // count
        for at in range(count + room - 1, count - 1, -1):
            self.run[at].op, self.run[at].placed = FREE, 0
            self.spare.push_back(at)
        for at in range(count):
            run = cython.address(self.run[at])
            run.label, run.op, run.placed = at * spacing, ops[at], 0
            run.before, run.after = at - 1, -1
            self._toggle(at)
            if self.runs_of[run.op].size() > 1:
                self.cost += self.op_cost[run.op]
        self.measure()
        self.commit()

    def insert(self, op, anchor):
        """Run `op` just before the run `anchor`. Return the new run, or -1 if there is no room."""
        before = self.run[anchor].before
        gap = self.run[anchor].label - self.run[before].label
        if gap < 2 or self.spare.empty():
            return -1
        new = self.spare.back()
        self.spare.pop_back()
        run = cython.address(self.run[new])
        run.label = self.run[anchor].label - min(gap // 2, STRIDE)
        run.op, run.before, run.after = op, before, anchor
        self._toggle(new)
        self.edits.push_back(new)
        self.cost += self.op_cost[op]
        return new

    def erase(self, run):
        self._toggle(run)
        self.edits.push_back(run)
        self.cost -= self.op_cost[self.run[run].op]

    def valid(self):
        """Whether the edits since the last commit leave a sequence that may run."""
        if self.unmet:
            return False
        at: i32
        for at in range(cython.cast(i32, self.edits.size())):
            run = cython.address(self.run[self.edits[at]])
            op = run.op
            if not run.placed:
                continue
            if not self.copyable[op] and self.runs_of[op].size() > 1:
                return False
            for writer in self.until.items[self.until.ptr[op] : self.until.ptr[op + 1]]:
                if self.run[self.runs_of[writer][0]].label < run.label:
                    return False
            for reader in self.since.items[self.since.ptr[op] : self.since.ptr[op + 1]]:
                if self.run[self.runs_of[reader].back()].label > run.label:
                    return False
        self.work += self.edits.size() // 4
        return True

    def measure(self):
        """Bring `tree[1]` up to date, one level at a time."""
        at: i32 = 0
        while at < cython.cast(i32, self.dirty.size()):
            node = self.dirty[at]
            at += 1
            self.stale[node] = 0
            self.saved.push_back(Saved(node, self.tree[node]))
            if node < self.leaves:
                span = self._join(self.tree[2 * node], self.tree[2 * node + 1])
            else:
                span = Span(0, 0, 0.0)
                member = self.first[node - self.leaves]
                while member >= 0 and self.run[member].label >> LEAF_BITS == node - self.leaves:
                    run = cython.address(self.run[member])
                    step = Span(run.taken - run.freed, run.taken + self.workspace[run.op], 1.0)
                    span = self._join(span, step)
                    member = run.after
                    self.work += 1
            self.tree[node] = span
            if node > 1 and not self.stale[node >> 1]:
                self.stale[node >> 1] = 1
                self.dirty.push_back(node >> 1)
        self.work += at
        self.dirty.clear()

    def mark(self):
        """A point to rewind to. The tree must be up to date."""
        return Mark(self.edits.size(), self.saved.size(), self.cost)

    def rewind(self, mark):
        while cython.cast(i32, self.edits.size()) > mark.edits:
            run = self.edits.back()
            self.edits.pop_back()
            self._toggle(run)  # an erased run still knows its neighbours
            if not self.run[run].placed:
                self.spare.push_back(run)
        while cython.cast(i32, self.saved.size()) > mark.saved:
            self.tree[self.saved.back().node] = self.saved.back().span
            self.saved.pop_back()
        while not self.dirty.empty():
            self.stale[self.dirty.back()] = 0
            self.dirty.pop_back()
        self.cost = mark.cost

    def commit(self):
        """Make the edits final, and free the runs that they erased."""
        while not self.edits.empty():
            run = self.edits.back()
            self.edits.pop_back()
            if not self.run[run].placed and self.run[run].op != FREE:
                self.run[run].op = FREE
                self.spare.push_back(run)
        self.saved.clear()

    def find(self, value, label):
        """The number of events of `value` before `label`."""
        events = self.events[value].data()
        low: i32 = 0
        high: i32 = self.events[value].size()
        while low < high:
            middle: i32 = (low + high) >> 1
            if self.run[events[middle] >> 1].label < label:
                low = middle + 1
            else:
                high = middle
        return low

    def rank(self, run):
        """The number of earlier runs of the same op."""
        op, label = self.run[run].op, self.run[run].label
        rank: i32 = self.runs_of[op].size()
        while rank and self.run[self.runs_of[op][rank - 1]].label >= label:
            rank -= 1
        return rank

    def run_from(self, label):
        """The first run at or after `label`, which must not lie past the tail."""
        leaf: i32 = label >> LEAF_BITS
        while self.first[leaf] < 0:
            leaf += 1
        run = self.first[leaf]
        while self.run[run].label < label:
            run = self.run[run].after
        return run

    def _toggle(self, number):
        """Put a run into the sequence, or take it out."""
        run = cython.address(self.run[number])
        op = run.op
        leaf: i32 = run.label >> LEAF_BITS
        sign: i32 = -1 if run.placed else 1
        runs, rank = cython.address(self.runs_of[op]), self.rank(number)
        if run.placed:
            runs.erase(runs.begin() + rank)
            if self.first[leaf] == number:
                shares: cython.bint = self.run[run.after].label >> LEAF_BITS == leaf
                self.first[leaf] = run.after if shares else -1
        else:
            runs.insert(runs.begin() + rank, number)
            run.taken, run.freed = 0, 0
            if self.first[leaf] < 0 or self.first[leaf] == run.after:
                self.first[leaf] = number
        if run.before >= 0:
            self.run[run.before].after = run.after if run.placed else number
        if run.after >= 0:
            self.run[run.after].before = run.before if run.placed else number
        run.placed += sign
        self.length += sign
        self._touch(number)
        for read in self.reads.items[self.reads.ptr[op] : self.reads.ptr[op + 1]]:
            self._toggle_event(read, 2 * number, sign)
        for made in self.makes.items[self.makes.ptr[op] : self.makes.ptr[op + 1]]:
            self._toggle_event(made, 2 * number + 1, sign)

    def _toggle_event(self, value, event, sign):
        """A value is freed at each event that no read follows. `unmet` counts reads too early."""
        events = cython.address(self.events[value])
        run: i32 = event >> 1
        at = self.find(value, self.run[run].label)
        if sign < 0:
            events.erase(events.begin() + at)
        read_follows: i32 = at < cython.cast(i32, events.size()) and not events.data()[at] & 1
        if not at:
            self.unmet += sign * ((1 - (event & 1)) - read_follows)
        size = sign * self.size[value]
        if size:
            if event & 1:
                self.run[run].taken += size
            if not read_follows:
                self.run[run].freed += size
            if at and read_follows == event & 1:
                before: i32 = events.data()[at - 1] >> 1
                self.run[before].freed += size if read_follows else -size
                self._touch(before)
        if sign > 0:
            events.insert(events.begin() + at, event)
        self.work += 3 + events.size() // 64

    def _touch(self, run):
        node: i32 = self.leaves + (self.run[run].label >> LEAF_BITS)
        if not self.stale[node]:
            self.stale[node] = 1
            self.dirty.push_back(node)

    def _join(self, left, right):
        """Combine two adjacent spans. The lower top's `soft_count` fades with its distance."""
        if right.soft_count == 0:
            return left
        if left.soft_count == 0:
            return right
        rise: i64 = left.change + right.top - left.top
        # exp(-x) as (1 - x / 16) ** 16: libm differs by machine.
        fade: cython.double = max(0.0, 1 - (rise if rise > 0 else -rise) * self.hardness)
        fade *= fade
        fade *= fade
        fade *= fade
        fade *= fade
        left.change += right.change
        if rise > 0:
            left.soft_count, right.soft_count = right.soft_count, left.soft_count
        left.soft_count += fade * right.soft_count
        left.top += max(rise, 0)
        return left
