"""Loops that bound the memory of a parallel run, on ops numbered in a topological order.

`witnesses` finds the ops that precede a whole group, `start_times` simulates a run in limited
memory, and `Handover` chooses control edges. Their test of precedence may miss a path but never
invents one, so a bound can only be loose and an edge can only be needless.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.linearize._kernels.base import Rows, float64s, i32, i64, int64s, rows_of, u64
from cython.cimports.linearize._kernels.containers import deque, int32_array, ordered_map, vector
from cython.operator import dereference, predecrement

MOST_BITS = 1 << 30  # of ancestry: enough for all pairs of 32,768 ops
LEAST_HORIZON = cython.declare(i32, 8)  # a wider horizon finds better edges, more slowly
MOST_HORIZON = cython.declare(i32, 1024)

Chunk = cython.struct(size=i64, time=cython.double, storage=i32, op=i32)


@cython.final
@cython.cclass
class Ancestry:
    """Which ops precede which, as bit sets. It may miss an ancestor, but never invents one.

    Each op has a window of words that ends at its own bit, and a `floor` below which every op
    is an ancestor. So a small graph is exact, and a large one is if its order is forced.
    """

    width: i32
    bits: vector[u64]
    floor: vector[i32]

    def __init__(self, count: i32, most_bits: i64) -> None:
        self.width = min(count // 64 + 1, max(2, most_bits // 64 // max(count, 1)))
        self.bits.resize(cython.cast(i64, count) * self.width)
        self.floor.resize(count)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def row(self, op: i32) -> cython.pointer(u64):
        """The words of `op`, to be indexed from `lowest(op)` to `op >> 6`."""
        return self.bits.data() + (cython.cast(i64, op) * self.width - self.lowest(op))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def lowest(self, op: i32) -> i32:
        return max(0, (op >> 6) - self.width + 1)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def precedes(self, first: i32, op: i32) -> cython.bint:
        if first < self.floor[op]:
            return True
        if first >= op or first >> 6 < self.lowest(op):
            return False
        return (self.row(op)[first >> 6] >> (first & 63)) & 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def link(self, first: i32, op: i32) -> cython.void:
        """Record an edge. All the edges into `first` must be known."""
        old, new = self.row(first), self.row(op)
        for word in range(self.lowest(op), (first >> 6) + 1):
            new[word] |= old[word]
        if first >> 6 >= self.lowest(op):
            new[first >> 6] |= cython.cast(u64, 1) << (first & 63)
        self.floor[op] = max(self.floor[op], self.floor[first])
        while self.precedes(self.floor[op], op):
            self.floor[op] += 1


def witnesses(preds: Any, groups: Any, most: i32, most_bits: i64 = MOST_BITS) -> tuple[Any, Any]:
    """For each sorted group of ops, find up to `most` of the latest ops that precede all of it.

    A member counts if it precedes the others. Return the groups and the ops, as pairs.
    """
    count: i32 = len(preds.ptr) - 1
    group_count: i32 = len(groups.ptr) - 1
    edges, members = rows_of(preds, count), rows_of(groups, group_count)
    ancestry: Ancestry = Ancestry(count, most_bits)
    common = vector[u64](count // 64 + 1)
    found_group, found_op = vector[i32](), vector[i32]()
    one: u64 = 1
    with cython.nogil:
        for op in range(count):
            for edge in range(edges.ptr[op + 1] - 1, edges.ptr[op] - 1, -1):
                ancestry.link(edges.items[edge], op)
        for group in range(group_count):
            begin, end = members.ptr[group], members.ptr[group + 1]
            first = members.items[begin]
            at: i32 = begin + 1
            while at < end and ancestry.precedes(first, members.items[at]):
                at += 1
            if at == end:
                found_group.push_back(group)
                found_op.push_back(first)
                continue
            low: i32 = ancestry.lowest(members.items[end - 1])
            floor: i32 = first
            for word in range(low, (first >> 6) + 1):
                common[word] = ~cython.cast(u64, 0)
            for at in range(begin, end):
                floor = min(floor, ancestry.floor[members.items[at]])
                row = ancestry.row(members.items[at])
                for word in range(low, (first >> 6) + 1):
                    common[word] &= row[word]
            left: i32 = most
            op = first - 1
            while op >= 64 * low and left:
                if not common[op >> 6]:
                    op &= ~63
                elif common[op >> 6] & (one << (op & 63)):
                    found_group.push_back(group)
                    found_op.push_back(op)
                    left -= 1
                    row = ancestry.row(op)
                    for word in range(low, (op >> 6) + 1):
                        common[word] &= ~row[word]
                op -= 1
            if floor and (low or not left):  # some were outside the window
                found_group.push_back(group)
                found_op.push_back(floor - 1)
    return int32_array(found_group), int32_array(found_op)


def start_times(tasks: Any, room: i64) -> Any:
    """Start each op in turn, as early as its inputs and `room` bytes allow; None if one cannot."""
    count: i32 = len(tasks.cost)
    starts = np.zeros(count)
    edges, releases = rows_of(tasks.preds, count), rows_of(tasks.releases, count)
    users = rows_of(tasks.users, len(tasks.size))
    duration, start = float64s(tasks.cost, count), float64s(starts, count)
    demand, size = int64s(tasks.demand, count), int64s(tasks.size, len(tasks.size))
    free = ordered_map[cython.double, i64]()  # time -> the bytes that are free from then on
    free[0] = room
    with cython.nogil:
        for op in range(count):
            time: cython.double = 0
            for pred in edges.items[edges.ptr[op] : edges.ptr[op + 1]]:
                time = max(time, start[pred] + duration[pred])
            need = demand[op]
            room -= need
            if room < 0:
                break
            while need > 0:  # the bytes freed last before the op is ready, then those freed next
                chunk = free.upper_bound(time)
                if chunk != free.begin():
                    predecrement(chunk)
                time = max(time, dereference(chunk).first)
                need -= dereference(chunk).second
                if need < 0:
                    dereference(chunk).second = -need
                else:
                    free.erase(chunk)
            start[op] = time
            for storage in releases.items[releases.ptr[op] : releases.ptr[op + 1]]:
                time = 0
                for user in users.items[users.ptr[storage] : users.ptr[storage + 1]]:
                    time = max(time, start[user] + duration[user])
                free[time] += size[storage]
                room += size[storage]
    return None if room < 0 else starts


@cython.final
@cython.cclass
class Handover:
    """Gives each op its bytes from storages whose users it follows, adding edges where it must.

    No byte then has two owners in any parallel run. Freed storages wait in a pool, of which only
    the `horizon` newest and oldest are looked at. The horizon shrinks while the work is ahead of
    its allowance, which keeps the time linear.
    """

    ancestry: Ancestry
    users: Rows
    horizon: i32
    work_left: i64
    pool: deque[Chunk]
    due: vector[Chunk]
    finish: vector[cython.double]
    awaited_by: vector[i32]  # the last op that each op has an edge to
    waits: vector[i32]  # the new edges into the present op
    tails: vector[i32]
    heads: vector[i32]

    def edges(
        self, tasks: Any, room: i64, deadlines: Any, work_per_op: i64, most_bits: i64 = MOST_BITS
    ) -> tuple[Any, Any]:
        """Return tails and heads. An op waits past its deadline only for want of memory."""
        count: i32 = len(tasks.cost)
        edges, releases = rows_of(tasks.preds, count), rows_of(tasks.releases, count)
        duration, deadline = float64s(tasks.cost, count), float64s(deadlines, count)
        demand, size = int64s(tasks.demand, count), int64s(tasks.size, len(tasks.size))
        self.users = users = rows_of(tasks.users, len(tasks.size))
        self.ancestry, self.horizon = Ancestry(count, most_bits), MOST_HORIZON // 8
        self.finish.resize(count)
        self.awaited_by.resize(count, -1)
        chunk = cython.declare(Chunk)
        need: i64 = 0
        with cython.nogil:
            for op in range(count):
                for edge in range(edges.ptr[op + 1] - 1, edges.ptr[op] - 1, -1):
                    self.wait(edges.items[edge], op)
                self.waits.clear()
                self.work_left += work_per_op
                if self.work_left < 0:
                    self.horizon = max(LEAST_HORIZON, self.horizon - self.horizon // 4)
                else:
                    self.horizon = min(MOST_HORIZON, self.horizon + 1)
                need = self.collect(op, demand[op])
                taken = min(need, room)
                need -= taken
                room -= taken
                while need and not self.pool.empty():
                    self.wait_for_bytes(op, need, max(self.finish[op], deadline[op]))
                    need = self.collect(op, need)
                if need:
                    break
                self.keep_needed(op)
                self.finish[op] += duration[op]
                for storage in releases.items[releases.ptr[op] : releases.ptr[op + 1]]:
                    chunk.storage, chunk.op, chunk.size, chunk.time = storage, op, size[storage], 0
                    for user in users.items[users.ptr[storage] : users.ptr[storage + 1]]:
                        chunk.time = max(chunk.time, self.finish[user])
                    self.pool.push_back(chunk)
        if need:
            raise ValueError("the order does not fit")
        return int32_array(self.tails), int32_array(self.heads)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def wait(self, first: i32, op: i32) -> cython.int:
        """Make `op` start after `first` has ended."""
        self.ancestry.link(first, op)
        self.awaited_by[first] = op
        self.finish[op] = max(self.finish[op], self.finish[first])
        self.waits.push_back(first)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def follows(self, op: i32, first: i32) -> cython.bint:
        return self.awaited_by[first] == op or self.ancestry.precedes(first, op)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def is_free(self, storage: i32, op: i32, donor: i32) -> cython.bint:
        """Whether all users of a storage have ended when `op` starts, if it waits for `donor`."""
        for use in range(self.users.ptr[storage + 1] - 1, self.users.ptr[storage] - 1, -1):
            user = self.users.items[use]
            self.work_left -= 1
            if user == donor or self.follows(op, user):
                continue
            if donor < 0 or not self.ancestry.precedes(user, donor):
                return False
        return True

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def collect(self, op: i32, need: i64) -> i64:
        """Take bytes that `op` need not wait for, the newest first. Return what it still needs."""
        at: i32 = self.pool.size()
        skip_from: i32 = at - self.horizon
        while at and need:
            at = min(at, self.horizon) - 1 if at == skip_from else at - 1
            chunk = cython.address(self.pool[at])
            if self.is_free(chunk.storage, op, -1):
                taken = min(need, chunk.size)
                need -= taken
                chunk.size -= taken
                if not chunk.size:
                    self.pool.erase(self.pool.begin() + at)
        return need

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def wait_for_bytes(self, op: i32, need: i64, deadline: cython.double) -> cython.int:
        """Add edges that free some bytes for `op`: one edge if that can meet the deadline."""
        earliest = self.pool[0]
        self.due.clear()
        at: i32
        for at in range(min(self.horizon, cython.cast(i32, self.pool.size()))):
            chunk = self.pool[at]
            if chunk.time <= deadline:
                self.due.push_back(chunk)
            if chunk.time < earliest.time:
                earliest = chunk
        donor = self.best_donor(op, need, deadline)
        if donor >= 0:
            self.wait(donor, op)
            # Past the window, the op does not inherit all that the donor knows.
            for at in range(cython.cast(i32, self.due.size())):
                if self.is_free(self.due[at].storage, op, -1):
                    return 0
        storage = earliest.storage
        for use in range(self.users.ptr[storage + 1] - 1, self.users.ptr[storage] - 1, -1):
            if not self.follows(op, self.users.items[use]):
                self.wait(self.users.items[use], op)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def best_donor(self, op: i32, need: i64, deadline: cython.double) -> i32:
        """The op that frees the most by the deadline, or -1 if none frees anything.

        Up to twice the need counts, since the op's descendants inherit the rest.
        """
        if self.due.empty():
            return -1
        best: i32 = -1
        most: i64 = 0
        at: i32
        for donor in range(self.due[0].op, min(op, self.due[0].op + 4 * self.horizon)):
            self.work_left -= 1
            if self.finish[donor] > deadline or self.follows(op, donor):
                continue
            gain: i64 = 0
            for at in range(cython.cast(i32, self.due.size())):
                if self.due[at].op > donor:
                    break
                if self.is_free(self.due[at].storage, op, donor):
                    gain += self.due[at].size
            if gain - need >= need:
                return donor
            if gain > most:
                best, most = donor, gain
        return best

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def keep_needed(self, op: i32) -> cython.int:
        """Record the new edges into `op`, but for those that a later one implies."""
        count: i32 = self.waits.size()
        for at in range(count):
            for other in range(at + 1, min(count, at + self.horizon)):
                if self.ancestry.precedes(self.waits[at], self.waits[other]):
                    break
            else:
                self.tails.push_back(self.waits[at])
                self.heads.push_back(op)
