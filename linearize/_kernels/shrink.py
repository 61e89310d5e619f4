"""The loops of the reductions in `search/reduction.py`, which says why each keeps the optimum.

`essential` is a transitive reduction that may keep too much but never too little,
`first_equal_rows` finds duplicates by hashing, and `fuse` contracts edges with a union-find.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.linearize._kernels.base import (
    Rows,
    degree,
    i32,
    i64,
    int32s,
    int64s,
    mix,
    p32,
    rows_of,
    u64,
)
from cython.cimports.linearize._kernels.containers import vector
from cython.cimports.linearize._kernels.dag import Dag, dag_of


@cython.final
@cython.cclass
class _PathFinder:
    """Tells, from two cheap witnesses, that one node precedes another; it may miss a path.

    Each node has a bit for each of the nodes numbered just before it (for all of them, in a small
    graph). Far apart, two nodes are ordered if the longest path of the graph runs between them.
    """

    words: i32
    bits: vector[u64]  # word `k` of a row covers the 64 nodes of block `node // 64 - k`
    leaves: vector[i32]  # the last place on the longest path that reaches a node
    joins: vector[i32]  # the first place on it that a node reaches

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def find_longest_path(self, dag: Dag) -> cython.int:
        depth = vector[i32](dag.count)
        node: i32 = 0
        for other in range(dag.count):
            for pred in dag.preds.items[dag.preds.ptr[other] : dag.preds.ptr[other + 1]]:
                depth[other] = max(depth[other], depth[pred] + 1)
            if depth[other] > depth[node]:
                node = other
        self.leaves.assign(dag.count, -1)
        self.joins.assign(dag.count, dag.count)
        while True:
            self.leaves[node] = self.joins[node] = depth[node]
            if not depth[node]:
                break
            edge = dag.preds.ptr[node]
            while depth[dag.preds.items[edge]] != depth[node] - 1:
                edge += 1
            node = dag.preds.items[edge]
        for node in range(dag.count):
            for pred in dag.preds.items[dag.preds.ptr[node] : dag.preds.ptr[node + 1]]:
                self.leaves[node] = max(self.leaves[node], self.leaves[pred])
        for node in range(dag.count - 1, -1, -1):
            for other in dag.preds.items[dag.preds.ptr[node] : dag.preds.ptr[node + 1]]:
                self.joins[other] = min(self.joins[other], self.joins[node])

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def keep_latest(self, rows: Rows, row: i32, block: i32, slot: i64, keep: p32) -> cython.void:
        """Keep the nodes of a row that precede none of the others; gather their ancestors."""
        own: i64 = slot * self.words
        latest: i32 = -1
        for at in range(rows.ptr[row + 1] - 1, rows.ptr[row] - 1, -1):
            node: i32 = rows.items[at]
            shift: i32 = block - (node >> 6)
            bit: u64 = cython.cast(u64, 1) << (node & 63)
            if self.joins[node] <= latest or (shift < self.words and self.bits[own + shift] & bit):
                continue
            keep[at] = 1
            latest = max(latest, self.leaves[node])
            if shift < self.words:
                self.bits[own + shift] |= bit
                theirs: i64 = cython.cast(i64, node) * self.words
                for word in range(min(self.words - shift, (node >> 6) + 1)):
                    self.bits[own + shift + word] |= self.bits[theirs + word]


def essential(problem: Any, words: i32) -> tuple[Any, Any]:
    """Return masks of the edges, and of the groups' users, that no path makes redundant."""
    dag: Dag = dag_of(problem)
    edges = np.zeros(len(problem.preds.items), np.int32)
    users = np.zeros(len(problem.users.items), np.int32)
    keep_edge: p32 = int32s(edges, len(edges))
    keep_user: p32 = int32s(users, len(users))
    paths: _PathFinder = _PathFinder()
    paths.words = words
    spare: i64 = dag.count
    with cython.nogil:
        paths.bits.resize((spare + 1) * words)
        paths.find_longest_path(dag)
        for node in range(dag.count):
            paths.keep_latest(dag.preds, node, node >> 6, node, keep_edge)
        for group in range(dag.group_count):
            for word in range(words):
                paths.bits[spare * words + word] = 0
            last: i32 = dag.users.items[dag.users.ptr[group + 1] - 1]
            paths.keep_latest(dag.users, group, last >> 6, spare, keep_user)
    return edges.astype(bool), users.astype(bool)


def first_equal_rows(csr: Any) -> Any:
    """Return, for each row, the first row with the same items."""
    count: i32 = len(csr.ptr) - 1
    rows: Rows = rows_of(csr, count)
    firsts = np.empty(count, np.int32)
    first: p32 = int32s(firsts, count)
    mask: u64 = (2 << int(count).bit_length()) - 1
    table = vector[i32]()
    with cython.nogil:
        table.assign(mask + 1, -1)
        for row in range(count):
            slot: u64 = 0
            for item in rows.items[rows.ptr[row] : rows.ptr[row + 1]]:
                slot = mix(slot + item + 1)
            while table[slot & mask] >= 0 and not _equal(rows, row, table[slot & mask]):
                slot += 1
            if table[slot & mask] < 0:
                table[slot & mask] = row
            first[row] = table[slot & mask]
    return firsts


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _equal(rows: Rows, one: i32, other: i32) -> cython.bint:
    if degree(rows, one) != degree(rows, other):
        return False
    for at in range(degree(rows, one)):
        if rows.items[rows.ptr[one] + at] != rows.items[rows.ptr[other] + at]:
            return False
    return True


Merged = cython.struct(
    into=i32,  # the run that took this one in, or itself
    first=i32,
    last=i32,
    preds=i32,
    succs=i32,
    edges_in=i64,  # the xor of `tail << 32 | head`: of a single edge, that edge
    edges_out=i64,
    shares=cython.bint,  # whether it uses a group
)


def fuse(problem: Any, eager: cython.bint, lazy: cython.bint) -> tuple[Any, Any, Any, Any, Any]:
    """Join nodes into runs that some best order executes back to back.

    Eager: a node with one predecessor, which frees at least what it allocates and stays under
    that predecessor's hill, can move up to it; all that it passes gets no worse. Lazy is the
    mirror image, for a node with one successor. A run is named by the node that did not move.

    Return the runs' names, their lengths, their nodes one run after another, hills and deltas.
    """
    dag: Dag = dag_of(problem)
    hills, deltas = problem.hill.copy(), problem.delta.copy()
    names, lengths, members = np.empty((3, dag.count), np.int32)
    hill, delta = int64s(hills, dag.count), int64s(deltas, dag.count)
    name, length = int32s(names, dag.count), int32s(lengths, dag.count)
    member = int32s(members, dag.count)
    storage = vector[Merged](dag.count)
    follower = vector[i32](dag.count, -1)
    runs: cython.pointer(Merged) = storage.data()
    count: i32 = 0
    node: i32
    with cython.nogil:
        for node in range(dag.count):
            runs[node].into = runs[node].first = runs[node].last = node
            runs[node].shares = degree(dag.groups, node) > 0
            for other in dag.preds.items[dag.preds.ptr[node] : dag.preds.ptr[node + 1]]:
                runs[node].preds += 1
                runs[other].succs += 1
                runs[node].edges_in ^= (cython.cast(i64, other) << 32) | node
                runs[other].edges_out ^= (cython.cast(i64, other) << 32) | node
        for sweep in range(16):
            joined: i32 = 0
            for at in range(dag.count):
                node = dag.count - 1 - at if sweep % 2 else at
                while runs[node].into == node:
                    run = runs + node
                    if eager and run.preds == 1 and delta[node] <= 0:
                        other = _find(runs, run.edges_in >> 32)
                        if delta[other] + hill[node] <= hill[other]:
                            _join(runs, follower.data(), other, node, other)
                            delta[other] += delta[node]
                            node, joined = other, joined + 1
                            continue
                    if lazy and run.succs == 1 and delta[node] >= 0 and not run.shares:
                        other = _find(runs, run.edges_out & 0x7FFFFFFF)
                        if hill[node] - delta[node] <= hill[other]:
                            _join(runs, follower.data(), node, other, other)
                            hill[other] += delta[node]
                            delta[other] += delta[node]
                            node, joined = other, joined + 1
                            continue
                    break
            if joined <= dag.count // 256:  # too few to pay for another sweep
                break
        placed: i32 = 0
        for at in range(dag.count):
            if runs[at].into == at:
                name[count], length[count] = at, 0
                node = runs[at].first
                while node >= 0:
                    member[placed] = node
                    placed += 1
                    length[count] += 1
                    node = follower[node]
                count += 1
    names = names[:count]
    return names, lengths[:count], members, hills[names], deltas[names]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _find(runs: cython.pointer(Merged), node: i32) -> i32:
    while runs[node].into != node:
        runs[node].into = runs[runs[node].into].into
        node = runs[node].into
    return node


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _join(
    runs: cython.pointer(Merged), follower: p32, early: i32, late: i32, name: i32
) -> cython.void:
    """Join two runs along the only edge into `late`, or the only one out of `early`."""
    one: Merged = runs[early]
    two: Merged = runs[late]
    follower[one.last] = two.first
    runs[early].into = runs[late].into = name
    runs[name].first, runs[name].last = one.first, two.last
    runs[name].preds = one.preds + two.preds - 1
    runs[name].succs = one.succs + two.succs - 1
    edge: i64 = two.edges_in if name == early else one.edges_out
    runs[name].edges_in = one.edges_in ^ two.edges_in ^ edge
    runs[name].edges_out = one.edges_out ^ two.edges_out ^ edge
    runs[name].shares = one.shares or two.shares
