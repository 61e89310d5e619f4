"""List scheduling: rules that build an order in one pass, in about linear time.

Each rule only ever runs a node whose predecessors are done, so every order is valid.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.libcpp.algorithm import sort
from cython.cimports.libcpp.utility import pair
from cython.cimports.linearize._kernels.base import degree, i32, i64, int32s, p32
from cython.cimports.linearize._kernels.containers import priority_queue, vector
from cython.cimports.linearize._kernels.dag import Dag, dag_of

_NODE_MASK = cython.declare(i64, 0x7FFFFFFF)  # a sort key holds its node in the low bits


@cython.final
@cython.cclass
class OrderBuilder:
    """Builds one order, by one call of `pull`, `greedy` or `follow`; ties go to the lowest rank.

    A ready node that frees at least what it allocates runs at once if its step is within `limit` or
    the peak so far, since that raises no later step. A negative `limit` turns that off.

    A node is *open* once a predecessor or a user of one of its groups has run. An open node that
    lacks fewer than `near` ancestors interrupts whatever is being pulled: first one that frees
    what it adds, with those ancestors, and then the nearest. So
    reductions that share their sources advance together, and each source is soon freed.

    The builder gives up when its `peak` reaches `ceiling`, and `order` is then of no use.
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
    ceiling: i64
    near: i32
    is_greedy: cython.bint
    noted: i32  # the steps whose neighbours have been opened
    opened: vector[cython.char]  # by group
    nearby: priority_queue[pair[i64, i32]]
    newest_first: cython.bint  # among open nodes; opening one again then makes it the newest
    pending: vector[i32]
    done: vector[cython.char]
    waits: vector[i32]  # by node: its predecessors that are not done
    left: vector[i32]  # by group: the number of users still to run
    left_xor: vector[i32]  # and their xor, which names the user when only one is left
    net: vector[i64]  # what running the node now would add to the live bytes
    freeing: priority_queue[pair[i64, i32]]
    ready: priority_queue[pair[i64, i64]]
    stack: vector[i64]
    visited: vector[i32]
    visit: i32
    newer: vector[i32]  # the links of the open list; -1 for a node that is not in it
    older: vector[i32]
    skip: vector[i32]  # by node: the first predecessor that may not be done

    def __init__(
        self, problem: Any, ranks: Any, limit: i64, near: i32 = 0, ceiling: i64 = 2**63 - 1
    ) -> None:
        self.inputs = (problem, ranks)
        self.dag = dag = dag_of(problem)
        self.order = np.empty(dag.count, np.int32)
        self.out, self.rank = int32s(self.order, dag.count), int32s(ranks, dag.count)
        self.live, self.limit, self.near, self.ceiling = dag.base, limit, near, ceiling
        self.work = 10_000 + 2 * problem.extent
        self.newest_first = True
        with cython.nogil:
            self.done.resize(dag.count)
            self.left_xor.resize(dag.group_count)
            self.opened.resize(dag.group_count)
            self.visited.resize(dag.count)
            self.skip.assign(dag.preds.ptr, dag.preds.ptr + dag.count)
            self.waits.reserve(dag.count)
            self.net.assign(dag.delta, dag.delta + dag.count)
            for node in range(dag.count):
                self.waits.push_back(degree(dag.preds, node))
            for group in range(dag.group_count):
                self.left.push_back(degree(dag.users, group))
                for user in dag.users.items[dag.users.ptr[group] : dag.users.ptr[group + 1]]:
                    self.left_xor[group] ^= user

    def pull(self, roots: Any) -> None:
        """Run each root in turn after the ancestors that it lacks, depth first."""
        count: i32 = len(roots)
        nodes: p32 = int32s(roots, count)
        with cython.nogil:
            self._start()
            for root in nodes[:count]:
                self._pull(root)

    def greedy(self) -> None:
        """Always run the ready node that adds the fewest live bytes."""
        self.is_greedy = True
        with cython.nogil:
            self._start()
            while not self.ready.empty() and self.peak < self.ceiling:
                node: i32 = self.ready.top().second & _NODE_MASK
                self.ready.pop()
                if not self.done[node]:
                    self._run(node)
                    self._run_freeing()
            self.work += 60 * self.placed

    def follow(self, seeds: Any, breadth: i32, oldest: cython.bint, by_bytes: cython.bint) -> None:
        """Finish what is open: run the reader of a live storage that lacks the fewest ancestors.

        Only the `breadth` newest (or `oldest`) open nodes compete, which keeps the time linear. If
        `by_bytes`, ancestors count by the bytes that they add. With none open, take the next seed.
        """
        seed: p32 = int32s(seeds, self.dag.count)
        dag = self.dag
        candidates = vector[i32]()
        next_seed: i32 = 0
        self.newest_first = not oldest
        with cython.nogil:
            self.newer.assign(dag.count + 1, -1)
            self.older.assign(dag.count + 1, -1)
            self.newer[dag.count] = self.older[dag.count] = dag.count
            self._start()
            while self.placed < dag.count and self.peak < self.ceiling:
                self._open_neighbours()
                candidates.clear()
                node: i32 = self.newer[dag.count] if oldest else self.older[dag.count]
                while node != dag.count and cython.cast(i32, candidates.size()) < breadth:
                    candidates.push_back(node)
                    node = self.newer[node] if oldest else self.older[node]
                if candidates.empty():
                    while self.done[seed[next_seed]]:
                        next_seed += 1
                    candidates.push_back(seed[next_seed])
                self._pull(self._nearest(candidates.data(), candidates.size(), by_bytes))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _open_neighbours(self) -> cython.int:
        """Open what the steps since the last call have touched."""
        groups, users, succs = self.dag.groups, self.dag.users, self.dag.succs
        while self.noted < self.placed:
            node: i32 = self.out[self.noted]
            self.noted += 1
            if not self.newer.empty():
                self._close(node)
            for group in groups.items[groups.ptr[node] : groups.ptr[node + 1]]:
                if not self.opened[group]:
                    self.opened[group] = 1
                    for user in users.items[users.ptr[group] : users.ptr[group + 1]]:
                        self._open(user)
            for at in range(succs.ptr[node + 1] - 1, succs.ptr[node] - 1, -1):
                self._open(succs.items[at])

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _open(self, node: i32) -> cython.int:
        """Queue an undone node if it is near, and put it at the newest end of the open list.

        That list is a ring through `dag.count`, which only `follow` keeps.
        """
        if self.done[node]:
            return 0
        gain: i64 = 0
        size: i64 = self._count_ancestors(node, self.near, cython.address(gain))
        if size <= self.near:
            age: i64 = self.noted if self.newest_first else -self.noted
            self.nearby.push(pair[i64, i32](age - (size << 32 if gain > 0 else 0), -node))
            self.work += 40
        if self.newer.empty() or (self.newer[node] >= 0 and not self.newest_first):
            return 0
        self._close(node)
        self.older[node], self.newer[node] = self.older[self.dag.count], self.dag.count
        self.newer[self.older[node]] = node
        self.older[self.dag.count] = node

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _close(self, node: i32) -> cython.void:
        if self.newer[node] >= 0:
            self.newer[self.older[node]] = self.newer[node]
            self.older[self.newer[node]] = self.older[node]
            self.newer[node] = -1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-2)
    def _nearest(self, candidates: p32, count: i32, by_bytes: cython.bint) -> i32:
        """Return the candidate with the fewest ancestors to run.

        The cap on the count grows by steps, so that a far candidate costs no more than the nearest.
        """
        if count == 1:
            return candidates[0]
        cap: i64 = 4
        while True:
            best: i32 = -1
            least: i64 = 0
            self.work += 8 * count
            for node in candidates[:count]:
                gain: i64 = 0
                size: i64 = self._count_ancestors(node, cap, cython.address(gain))
                if size > cap:
                    continue
                if by_bytes:
                    if best < 0 or gain < least:
                        best, least = node, gain
                elif best < 0 or size < cap or gain < least:
                    best, least, cap = node, gain, size
            if best >= 0 and (not by_bytes or least <= 0 or cap >= 16):
                return best
            cap *= 4

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _count_ancestors(self, top: i32, cap: i64, gain: cython.pointer(i64)) -> i64:
        """Count `top` and its undone ancestors, giving up above `cap`; sum what they add."""
        if self.waits[top] >= cap:
            return cap + 1
        preds = self.dag.preds
        self.visit += 1
        self.pending.assign(1, top)
        size: i64 = 1
        edges: i64 = 0
        while not self.pending.empty() and size <= cap:
            node: i32 = self.pending.back()
            self.pending.pop_back()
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
            for other in preds.items[self.skip[node] : preds.ptr[node + 1]]:
                if not self.done[other] and self.visited[other] != self.visit:
                    self.visited[other] = self.visit
                    self.pending.push_back(other)
                    size += 1
        self.work += 10 + 5 * edges
        return size

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _start(self) -> cython.int:
        for node in range(self.dag.count):
            self._enqueue(node)
        self._run_freeing()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _pull(self, root: i32) -> cython.int:
        preds = self.dag.preds
        self.stack.assign(1, root)
        while not self.stack.empty() and self.peak < self.ceiling:
            node: i32 = self.stack.back() & _NODE_MASK
            if self.near:
                self._open_neighbours()
            if not self.nearby.empty():
                self._approach(-self.nearby.top().second)
            elif self.done[node]:
                self.stack.pop_back()
            elif not self.waits[node]:
                self._run(node)
                self._run_freeing()
            else:
                size: i32 = self.stack.size()
                for other in preds.items[preds.ptr[node] : preds.ptr[node + 1]]:
                    if not self.done[other]:
                        self.stack.push_back(((_NODE_MASK - self.rank[other]) << 32) | other)
                sort(self.stack.begin() + size, self.stack.end())

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _approach(self, node: i32) -> cython.int:
        """Run one ancestor of the nearest open node, or that node itself."""
        if self.done[node]:
            self.nearby.pop()
            return 0
        preds = self.dag.preds
        while self.waits[node]:
            first: i32 = -1
            self.work += 10 + 2 * (preds.ptr[node + 1] - self.skip[node])
            for other in preds.items[self.skip[node] : preds.ptr[node + 1]]:
                if not self.done[other] and (first < 0 or self.rank[other] < self.rank[first]):
                    first = other
            node = first
        self._run(node)
        self._run_freeing()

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
        self.work += 10 * (1 + degree(dag.succs, node) + degree(dag.groups, node))
        for group in dag.groups.items[dag.groups.ptr[node] : dag.groups.ptr[node + 1]]:
            self.left[group] -= 1
            self.left_xor[group] ^= node
            if self.left[group] == 1:
                self.net[self.left_xor[group]] -= dag.refund[group]
                self._enqueue(self.left_xor[group])
        for succ in dag.succs.items[dag.succs.ptr[node] : dag.succs.ptr[node + 1]]:
            self.waits[succ] -= 1
            self._enqueue(succ)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _enqueue(self, node: i32) -> cython.int:
        """Queue a node if it is ready. `net` only falls, so a stale entry comes out too late."""
        if self.waits[node]:
            return 0
        if self.net[node] <= 0 <= self.limit:
            self.freeing.push(pair[i64, i32](-self.dag.hill[node], -node))
        if self.is_greedy:
            self.ready.push(
                pair[i64, i64](-self.net[node], ((_NODE_MASK - self.rank[node]) << 32) | node)
            )

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _run_freeing(self) -> cython.int:
        """Run the ready nodes that add no live bytes, lowest hill first, while they fit."""
        while not self.freeing.empty():
            node: i32 = -self.freeing.top().second
            if not self.done[node] and self.live + self.dag.hill[node] > max(self.limit, self.peak):
                break
            self.freeing.pop()
            if not self.done[node]:
                self._run(node)
