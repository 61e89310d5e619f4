"""Minimum cuts by highest-label push-relabel, with global relabelling and the gap rule.

A node of negative weight starts with that much excess, and one of positive weight with a deficit.
Any flow within the capacities is then a valid start, so each solve goes on from the previous flow.
By weak duality, the excess that a flow leaves gives a lower bound on the cut at any moment, and the
minimum once no excess can reach a deficit.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.libcpp.utility import pair
from cython.cimports.linearize._kernels.base import i32, i64, int32s, int64s, p32, p64, rows_of
from cython.cimports.linearize._kernels.containers import vector

INFINITE = 2**63 - 1

_INFINITE = cython.declare(i64, INFINITE)
_FREE = cython.declare(cython.char, 0)
_INSIDE = cython.declare(cython.char, 1)
_OUTSIDE = cython.declare(cython.char, 2)
_ARC_WORK = cython.declare(i64, 4)


@cython.final
@cython.cclass
class FlowNetwork:
    """Finds the node set that minimises its weights plus the capacities of the arcs leaving it.

    The finite capacities, the positive weights and the negative ones may each sum to 2**62.
    `value` never exceeds the minimum, even when the quota ran out, and equals it once `solved`.
    """

    value = cython.declare(i64, visibility="readonly")
    solved = cython.declare(cython.bint, visibility="readonly")
    work = cython.declare(i64, visibility="readonly")

    counted: i64
    count: i32
    start: vector[i32]  # by node: its first arc
    head: vector[i32]
    reverse: vector[i32]  # the same arc, reversed
    capacity: vector[i64]  # 0 on a reversed arc
    residual: vector[i64]
    weight: vector[i64]
    magnitude: cython.double  # the sum of all weights and finite capacities, without signs
    fixed: i64  # what the forced nodes contribute
    side: vector[cython.char]
    free: vector[i32]
    excess: vector[i64]
    label: vector[i32]
    current: vector[i32]  # by node: the arc to try next
    bucket: vector[i32]  # by label: a list of the nodes with excess, linked by `next_active`
    next_active: vector[i32]
    population: vector[i32]  # by label: how many nodes have it
    queue: vector[i32]
    # What `probe` uses:
    forced: vector[i32]
    trail: vector[pair[p64, i64]]  # the numbers that it has changed, with their former values
    met: vector[i32]
    seen: vector[i64]  # by node: the last search that met it
    search: i64

    def __init__(self, weights: Any, tails: Any, heads: Any, capacities: Any) -> None:
        count: i32 = len(weights)
        arcs: i32 = len(tails)
        weight, capacity = int64s(weights, count), int64s(capacities, arcs)
        tail, head = int32s(tails, arcs), int32s(heads, arcs)
        self.count = count
        with cython.nogil:
            self.start.resize(count + 1)
            for arc in range(arcs):
                self.start[tail[arc] + 1] += 1
                self.start[head[arc] + 1] += 1
            for node in range(count):
                self.start[node + 1] += self.start[node]
                self.weight.push_back(weight[node])
                self.magnitude += max(weight[node], -weight[node])
            self.current.assign(self.start.data(), self.start.data() + count + 1)
            self.head.resize(2 * arcs)
            self.reverse.resize(2 * arcs)
            self.capacity.resize(2 * arcs)
            for arc in range(arcs):
                there: i32 = self.current[tail[arc]]
                self.current[tail[arc]] += 1
                back: i32 = self.current[head[arc]]
                self.current[head[arc]] += 1
                self.head[there], self.head[back] = head[arc], tail[arc]
                self.reverse[there], self.reverse[back] = back, there
                self.capacity[there] = capacity[arc]
                if capacity[arc] != _INFINITE:
                    self.magnitude += capacity[arc]
            self._clear_flow()
            self.side.resize(count)
            self.excess.resize(count)
            self.label.resize(count)
            self.seen.resize(count)
            self.next_active.resize(count)
            self.bucket.resize(count + 2)
            self.population.resize(count + 2)
            self.work = 10 * _ARC_WORK * arcs

    def solve(self, inside: Any, outside: Any, quota: i64, pivot: i32 = -1) -> None:
        """Force nodes in and out; `pivot` is forced out, with the heads of its arcs in.

        `value` is INFINITE if that is contradictory.
        """
        inner_count, outer_count = len(inside), len(outside)
        inner, outer = int32s(inside, inner_count), int32s(outside, outer_count)
        with cython.nogil:
            self.side.assign(self.count, _FREE)
            self.forced.clear()
            self.work += 2 * self.count + 3000
            for node in inner[:inner_count]:
                self._force(node, _INSIDE)
            possible: cython.bint = True
            if pivot >= 0:
                for arc in range(self.start[pivot], self.start[pivot + 1]):
                    if self.capacity[arc]:
                        self._force(self.head[arc], _INSIDE)
                possible = self._force(pivot, _OUTSIDE)
            for node in outer[:outer_count]:
                possible &= self._force(node, _OUTSIDE)
            if possible:
                # Old flows can pile up; start afresh long before a sum could overflow.
                if self._restart() + self.magnitude > 1e18:
                    self._clear_flow()
                    self._restart()
                self._push_relabel(quota)
            else:
                self.value, self.solved = _INFINITE, True

    def resume(self, quota: i64) -> None:
        """Go on with a solve that ran out of quota."""
        with cython.nogil:
            self._push_relabel(quota)

    def probe(self, rows: Any, enough: Any, quota: i64) -> Any:
        """Force each row's nodes out in turn; return the minima of the rows that `quota` covers.

        The network must be `solved`, and have only infinite arcs. A probe mends the flow near its
        nodes by augmenting paths and then puts it back, so it costs only as much as it changes.
        It may stop short of its minimum once it has `enough`.
        """
        count: i32 = len(enough)
        values = np.empty(count, np.int64)
        nodes, wanted, value = rows_of(rows, count), int64s(enough, count), int64s(values, count)
        stop: i64 = self.work + quota
        row: i32 = 0
        with cython.nogil:
            while row < count and self.work < stop:
                possible: cython.bint = True
                self.forced.clear()
                for node in nodes.items[nodes.ptr[row] : nodes.ptr[row + 1]]:
                    possible &= self._force(node, _OUTSIDE)
                value[row] = self._mend(wanted[row]) if possible else _INFINITE
                for node in self.forced:
                    self.side[node] = _FREE
                while not self.trail.empty():
                    self.trail.back().first[0] = self.trail.back().second
                    self.trail.pop_back()
                self.work += 50
                row += 1
        return values[:row]

    def new_work(self) -> int:
        """Return the work done since the last call."""
        work, self.counted = self.work - self.counted, self.work
        return work

    def members(self) -> Any:
        """Return a mask of the smallest best set, once `solved`."""
        mask = np.zeros(self.count, np.int32)
        member: p32 = int32s(mask, self.count)
        with cython.nogil:
            self.queue.clear()
            for node in range(self.count):
                member[node] = self.side[node] == _INSIDE
                if self.side[node] == _FREE and self.excess[node] > 0:
                    member[node] = 1
                    self.queue.push_back(node)
            while not self.queue.empty():
                tail: i32 = self.queue.back()
                self.queue.pop_back()
                for arc in range(self.start[tail], self.start[tail + 1]):
                    other: i32 = self.head[arc]
                    if self.residual[arc] and not member[other] and self.side[other] == _FREE:
                        member[other] = 1
                        self.queue.push_back(other)
            self.work += _ARC_WORK * self.head.size() // 2
        return mask.astype(bool)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _clear_flow(self) -> cython.int:
        """Take all flow off the arcs."""
        self.residual.assign(self.capacity.data(), self.capacity.data() + self.capacity.size())

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _force(self, first: i32, side: cython.char) -> cython.bint:
        """Put a node on a side, with all that infinite arcs tie to it."""
        if self.side[first] != _FREE:
            return self.side[first] == side
        self.side[first] = side
        self.queue.assign(1, first)
        while not self.queue.empty():
            node: i32 = self.queue.back()
            self.queue.pop_back()
            self.forced.push_back(node)
            self.work += _ARC_WORK * (self.start[node + 1] - self.start[node])
            for arc in range(self.start[node], self.start[node + 1]):
                other: i32 = self.head[arc]
                tie: i32 = arc if side == _INSIDE else self.reverse[arc]
                if self.side[other] == _FREE and self.capacity[tie] == _INFINITE:
                    self.side[other] = side
                    self.queue.push_back(other)
        return True

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1.0)
    def _restart(self) -> cython.double:
        """Compute the excesses that the flow among the free nodes leaves; return its volume."""
        volume: cython.double = 0
        self.fixed = 0
        self.free.clear()
        for node in range(self.count):
            if self.side[node] == _INSIDE:
                self.fixed += self.weight[node]
                for arc in range(self.start[node], self.start[node + 1]):
                    if self.side[self.head[arc]] != _INSIDE:
                        self.fixed += self.capacity[arc]
            elif self.side[node] == _FREE:
                self.free.push_back(node)
                excess: i64 = -self.weight[node]
                for arc in range(self.start[node], self.start[node + 1]):
                    beyond: cython.char = self.side[self.head[arc]]
                    if beyond == _FREE:
                        flow: i64 = self.capacity[arc] - self.residual[arc]
                        excess -= flow
                        volume += max(flow, 0)
                    elif beyond == _INSIDE:
                        excess += self.capacity[self.reverse[arc]]
                    else:
                        excess -= self.capacity[arc]
                self.excess[node] = excess
        self.work += self.head.size() * 2
        return volume

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-2)
    def _relabel_all(self) -> i32:
        """Label by distance to a deficit; return the highest label of a node with excess."""
        unreachable: i32 = self.free.size()
        self.queue.clear()
        for at in range(unreachable):
            node: i32 = self.free[at]
            self.bucket[at], self.population[at] = -1, 0
            self.current[node] = self.start[node]
            self.label[node] = unreachable
            if self.excess[node] < 0:
                self.label[node] = 0
                self.queue.push_back(node)
        top: i32 = -1
        seen: cython.size_t = 0
        self.work += 4 * unreachable
        while seen < self.queue.size():
            node = self.queue[seen]
            seen += 1
            level: i32 = self.label[node]
            self.population[level] += 1
            if self.excess[node] > 0:
                self.next_active[node], self.bucket[level] = self.bucket[level], node
                top = level
            self.work += _ARC_WORK * (self.start[node + 1] - self.start[node])
            for arc in range(self.start[node], self.start[node + 1]):
                other: i32 = self.head[arc]
                is_new: cython.bint = self.side[other] == _FREE and self.label[other] == unreachable
                if is_new and self.residual[self.reverse[arc]]:
                    self.label[other] = level + 1
                    self.queue.push_back(other)
        return top

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _push_relabel(self, quota: i64) -> cython.int:
        """Move excess to deficits until none can move."""
        stop: i64 = self.work + min(quota, _INFINITE // 2)
        while True:
            before: i64 = self.work
            top: i32 = self._relabel_all()
            stale: i64 = self.work + 2 * (self.work - before)  # relabelling takes a third at most
            while top >= 0 and self.work <= stale:
                node: i32 = self.bucket[top]
                if node < 0:
                    top -= 1
                else:
                    self.bucket[top] = self.next_active[node]
                    top = max(top, self._discharge(node))
            if top < 0 or self.work > stop:
                break
        self.solved = top < 0
        self.value = self.fixed
        for node in self.free:
            self.value -= max(self.excess[node], 0)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _discharge(self, node: i32) -> i32:
        """Push a node's excess on; return the highest label that this made active."""
        unreachable: i32 = self.free.size()
        top: i32 = -1
        first: i32 = self.start[node]
        end: i32 = self.start[node + 1]
        while True:
            level: i32 = self.label[node]
            for arc in range(self.current[node], end):
                self.work += _ARC_WORK
                other: i32 = self.head[arc]
                downhill: cython.bint = self.label[other] == level - 1
                if downhill and self.residual[arc] and self.side[other] == _FREE:
                    amount: i64 = min(self.excess[node], self.residual[arc])
                    self.residual[arc] -= amount
                    self.residual[self.reverse[arc]] += amount
                    self.excess[node] -= amount
                    idle: cython.bint = self.excess[other] <= 0
                    self.excess[other] += amount
                    self.work += 3 * _ARC_WORK
                    if idle and self.excess[other] > 0:
                        self.next_active[other] = self.bucket[level - 1]
                        self.bucket[level - 1] = other
                        top = level - 1
                    if not self.excess[node]:
                        self.current[node] = arc
                        return top
            lowest: i32 = unreachable
            self.population[level] -= 1
            if self.population[level]:  # past an empty level, no deficit can be reached
                self.work += _ARC_WORK * (end - first)
                for arc in range(first, end):
                    if self.residual[arc] and self.side[self.head[arc]] == _FREE:
                        lowest = min(lowest, self.label[self.head[arc]] + 1)
            self.label[node], self.current[node] = lowest, first
            if lowest == unreachable:
                return top
            self.population[lowest] += 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=True)
    def _mend(self, enough: i64) -> i64:
        """Cancel the flow out of the `forced` nodes, and refill the deficits; return the value."""
        value: i64 = self.value
        self.queue.clear()
        for node in self.forced:
            value += max(self.excess[node], 0)
            self.work += _ARC_WORK * (self.start[node + 1] - self.start[node])
            for arc in range(self.start[node], self.start[node + 1]):
                other: i32 = self.head[arc]
                flow: i64 = self.capacity[arc] - self.residual[arc]
                if flow > 0 and self.side[other] == _FREE:
                    value += min(flow, max(self.excess[other], 0))
                    self._change(cython.address(self.excess[other]), -flow)
                    self.queue.push_back(other)
        moved: i64 = 1
        while moved and value < enough:
            moved = self._refill()
            value += moved
        return value

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _refill(self) -> i64:
        """Grow a breadth-first tree from each deficit in `queue`, and fetch the excess it meets."""
        self.search += 1
        self.met.clear()
        for node in self.queue:
            if self.excess[node] < 0 and self.seen[node] != self.search:
                self.seen[node], self.label[node] = self.search, node
                self.met.push_back(node)
        moved: i64 = 0
        at: cython.size_t = 0
        while at < self.met.size():
            node = self.met[at]
            at += 1
            root: i32 = self.label[node]
            if self.excess[node] > 0:
                moved += self._augment(node, root)
            if self.excess[node] > 0 or not self.excess[root]:
                continue
            self.work += _ARC_WORK * (2 + self.start[node + 1] - self.start[node])
            for arc in range(self.start[node], self.start[node + 1]):
                other: i32 = self.head[arc]
                is_new: cython.bint = self.seen[other] != self.search and self.side[other] == _FREE
                if is_new and self.residual[self.reverse[arc]]:
                    self.seen[other], self.label[other] = self.search, root
                    self.current[other] = self.reverse[arc]
                    self.met.push_back(other)
        return moved

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _augment(self, leaf: i32, root: i32) -> i64:
        """Move as much excess as the tree's path from `leaf` to `root` can carry."""
        amount: i64 = min(self.excess[leaf], -self.excess[root])
        node: i32 = leaf
        while node != root and amount:
            amount = min(amount, self.residual[self.current[node]])
            node = self.head[self.current[node]]
            self.work += _ARC_WORK
        if amount:
            self._change(cython.address(self.excess[leaf]), -amount)
            self._change(cython.address(self.excess[root]), amount)
            while leaf != root:
                arc: i32 = self.current[leaf]
                self._change(cython.address(self.residual[arc]), -amount)
                self._change(cython.address(self.residual[self.reverse[arc]]), amount)
                leaf = self.head[arc]
        return amount

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def _change(self, number: p64, change: i64) -> cython.int:
        self.trail.push_back(pair[p64, i64](number, number[0]))
        number[0] += change
        self.work += 2 * _ARC_WORK


def min_cut(
    node_count: int, tails: Any, heads: Any, capacities: Any, source: int, sink: int
) -> tuple[int, Any]:
    """Return the least capacity that parts `source` from `sink`, and a mask of the source's side.

    The value is INFINITE where infinite arcs join the two.
    """
    network = FlowNetwork(
        np.zeros(node_count, np.int64),
        np.ascontiguousarray(tails, np.int32),
        np.ascontiguousarray(heads, np.int32),
        np.ascontiguousarray(capacities, np.int64),
    )
    network.solve(np.array([source], np.int32), np.array([sink], np.int32), INFINITE)
    return network.value, network.members()
