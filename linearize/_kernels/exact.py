"""Depth-first branch and bound for the order with the lowest peak.

The live bytes depend only on the set of nodes done, so that set is the state, and each ready node
whose step is within the limit is a branch. Two rules prune, and each has a switch:

- `remember`: a set from which no order was found is not entered again. The limit only falls, so it
  would fail again. Sets are told apart by 128-bit hashes, in a table that forgets when it is full,
  which costs only time.
- `commit`: a node that fits and does not add to the live bytes is the only branch. By
  submodularity, moving it to the front of any completion raises no step.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.libcpp.algorithm import sort
from cython.cimports.libcpp.utility import pair
from cython.cimports.linearize._kernels.base import Rows, degree, i32, i64, int32s, mix, p32, u64
from cython.cimports.linearize._kernels.containers import vector
from cython.cimports.linearize._kernels.dag import Dag, dag_of

_WAYS = cython.declare(u64, 4)  # sets per bucket of the table: one cache line


@cython.final
@cython.cclass
class BranchAndBound:
    """Looks for an order with no step above `limit`, from the first step or from the last.

    When it finds one, that is `best`, and the search goes on below its `peak`. Once `finished`, no
    order is within `limit`, and none is below `bound`.
    """

    best = cython.declare(object, visibility="readonly")
    peak = cython.declare(i64, visibility="readonly")
    bound = cython.declare(i64, visibility="readonly")
    finished = cython.declare(cython.bint, visibility="readonly")
    work = cython.declare(i64, visibility="readonly")

    inputs: object
    dag: Dag
    rank: p32
    best_nodes: p32
    backward: cython.bint
    remember: cython.bint
    commit: cython.bint
    by_bytes: cython.bint
    unlocks: Rows
    limit: i64
    live: i64
    net: vector[i64]  # what taking the node now would add to the live bytes
    waits: vector[i32]  # by node: those that must be taken before it, and are not
    left: vector[i32]  # by group: the number of users not taken
    left_xor: vector[i32]  # and their xor, which names the user when only one is left
    ready: vector[i32]
    slot: vector[i32]  # by node: its place in `ready`
    path: vector[i32]
    steps: vector[i64]
    choices: vector[i32]  # those not yet tried, at every depth
    marks: vector[cython.size_t]  # where each depth's choices begin
    ranked: vector[pair[i64, i64]]
    key: u64  # with `check`, the hash of the set taken
    check: u64
    table: vector[u64]
    stored: cython.size_t
    table_size: cython.size_t

    def __init__(
        self,
        problem: Any,
        ranks: Any,
        limit: i64,
        *,
        backward: cython.bint = False,
        by_bytes: cython.bint = False,
        remember: cython.bint = True,
        commit: cython.bint = True,
        table_size: cython.size_t = 1 << 22,
    ) -> None:
        """Branches are tried by rank or, if `by_bytes`, by the bytes that they add."""
        self.inputs = (problem, ranks)
        self.dag = dag = dag_of(problem)
        self.best = np.empty(dag.count, np.int32)
        self.rank, self.best_nodes = int32s(ranks, dag.count), int32s(self.best, dag.count)
        self.backward, self.by_bytes = backward, by_bytes
        self.remember, self.commit, self.table_size = remember, commit, table_size
        self.limit, self.peak, self.bound = limit, 2**63 - 1, 2**63 - 1
        self.live = problem.final if backward else dag.base
        self.unlocks = dag.preds if backward else dag.succs
        self.work = 20_000 + 6 * problem.extent
        with cython.nogil:
            self.table.resize(2 * _WAYS * 16)
            self.slot.resize(dag.count)
            self.left_xor.resize(dag.group_count)
            for node in range(dag.count):
                self.waits.push_back(degree(dag.succs if backward else dag.preds, node))
                self.net.push_back(-dag.delta[node] if backward else dag.delta[node])
                if not self.waits[node]:
                    self._add_ready(node)
            for group in range(dag.group_count):
                self.left.push_back(degree(dag.users, group))
                for user in dag.users.items[dag.users.ptr[group] : dag.users.ptr[group + 1]]:
                    self.left_xor[group] ^= user
                    if backward:
                        self.net[user] += dag.refund[group]
            self._branch()

    def run(self, quota: i64, enough: i64) -> None:
        """Search until `quota` is spent or an order's peak is down to `enough`."""
        stop: i64 = self.work + quota
        with cython.nogil:
            while self.work < stop and self.peak > enough and not self.finished:
                if self.choices.size() == self.marks.back():
                    if self.remember:
                        self._store(self.key, self.check)
                    self._backtrack()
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
        """Any limit below the least step refused here would give the same search."""
        step: i64 = self._step(node)
        if step > self.limit:
            self.bound = min(self.bound, step)
        return step <= self.limit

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
                    pair[i64, i64](-self.net[node] if self.by_bytes else 0, (rank << 32) + node)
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
            self.best_nodes[self.dag.count - 1 - at if self.backward else at] = self.path[at]
            if self.steps[at] > self.steps[depth]:
                depth = at
        self.peak = self.steps[depth]
        self.limit = self.peak - 1
        self.bound = min(self.bound, self.peak)
        # A choice that was committed to under the old limit may not fit the new one.
        while self.path.size() > depth:
            self._backtrack()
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
        self._remove_ready(node)
        self._toggle(node, -1)
        for other in self.unlocks.items[self.unlocks.ptr[node] : self.unlocks.ptr[node + 1]]:
            self.waits[other] -= 1
            if not self.waits[other]:
                self._add_ready(other)
        self.work += 40 + 8 * (degree(self.unlocks, node) + degree(self.dag.groups, node))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _backtrack(self) -> cython.int:
        if self.path.empty():
            self.finished = True
            return 0
        self.choices.resize(self.marks.back())
        self.marks.pop_back()
        node: i32 = self.path.back()
        self.path.pop_back()
        self.steps.pop_back()
        for other in self.unlocks.items[self.unlocks.ptr[node] : self.unlocks.ptr[node + 1]]:
            if not self.waits[other]:
                self._remove_ready(other)
            self.waits[other] += 1
        self._toggle(node, 1)
        self._add_ready(node)
        self.live -= self.net[node]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _toggle(self, node: i32, change: i32) -> cython.void:
        """Take a node (-1) or put it back (1), in the hash and in its groups."""
        dag: cython.pointer(Dag) = cython.address(self.dag)
        self.key ^= mix(2 * node + 1)
        self.check ^= mix(2 * node + 2)
        for group in dag.groups.items[dag.groups.ptr[node] : dag.groups.ptr[node + 1]]:
            with_it: i32 = self.left[group] + (change > 0)
            others: i32 = self.left_xor[group] ^ (node if change < 0 else 0)
            self.left[group] += change
            self.left_xor[group] ^= node
            if not self.backward:
                if with_it == 2:
                    self.net[others] += change * dag.refund[group]
            elif with_it == degree(
                dag.users, group
            ):  # going backward, its first user makes it live
                self.work += 2 * with_it
                for user in dag.users.items[dag.users.ptr[group] : dag.users.ptr[group + 1]]:
                    if user != node:
                        self.net[user] += change * dag.refund[group]

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def _add_ready(self, node: i32) -> cython.int:
        self.slot[node] = self.ready.size()
        self.ready.push_back(node)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _remove_ready(self, node: i32) -> cython.void:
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
        if 4 * self.stored > self.table.size() and self.table.size() <= self.table_size:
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
