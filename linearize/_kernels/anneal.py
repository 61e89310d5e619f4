"""Simulated annealing over the orders of a `Problem`.

A move takes a few nodes to an earlier step together with the ancestors in their way, or to a later
step with the descendants in their way. No edge is ever reversed, so every order is valid. Only the
steps that the move passes change, and only those are evaluated.
"""

from typing import Any

import cython
from cython.cimports.libcpp.algorithm import sort
from cython.cimports.linearize._kernels.base import Rows, degree, i32, i64, int32s, p32, p64, u64
from cython.cimports.linearize._kernels.containers import int32_array, vector
from cython.cimports.linearize._kernels.dag import Dag, dag_of
from cython.cimports.linearize._kernels.rng import below, draw, exponential

_MOST_MOVED = cython.declare(cython.size_t, 256)  # larger moves are slow, and rarely accepted


@cython.final
@cython.cclass
class OrderAnnealer:
    """Walks from `order`, and keeps the `best` order that it sees, with its `peak`.

    Most moves leave the peak as it is, so it gives the walk no direction. The cost is therefore a
    smooth maximum: the sum, over all steps, of the fourth power of how far the step rises into the
    top `width` bytes below the first peak. A node moves by about `reach` steps at most.
    """

    best = cython.declare(object, visibility="readonly")
    peak = cython.declare(i64, visibility="readonly")
    work = cython.declare(i64, visibility="readonly")

    problem: object
    dag: Dag
    random: u64
    level: i64  # steps below this cost nothing
    scale: cython.double
    reach_bits: i32
    best_nodes: p32
    high: i32  # the steps that are not below `peak`
    order: vector[i32]
    place: vector[i32]
    live: vector[i64]  # by step, before it
    net: vector[i64]  # by node: its delta, less the refunds that it now frees
    last: vector[i32]  # by group
    # The move under trial: `moved` goes to the start or the end of the steps `first..final`.
    hoist: cython.bint
    first: i32
    final: i32
    moved: vector[i32]
    marked: vector[cython.char]
    former_lasts: vector[i32]  # pairs of a group and its former last user
    window: vector[i32]

    def __init__(self, problem: Any, order: Any, width: i64, reach: int, seed: u64) -> None:
        self.problem = problem
        self.dag = dag = dag_of(problem)
        self.best = order.copy()
        self.best_nodes = int32s(self.best, dag.count)
        self.random = seed
        self.reach_bits = min(reach, dag.count).bit_length()
        self.work = 20_000 + 6 * problem.extent
        with cython.nogil:
            self.order.assign(self.best_nodes, self.best_nodes + dag.count)
            self.net.assign(dag.delta, dag.delta + dag.count)
            self.place.resize(dag.count)
            self.marked.resize(dag.count)
            self.live.assign(dag.count + 1, dag.base)
            self.last.resize(dag.group_count)
            for step in range(dag.count):
                node: i32 = self.order[step]
                self.place[node] = step
                for group in dag.groups.items[dag.groups.ptr[node] : dag.groups.ptr[node + 1]]:
                    self.last[group] = node
            for group in range(dag.group_count):
                self.net[self.last[group]] -= dag.refund[group]
            for step in range(dag.count):
                self.live[step + 1] = self.live[step] + self.net[self.order[step]]
            self._record()
            self.level = self.peak - width
            self.scale = 1.0 / max(width, 1)

    def current(self) -> Any:
        return int32_array(self.order)

    def run(self, quota: i64, temperature: cython.double, bound: i64) -> None:
        """Try moves until `quota` is spent or the peak is down to `bound`."""
        stop: i64 = self.work + quota
        with cython.nogil:
            while self.work < stop and self.peak > bound:
                self.work += 60
                if self._propose():
                    self._reassign_groups()
                    if self._change() <= temperature * exponential(cython.address(self.random)):
                        self._commit()
                    else:
                        while not self.former_lasts.empty():
                            former: i32 = self.former_lasts.back()
                            self.former_lasts.pop_back()
                            self._set_last(self.former_lasts.back(), former)
                            self.former_lasts.pop_back()
                for node in self.moved:
                    self.marked[node] = 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _propose(self) -> cython.bint:
        """Choose the nodes to move and where to. Each choice reads a few of the random `bits`."""
        random: cython.pointer(u64) = cython.address(self.random)
        count: i32 = self.dag.count
        bits: u64 = draw(random)
        self.moved.clear()
        self.hoist = bits & 1
        start: i32 = below(random, count)
        destination: i32
        if bits & 6 == 0:  # across a high step
            for _ in range(4):
                destination = below(random, count)
                if self._step(destination) > self._step(start):
                    start = destination
            destination = start + (-1 if self.hoist else 1) * (self._distance() - 1)
            start += (1 if self.hoist else -1) * self._distance()
        elif bits & 6 == 2:
            destination = start + (-1 if self.hoist else 1) * self._distance()
        else:  # next to a relative
            node: i32 = self.order[start]
            for _ in range(1 + (bits >> 3) % 3):
                node = self._neighbour(node)
            destination = self.place[node]
            self.hoist = destination < start
            destination += (1 if self.hoist else -1) * ((bits >> 10) & 3 != 0)
        destination = min(max(destination, 0), count - 1)
        span: i32 = start - destination if self.hoist else destination - start
        if not 0 <= start < count or span <= 0 or span >> self.reach_bits:
            return False
        self.first, self.final = min(start, destination), max(start, destination)
        self._mark(self.order[start])
        if (bits >> 12) & 3 == 0:  # with the nodes that run just before or after it
            for _ in range(1 + below(random, 2 << (bits >> 14) % 5)):
                start += 1 if (bits >> 20) & 1 else -1
                if start == destination or not 0 <= start < count:
                    break
                self._mark(self.order[start])
        return self._add_relatives((bits >> 21) % 3)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _add_relatives(self, followers: i32) -> cython.bint:
        """Add the nodes that must move too, then some that may. False if the move is of no use.

        `followers` picks the latter: none (0), those that lower the steps passed (1), or all (2).
        """
        must: Rows = self.dag.preds if self.hoist else self.dag.succs
        may: Rows = self.dag.succs if self.hoist else self.dag.preds
        seen: cython.size_t = 0
        while seen < self.moved.size():
            if seen == _MOST_MOVED:
                return False
            node: i32 = self.moved[seen]
            seen += 1
            self.work += 15 + 3 * degree(must, node)
            for relative in must.items[must.ptr[node] : must.ptr[node + 1]]:
                if self._in_the_way(relative):
                    self._mark(relative)
        seen = 0
        while followers and seen < self.moved.size() < _MOST_MOVED:
            node = self.moved[seen]
            seen += 1
            self.work += 10 + 8 * degree(may, node)
            for other in may.items[may.ptr[node] : may.ptr[node + 1]]:
                gain: i64 = -self.net[other] if self.hoist else self.net[other]
                far: i32 = max(self.place[other] - self.first, self.final - self.place[other])
                if self.marked[other] or (followers == 1 and gain < 0) or far >> self.reach_bits:
                    continue
                edge: i32 = must.ptr[other]
                while edge < must.ptr[other + 1] and not self._in_the_way(must.items[edge]):
                    edge += 1
                self.work += 2 * (edge - must.ptr[other])
                if edge == must.ptr[other + 1]:
                    self._mark(other)
        return cython.cast(i32, self.moved.size()) <= self.final - self.first

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _in_the_way(self, node: i32) -> cython.bint:
        """Whether the move would pass this node, which stays where it is."""
        if self.marked[node]:
            return False
        return self.place[node] >= self.first if self.hoist else self.place[node] <= self.final

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def _mark(self, node: i32) -> cython.int:
        self.marked[node] = 1
        self.moved.push_back(node)
        self.first = min(self.first, self.place[node])
        self.final = max(self.final, self.place[node])

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _reassign_groups(self) -> cython.int:
        """Sort the moved nodes, and give each refund to the user that would now be last."""
        groups: Rows = self.dag.groups
        users: Rows = self.dag.users
        for at in range(cython.cast(i32, self.moved.size())):
            self.moved[at] = self.place[self.moved[at]]
        sort(self.moved.begin(), self.moved.end())
        self.former_lasts.clear()
        for at in range(cython.cast(i32, self.moved.size())):
            node: i32 = self.order[self.moved[at]]
            self.moved[at] = node
            self.work += 20 + 4 * degree(groups, node)
            for group in groups.items[groups.ptr[node] : groups.ptr[node + 1]]:
                former: i32 = self.last[group]
                last: i32 = former
                if not self.hoist:
                    if self.place[former] <= self.final:
                        last = node
                elif former == node:
                    latest: i32 = self.first - 1
                    self.work += 2 * degree(users, group)
                    for user in users.items[users.ptr[group] : users.ptr[group + 1]]:
                        if self.place[user] > latest and not self.marked[user]:
                            last, latest = user, self.place[user]
                if last != former:
                    self.former_lasts.push_back(group)
                    self.former_lasts.push_back(former)
                    self._set_last(group, last)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _set_last(self, group: i32, node: i32) -> cython.void:
        self.net[self.last[group]] += self.dag.refund[group]
        self.net[node] -= self.dag.refund[group]
        self.last[group] = node

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _change(self) -> cython.double:
        """Return what the move adds to the cost."""
        hill: p64 = self.dag.hill
        net: p64 = self.net.data()
        before: p64 = self.live.data()
        order: p32 = self.order.data()
        marked: cython.p_char = self.marked.data()
        level: i64 = self.level
        scale: cython.double = self.scale
        live: i64 = before[self.first]
        change: cython.double = 0
        if self.hoist:
            for node in self.moved:
                change += _cost(live + hill[node] - level, scale)
                live += net[node]
        for step in range(self.first, self.final + 1):
            node = order[step]
            rise: i64 = hill[node] - level
            if marked[node]:
                change -= _cost(before[step] + rise, scale)
            else:
                if live != before[step]:
                    change += _cost(live + rise, scale) - _cost(before[step] + rise, scale)
                live += net[node]
        if not self.hoist:
            for node in self.moved:
                change += _cost(live + hill[node] - level, scale)
                live += net[node]
        self.work += 3 * (self.final - self.first)
        return change

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _commit(self) -> cython.int:
        """Apply the move, and record the order once no step is left at the best peak."""
        self.window.clear()
        if self.hoist:
            self.window.insert(self.window.end(), self.moved.begin(), self.moved.end())
        for step in range(self.first, self.final + 1):
            self.high -= self._step(step) >= self.peak
            if not self.marked[self.order[step]]:
                self.window.push_back(self.order[step])
        if not self.hoist:
            self.window.insert(self.window.end(), self.moved.begin(), self.moved.end())
        for step in range(self.first, self.final + 1):
            node: i32 = self.window[step - self.first]
            self.order[step], self.place[node] = node, step
            self.live[step + 1] = self.live[step] + self.net[node]
            self.high += self._step(step) >= self.peak
        self.work += 30 + 5 * (self.final - self.first)
        if not self.high:
            self._record()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _record(self) -> cython.void:
        self.peak = 0
        for step in range(self.dag.count):
            self.best_nodes[step] = self.order[step]
            if self._step(step) > self.peak:
                self.peak, self.high = self._step(step), 0
            self.high += self._step(step) == self.peak
        self.work += 2 * self.dag.count

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _step(self, step: i32) -> i64:
        return self.live[step] + self.dag.hill[self.order[step]]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _distance(self) -> i32:
        """Return a random distance whose logarithm is about uniform."""
        random: cython.pointer(u64) = cython.address(self.random)
        return 1 + below(random, 1 << below(random, self.reach_bits + 1))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _neighbour(self, node: i32) -> i32:
        """Return a random predecessor, successor or fellow user of a storage."""
        dag: cython.pointer(Dag) = cython.address(self.dag)
        random: cython.pointer(u64) = cython.address(self.random)
        preds: i32 = degree(dag.preds, node)
        edges: i32 = preds + degree(dag.succs, node)
        pick: i32 = below(random, edges + degree(dag.groups, node))
        if pick < preds:
            return dag.preds.items[dag.preds.ptr[node] + pick]
        if pick < edges:
            return dag.succs.items[dag.succs.ptr[node] + pick - preds]
        if not degree(dag.groups, node):
            return node
        group: i32 = dag.groups.items[dag.groups.ptr[node] + pick - edges]
        return dag.users.items[dag.users.ptr[group] + below(random, degree(dag.users, group))]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _cost(rise: i64, scale: cython.double) -> cython.double:
    height: cython.double = max(rise, 0) * scale
    height *= height
    return height * height
