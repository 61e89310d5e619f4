"""Smaller problems with the same optimum, as presolve makes them for an integer program.

Each rule rests on an exchange argument: any order can be changed into one that obeys the rule
without raising its peak. So some best order obeys it, and the nodes that it ties together can
become one. `reduce` takes the rules to use, so that each can be tested alone and left out.
"""

from collections.abc import Collection, Generator
from dataclasses import dataclass, replace

import numpy as np

from linearize._kernels.shrink import essential, first_equal_rows, fuse
from linearize._kernels.topology import sort_by_rank
from linearize.graph.arrays import MAX_TOTAL_BYTES, Csr, Ints
from linearize.graph.memory import steps_of
from linearize.search.problem import Pairs, Problem

REDUCTIONS = ("implied", "eager", "lazy", "ends", "parallel")

_ANCESTOR_WORDS = 1 << 21  # 16 MB of bits: every pair of nodes, up to 11,000 nodes


@dataclass(frozen=True, eq=False)
class Reduction:
    """A `problem` whose nodes are runs of the nodes of a larger one.

    An order of it expands to one whose peak is the same, or at most `floor`; and the larger
    problem has no order that beats both `floor` and this problem's optimum.
    """

    problem: Problem
    floor: int
    members: Csr  # node -> the original nodes, in their order
    anchors: Ints  # node -> the member whose place it takes
    first: Ints  # original nodes that run before all of these
    last: Ints

    @classmethod
    def none(cls, problem: Problem, floor: int) -> "Reduction":
        nodes = problem.identity()
        members = Csr(np.arange(len(nodes) + 1, dtype=np.int32), nodes)
        return cls(problem, floor, members, nodes, nodes[:0], nodes[:0])

    def expand(self, order: Ints) -> Ints:
        return np.concatenate([self.first, self.members.take(order).items, self.last])

    def project(self, order: Ints) -> Ints:
        """Return the order of this problem that is nearest to an order of the original."""
        return self.problem.sorted_by(steps_of(order)[self.anchors])


def reduce(
    problem: Problem, floor: int, rules: Collection[str] = REDUCTIONS
) -> Generator[int, None, Reduction]:
    """Apply the rules until they stall, in near-linear time. Yields the work done."""
    reduction = Reduction.none(problem, floor)
    allowance = 4 * problem.extent + 200_000  # entries to visit, which keeps the time linear
    while len(reduction.problem) > 1 and allowance > 0:
        before = reduction.problem.extent
        allowance -= before + 2000
        if "implied" in rules:
            reduction = replace(reduction, problem=_drop_implied(reduction.problem))
        yield 100_000 + 60 * before
        reduction = _fuse(reduction, "eager" in rules, "lazy" in rules)
        yield 100_000 + 40 * before
        if "ends" in rules:
            reduction = _trim_ends(reduction)
        if "parallel" in rules:
            reduction = _merge_parallel_chains(reduction)
        yield 200_000 + 60 * reduction.problem.extent
        if before - reduction.problem.extent <= (before // 50 if before > 20_000 else 0):
            break
    return reduction


def _drop_implied(problem: Problem) -> Problem:
    """Drop the edges that a path implies and the users that cannot be last; join equal groups."""
    words = min(len(problem) // 64 + 1, max(2, _ANCESTOR_WORDS // problem.extent))
    edges, uses = essential(problem, words)
    groups, users = problem.users.rows()[uses], problem.users.items[uses]
    lengths = np.bincount(groups, minlength=len(problem.refund))
    refund = np.zeros_like(problem.refund)
    np.add.at(refund, first_equal_rows(Csr.from_lengths(lengths, users)), problem.refund)
    kept = (problem.preds.rows()[edges], problem.preds.items[edges])
    return Problem.build(problem.base, problem.hill, problem.delta, kept, (groups, users), refund)


def _fuse(reduction: Reduction, eager: bool, lazy: bool) -> Reduction:
    """Join the nodes that some best order runs back to back; `fuse` gives the two rules."""
    problem = reduction.problem
    names, lengths, nodes, hill, delta = fuse(problem, eager, lazy)
    if len(names) == len(problem):
        return reduction
    runs = Csr.from_lengths(lengths, nodes)
    run = np.empty(len(problem), np.int32)
    run[nodes] = runs.rows()
    heads, tails = run[problem.preds.rows()], run[problem.preds.items]
    apart = heads != tails
    fused = _renumbered(problem, run, hill, delta, (heads[apart], tails[apart]))
    members = reduction.members.take(nodes)
    members = Csr(members.ptr[runs.ptr], members.items)
    return replace(reduction, problem=fused, members=members, anchors=reduction.anchors[names])


def _trim_ends(reduction: Reduction) -> Reduction:
    """Run first the sources that add nothing, and last the sinks that free nothing.

    Every other step gains from that; their own steps must stay within the floor.
    """
    problem = reduction.problem
    floor = max(reduction.floor, problem.base, problem.final)
    first = (problem.preds.lengths() == 0) & (problem.delta <= 0)
    first &= problem.hill <= floor - problem.base
    last = (problem.delta >= 0) & (problem.hill - problem.delta <= floor - problem.final) & ~first
    last[problem.preds.items] = last[problem.users.items] = False
    if not (first.any() or last.any()):
        return reduction
    head, middle, tail = map(np.flatnonzero, (first, ~(first | last), last))
    order = np.concatenate([head, middle, tail])
    members = reduction.members
    return Reduction(
        problem.window(order, len(head), len(head) + len(middle)),
        floor,
        members.take(middle),
        reduction.anchors[middle],
        np.concatenate([reduction.first, members.take(head).items]),
        np.concatenate([members.take(tail).items, reduction.last]),
    )


def _merge_parallel_chains(reduction: Reduction) -> Reduction:
    """Interleave chains that have the same neighbours into one chain (Liu 1987).

    Nodes that free memory go first, lowest hill first; then the others, by falling excess of
    hill over delta. Swapping adjacent runs into that order never raises a peak, so it is best
    for chains that are in it already. A node that shares a storage counts only as a chain of
    its own, beside twins that share the same ones: its delta is then the same in any order.
    """
    problem = reduction.problem
    count, nodes = len(problem), problem.identity()
    if count < 2:
        return reduction
    hill, delta = problem.hill, problem.delta
    key = np.where(delta <= 0, hill - MAX_TOTAL_BYTES - 1, MAX_TOTAL_BYTES - (hill - delta))
    heads, tails = problem.preds.rows(), problem.preds.items
    private = problem.groups.lengths() == 0
    link = (problem.preds.lengths()[heads] == 1) & (np.bincount(tails)[tails] == 1)
    link &= private[heads] & private[tails] & (key[tails] <= key[heads])
    start = nodes.copy()
    start[heads[link]] = tails[link]
    while ((further := start[start]) != start).any():
        start = further

    ends = ~link  # the edges into a chain's first node and out of its last
    neighbours = Csr.from_pairs(
        np.concatenate([heads[ends], start[tails[ends]], problem.users.items, heads[link]]),
        np.concatenate(
            [tails[ends], count + heads[ends], 2 * count + problem.users.rows(), heads[link]]
        ),  # the last pairs make the row of a node inside a chain unlike any other
        count,
    )
    family = first_equal_rows(neighbours)
    if (family == nodes).all():
        return reduction
    family = family[start]
    chained = np.lexsort((key, family))
    follows = family[chained[1:]] == family[chained[:-1]]
    later, earlier = chained[1:][follows], chained[:-1][follows]
    keep = np.ones((2, count), bool)
    keep[0, later] = keep[1, earlier] = False
    outer = keep[0, heads] & keep[1, tails]
    heads, tails = np.concatenate([heads[outer], later]), np.concatenate([tails[outer], earlier])

    order = sort_by_rank(*Csr.from_pairs(tails, heads, count), nodes)
    new = steps_of(order)
    merged = _renumbered(problem, new, hill[order], delta[order], (new[heads], new[tails]))
    members, anchors = reduction.members.take(order), reduction.anchors[order]
    return replace(reduction, problem=merged, members=members, anchors=anchors)


def _renumbered(problem: Problem, new: Ints, hill: Ints, delta: Ints, edges: Pairs) -> Problem:
    """Return a problem with the same groups, in which each node is part of the node `new[node]`."""
    uses = (problem.users.rows(), new[problem.users.items])
    return Problem.build(problem.base, hill, delta, edges, uses, problem.refund)
