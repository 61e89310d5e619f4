"""Depth-first branch and bound over the sets of nodes done."""

from typing import Any

import cython
import numpy as np
from cython.cimports.libcpp.algorithm import sort
from cython.cimports.libcpp.utility import pair
from cython.cimports.linearize._kernels.base import i32, i64, int32s, mix, p32, u64
from cython.cimports.linearize._kernels.containers import vector
from cython.cimports.linearize._kernels.dag import Dag, Rows, dag_of, degree

_WAYS = cython.declare(u64, 4)  # sets per bucket of the table: one cache line


@cython.final
@cython.cclass
class Brancher:
    """Looks for an order with no step above `target`, from the first step or from the last.

    When it finds one, it is `best`, and the search goes on below its `peak`. Once `finished`,
    no order is within `target`, and none is below `bound`.

    Two rules prune, and each can be turned off. `remember`: a set of nodes that led nowhere is
    not entered again. Sets are told apart by 128-bit hashes, in a table of at most `capacity`
    that forgets when full. `commit`: a node that fits and does not add to the live bytes is the
    only choice, since by submodularity it lowers every later step of any other order.
    """

    best = cython.declare(object, visibility="readonly")
    peak = cython.declare(i64, visibility="readonly")
    bound = cython.declare(i64, visibility="readonly")
    finished = cython.declare(cython.bint, visibility="readonly")
    work = cython.declare(i64, visibility="readonly")

    inputs: object
    dag: Dag
    rank: p32
    kept: p32
    backward: cython.bint
    remember: cython.bint
    commit: cython.bint
    thrifty: cython.bint
    unlocks: Rows
    target: i64
    live: i64
    net: vector[i64]  # what taking the node now would add to the live bytes
    waits: vector[i32]
    left: vector[i32]  # by group: the users not taken, and their xor
    rest: vector[i32]
    ready: vector[i32]
    slot: vector[i32]
    path: vector[i32]
    steps: vector[i64]
    choices: vector[i32]  # those not yet tried, at every depth
    marks: vector[cython.size_t]  # where each depth's choices begin
    ranked: vector[pair[i64, i64]]
    key: u64
    check: u64
    table: vector[u64]
    stored: cython.size_t
    capacity: cython.size_t

    def __init__(
        self,
        problem: Any,
        ranks: Any,
        target: i64,
        *,
        backward: cython.bint = False,
        thrifty: cython.bint = False,
        remember: cython.bint = True,
        commit: cython.bint = True,
        capacity: cython.size_t = 1 << 22,
    ) -> None:
        """Choices are tried by rank or, if `thrifty`, by the bytes that they add."""
        self.inputs = (problem, ranks)
        self.dag = dag = dag_of(problem)
        self.best = np.empty(dag.count, np.int32)
        self.rank, self.kept = int32s(ranks, dag.count), int32s(self.best, dag.count)
        self.backward, self.thrifty = backward, thrifty
        self.remember, self.commit, self.capacity = remember, commit, capacity
        self.target, self.peak, self.bound = target, 2**63 - 1, 2**63 - 1
        self.live = problem.final if backward else dag.base
        self.unlocks = dag.preds if backward else dag.succs
        self.work = 20_000 + 6 * problem.extent
        with cython.nogil:
            self.table.resize(2 * _WAYS * 16)
            self.slot.resize(dag.count)
            self.rest.resize(dag.group_count)
            for node in range(dag.count):
                self.waits.push_back(degree(dag.succs if backward else dag.preds, node))
                self.net.push_back(-dag.delta[node] if backward else dag.delta[node])
                if not self.waits[node]:
                    self._enter(node)
            for group in range(dag.group_count):
                self.left.push_back(degree(dag.users, group))
                for at in range(dag.users.ptr[group], dag.users.ptr[group + 1]):
                    self.rest[group] ^= dag.users.items[at]
                    if backward:
                        self.net[dag.users.items[at]] += dag.refund[group]
            self._branch()

    def run(self, budget: i64, enough: i64) -> None:
        """Search until `budget` is spent or an order's peak is down to `enough`."""
        stop: i64 = self.work + budget
        with cython.nogil:
            while self.work < stop and self.peak > enough and not self.finished:
                if self.choices.size() == self.marks.back():
                    if self.remember:
                        self._store(self.key, self.check)
                    self._retreat()
                    continue
                node: i32 = self.choices.back()
                self.choices.pop_back()
                if self._fits(node) and not (self.remember and self._known(node)):
                    self._take(node)
                    self._branch()
                    if self.ready.empty():
                        self._found()

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _step(self, node: i32) -> i64:
        return self.live + (self.net[node] if self.backward else 0) + self.dag.hill[node]

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _fits(self, node: i32) -> cython.bint:
        """Any target below the least step refused here would give the same search."""
        step: i64 = self._step(node)
        if step > self.target:
            self.bound = min(self.bound, step)
        return step <= self.target

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _branch(self) -> cython.int:
        """List the choices at a new depth."""
        self.marks.push_back(self.choices.size())
        self.ranked.clear()
        self.work += 30 + 3 * self.ready.size()
        for node in self.ready:
            if self._fits(node):
                if self.commit and self.net[node] <= 0:
                    self.choices.push_back(node)
                    return 0
                rank: i64 = self.rank[node] if self.backward else self.dag.count - self.rank[node]
                self.ranked.push_back(
                    pair[i64, i64](-self.net[node] if self.thrifty else 0, (rank << 32) + node)
                )
        sort(self.ranked.begin(), self.ranked.end())
        self.work += 20 * self.ranked.size()
        for choice in self.ranked:
            self.choices.push_back(choice.second & 0x7FFFFFFF)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _found(self) -> cython.int:
        """Keep the order, and back up to before its first highest step."""
        depth: cython.size_t = 0
        for at in range(self.dag.count):
            self.kept[self.dag.count - 1 - at if self.backward else at] = self.path[at]
            if self.steps[at] > self.steps[depth]:
                depth = at
        self.peak = self.steps[depth]
        self.target = self.peak - 1
        self.bound = min(self.bound, self.peak)
        # A choice that was committed to under the old target may not fit the new one.
        while self.path.size() > depth:
            self._retreat()
        self.choices.resize(self.marks.back())
        self.marks.pop_back()
        self._branch()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _take(self, node: i32) -> cython.int:
        self.steps.push_back(self._step(node))
        self.path.push_back(node)
        self.live += self.net[node]
        self._leave(node)
        self._flip(node, -1)
        for at in range(self.unlocks.ptr[node], self.unlocks.ptr[node + 1]):
            other: i32 = self.unlocks.items[at]
            self.waits[other] -= 1
            if not self.waits[other]:
                self._enter(other)
        self.work += 40 + 8 * (degree(self.unlocks, node) + degree(self.dag.groups, node))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _retreat(self) -> cython.int:
        if self.path.empty():
            self.finished = True
            return 0
        self.choices.resize(self.marks.back())
        self.marks.pop_back()
        node: i32 = self.path.back()
        self.path.pop_back()
        self.steps.pop_back()
        for at in range(self.unlocks.ptr[node], self.unlocks.ptr[node + 1]):
            other: i32 = self.unlocks.items[at]
            if not self.waits[other]:
                self._leave(other)
            self.waits[other] += 1
        self._flip(node, 1)
        self._enter(node)
        self.live -= self.net[node]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _flip(self, node: i32, change: i32) -> cython.void:
        """Take a node (-1) or put it back (1), in the hash and in its groups."""
        dag: cython.pointer(Dag) = cython.address(self.dag)
        self.key ^= mix(2 * node + 1)
        self.check ^= mix(2 * node + 2)
        for at in range(dag.groups.ptr[node], dag.groups.ptr[node + 1]):
            group: i32 = dag.groups.items[at]
            with_it: i32 = self.left[group] + (change > 0)
            others: i32 = self.rest[group] ^ (node if change < 0 else 0)
            self.left[group] += change
            self.rest[group] ^= node
            if not self.backward:
                if with_it == 2:
                    self.net[others] += change * dag.refund[group]
            elif with_it == degree(dag.users, group):  # the first user taken brings it to life
                self.work += 2 * with_it
                for use in range(dag.users.ptr[group], dag.users.ptr[group + 1]):
                    if dag.users.items[use] != node:
                        self.net[dag.users.items[use]] += change * dag.refund[group]

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def _enter(self, node: i32) -> cython.int:
        self.slot[node] = self.ready.size()
        self.ready.push_back(node)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _leave(self, node: i32) -> cython.void:
        self.ready[self.slot[node]] = self.ready.back()
        self.slot[self.ready.back()] = self.slot[node]
        self.ready.pop_back()

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _bucket(self, key: u64) -> cython.pointer(u64):
        return self.table.data() + ((key * 2 * _WAYS) & (self.table.size() - 1))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _known(self, node: i32) -> cython.bint:
        """Tell whether the set with this node added is known to lead nowhere."""
        key: u64 = self.key ^ mix(2 * node + 1)
        check: u64 = self.check ^ mix(2 * node + 2)
        bucket: cython.pointer(u64) = self._bucket(key)
        self.work += 60 if self.table.size() > 1 << 17 else 15
        for way in range(_WAYS):
            if bucket[2 * way] == key and bucket[2 * way + 1] == check:
                return True
        return False

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _store(self, key: u64, check: u64) -> cython.int:
        if 4 * self.stored > self.table.size() and self.table.size() <= self.capacity:
            former = vector[u64](2 * self.table.size())
            former.swap(self.table)
            self.stored = 0
            self.work += 4 * former.size()
            for at in range(0, former.size(), 2):
                if former[at] or former[at + 1]:
                    self._store(former[at], former[at + 1])
        bucket: cython.pointer(u64) = self._bucket(key)
        for at in range(2 * _WAYS - 1, 1, -1):  # the oldest falls out
            bucket[at] = bucket[at - 2]
        bucket[0], bucket[1] = key, check
        self.stored += 1
