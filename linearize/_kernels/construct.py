"""Orders built in one pass."""

from typing import Any

import cython
import numpy as np
from cython.cimports.libcpp.algorithm import sort
from cython.cimports.libcpp.utility import pair
from cython.cimports.linearize._kernels.base import i32, i64, int32s, p32
from cython.cimports.linearize._kernels.containers import priority_queue, vector
from cython.cimports.linearize._kernels.dag import Dag, dag_of, degree

_LOW = cython.declare(i64, 0x7FFFFFFF)


@cython.final
@cython.cclass
class Builder:
    """Builds one order, by one call of `pull`, `greedy` or `follow`; ties go to the lowest rank.

    A ready node that frees at least what it allocates runs at once if its step is within `limit`
    or the peak so far, which cannot hurt. A negative `limit` turns that off.
    """

    order = cython.declare(object, visibility="readonly")
    peak = cython.declare(i64, visibility="readonly")
    work = cython.declare(i64, visibility="readonly")

    inputs: object
    dag: Dag
    rank: p32
    out: p32
    placed: i32
    live: i64
    limit: i64
    listing: cython.bint
    done: vector[cython.char]
    waits: vector[i32]
    left: vector[i32]  # by group: the users still to run, and their xor
    rest: vector[i32]
    net: vector[i64]  # what running the node now would add to the live bytes
    harmless: priority_queue[pair[i64, i32]]
    ready: priority_queue[pair[i64, i64]]
    stack: vector[i64]
    stamp: vector[i32]
    clock: i32
    newer: vector[i32]
    older: vector[i32]
    skip: vector[i32]  # by node: the first predecessor that may not be done

    def __init__(self, problem: Any, ranks: Any, limit: i64) -> None:
        self.inputs = (problem, ranks)
        self.dag = dag = dag_of(problem)
        self.order = np.empty(dag.count, np.int32)
        self.out, self.rank = int32s(self.order, dag.count), int32s(ranks, dag.count)
        self.live, self.limit = dag.base, limit
        self.work = 20_000 + 12 * problem.extent
        with cython.nogil:
            self.done.resize(dag.count)
            self.rest.resize(dag.group_count)
            self.waits.reserve(dag.count)
            self.net.reserve(dag.count)
            for node in range(dag.count):
                self.waits.push_back(degree(dag.preds, node))
                self.net.push_back(dag.delta[node])
            for group in range(dag.group_count):
                self.left.push_back(degree(dag.users, group))
                for at in range(dag.users.ptr[group], dag.users.ptr[group + 1]):
                    self.rest[group] ^= dag.users.items[at]

    def pull(self, targets: Any) -> None:
        """Run each target in turn after the ancestors that it lacks, depth first."""
        count: i32 = len(targets)
        target: p32 = int32s(targets, count)
        with cython.nogil:
            self._start()
            for at in range(count):
                self._pull(target[at])

    def greedy(self) -> None:
        """Always run the ready node that adds the fewest live bytes."""
        self.listing = True
        with cython.nogil:
            self._start()
            while not self.ready.empty():
                node: i32 = self.ready.top().second & _LOW
                self.ready.pop()
                if not self.done[node]:
                    self._run(node)
                    self._settle()
            self.work += 60 * self.dag.count

    def follow(self, seeds: Any, breadth: i32, oldest: cython.bint, patient: cython.bint) -> None:
        """Finish what is open: run the reader of a live storage that lacks the fewest ancestors.

        Only the `breadth` newest (or `oldest`) readers compete, which keeps the time linear. If
        `patient`, ancestors count by the bytes that they add. With none open, take the next seed.
        """
        seed: p32 = int32s(seeds, self.dag.count)
        dag: Dag = self.dag
        opened = vector[cython.char](dag.group_count)
        rivals = vector[i32]()
        noted: i32 = 0
        next_seed: i32 = 0
        with cython.nogil:
            self.stamp.resize(dag.count)
            self.skip.assign(dag.preds.ptr, dag.preds.ptr + dag.count)
            self.newer.assign(dag.count + 1, -1)
            self.older.assign(dag.count + 1, -1)
            self.newer[dag.count] = self.older[dag.count] = dag.count
            self._start()
            while self.placed < dag.count:
                while noted < self.placed:
                    node: i32 = self.out[noted]
                    noted += 1
                    self._unlist(node)
                    for at in range(dag.groups.ptr[node], dag.groups.ptr[node + 1]):
                        group: i32 = dag.groups.items[at]
                        if not opened[group]:
                            opened[group] = 1
                            for use in range(dag.users.ptr[group], dag.users.ptr[group + 1]):
                                self._list(dag.users.items[use], not oldest)
                    for at in range(dag.succs.ptr[node + 1] - 1, dag.succs.ptr[node] - 1, -1):
                        self._list(dag.succs.items[at], not oldest)
                rivals.clear()
                node = self.newer[dag.count] if oldest else self.older[dag.count]
                while node != dag.count and cython.cast(i32, rivals.size()) < breadth:
                    rivals.push_back(node)
                    node = self.newer[node] if oldest else self.older[node]
                if rivals.empty():
                    while self.done[seed[next_seed]]:
                        next_seed += 1
                    rivals.push_back(seed[next_seed])
                self._pull(self._nearest(rivals.data(), rivals.size(), patient))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _list(self, node: i32, refresh: cython.bint) -> cython.void:
        """Put an undone node at the newest end of the agenda, a ring through `dag.count`."""
        if self.done[node] or (self.newer[node] >= 0 and not refresh):
            return
        self._unlist(node)
        self.older[node], self.newer[node] = self.older[self.dag.count], self.dag.count
        self.newer[self.older[node]] = node
        self.older[self.dag.count] = node

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _unlist(self, node: i32) -> cython.void:
        if self.newer[node] >= 0:
            self.newer[self.older[node]] = self.newer[node]
            self.older[self.newer[node]] = self.older[node]
            self.newer[node] = -1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-2)
    def _nearest(self, candidates: p32, count: i32, patient: cython.bint) -> i32:
        """Return the candidate with the fewest ancestors to run."""
        if count == 1:
            return candidates[0]
        cap: i64 = 4
        while True:
            best: i32 = -1
            least: i64 = 0
            self.work += 8 * count
            for at in range(count):
                node: i32 = candidates[at]
                gain: i64 = 0
                size: i64 = self._cone(node, cap, cython.address(gain))
                if size > cap:
                    continue
                if patient:
                    if best < 0 or gain < least:
                        best, least = node, gain
                elif best < 0 or size < cap or gain < least:
                    best, least, cap = node, gain, size
            if best >= 0 and (not patient or least <= 0 or cap >= 16):
                return best
            cap *= 4

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _cone(self, top: i32, cap: i64, gain: cython.pointer(i64)) -> i64:
        """Count `top` and its undone ancestors, giving up above `cap`; sum what they add."""
        if self.waits[top] >= cap:
            return cap + 1
        preds = self.dag.preds
        self.clock += 1
        self.stack.assign(1, top)
        size: i64 = 1
        edges: i64 = 0
        while not self.stack.empty() and size <= cap:
            node: i32 = self.stack.back()
            self.stack.pop_back()
            gain[0] += self.net[node]
            if not self.waits[node]:
                continue
            while self.done[preds.items[self.skip[node]]]:
                self.skip[node] += 1
            span: i32 = preds.ptr[node + 1] - self.skip[node]
            if self.waits[node] >= cap or edges + span > 32 * cap:
                size = cap + 1
                break
            edges += span
            for edge in range(self.skip[node], preds.ptr[node + 1]):
                other: i32 = preds.items[edge]
                if not self.done[other] and self.stamp[other] != self.clock:
                    self.stamp[other] = self.clock
                    self.stack.push_back(other)
                    size += 1
        self.work += 10 + 5 * edges
        return size

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _start(self) -> cython.int:
        for node in range(self.dag.count):
            self._offer(node)
        self._settle()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _pull(self, target: i32) -> cython.int:
        preds = self.dag.preds
        self.stack.assign(1, target)
        while not self.stack.empty():
            node: i32 = self.stack.back() & _LOW
            if self.done[node]:
                self.stack.pop_back()
            elif not self.waits[node]:
                self._run(node)
                self._settle()
            else:
                size: i32 = self.stack.size()
                for edge in range(preds.ptr[node], preds.ptr[node + 1]):
                    other: i32 = preds.items[edge]
                    if not self.done[other]:
                        self.stack.push_back(((_LOW - self.rank[other]) << 32) | other)
                sort(self.stack.begin() + size, self.stack.end())

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _run(self, node: i32) -> cython.int:
        dag: cython.pointer(Dag) = cython.address(self.dag)
        self.done[node] = 1
        self.out[self.placed] = node
        self.placed += 1
        self.peak = max(self.peak, self.live + dag.hill[node])
        self.live += self.net[node]
        for at in range(dag.groups.ptr[node], dag.groups.ptr[node + 1]):
            group: i32 = dag.groups.items[at]
            self.left[group] -= 1
            self.rest[group] ^= node
            if self.left[group] == 1:
                self.net[self.rest[group]] -= dag.refund[group]
                self._offer(self.rest[group])
        for at in range(dag.succs.ptr[node], dag.succs.ptr[node + 1]):
            self.waits[dag.succs.items[at]] -= 1
            self._offer(dag.succs.items[at])

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _offer(self, node: i32) -> cython.int:
        """Queue a node if it is ready. `net` only falls, so a stale entry comes out too late."""
        if self.waits[node]:
            return 0
        if self.net[node] <= 0 <= self.limit:
            self.harmless.push(pair[i64, i32](-self.dag.hill[node], -node))
        if self.listing:
            self.ready.push(
                pair[i64, i64](-self.net[node], ((_LOW - self.rank[node]) << 32) | node)
            )

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _settle(self) -> cython.int:
        while not self.harmless.empty():
            node: i32 = -self.harmless.top().second
            if not self.done[node] and self.live + self.dag.hill[node] > max(self.limit, self.peak):
                break
            self.harmless.pop()
            if not self.done[node]:
                self._run(node)
