"""First orders: a table of list-scheduling rules, each with a ranking of the nodes for its ties.

No one rule suits all graphs, but each takes one pass and gives up as soon as it is no better than
the incumbent. The table was chosen by greedy set cover over graphs of many shapes, each listed in
several orders. Its head serves every graph, and its tail runs while a fixed allowance lasts.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from linearize._kernels.construct import OrderBuilder
from linearize._kernels.embed import relax
from linearize._kernels.topology import tree_sizes
from linearize.engine.work import MILLISECOND
from linearize.graph.csr import Ints
from linearize.graph.memory import steps_of
from linearize.graph.structure import depths
from linearize.search.incumbent import Incumbent
from linearize.search.problem import Problem

Names = Callable[[], Ints]

NO_LIMIT = 2**63 - 1
WALKS = "greedy", "sinks", "newest", "oldest", "lightest", "lightest oldest"

_ALWAYS = 4  # rules, however large the graph
_ALLOWANCE = 150 * MILLISECOND  # the whole table, up to some 50,000 nodes
_BREADTH = 16  # open nodes that compete in `follow`
_ROUNDS = 32  # of the embedding


class ListRule(NamedTuple):
    """`OrderBuilder` explains `near`. A `wary` rule hoists a freeing node only within the bound."""

    walk: str
    ranking: str = "given"
    near: int = 0
    wary: bool = False


RULES = (
    ListRule("newest", near=4),
    ListRule("sinks", wary=True),
    ListRule("greedy", wary=True),
    ListRule("all"),
    ListRule("oldest", "largest", 4),
    ListRule("sinks", "level", wary=True),
    ListRule("sinks", "largest", 1),
    ListRule("all", "wave"),
    ListRule("lightest", "name"),
    ListRule("greedy", "name", wary=True),
    ListRule("all", "line"),
    ListRule("lightest oldest", "largest"),
    ListRule("newest", "line"),
    ListRule("sinks", "name", wary=True),
    ListRule("greedy", "reverse"),
    ListRule("lightest"),
)


def construct(incumbent: Incumbent, quota: int, names: Names | None = None) -> Iterator[int]:
    """Try each rule once. `names` gives keys that sort the nodes by name."""
    problem, spent = incumbent.problem, 0
    rankings = {"given": problem.identity()}
    for at, (walk, ranking, near, wary) in enumerate(RULES):
        if at >= _ALWAYS and spent > _ALLOWANCE:
            return
        work = 0
        if ranking not in rankings:
            rankings[ranking], passes = _rank(problem, ranking, rankings, names)
            work += passes * incumbent.pass_work
        ranks, limit = rankings[ranking], incumbent.bound if wary else NO_LIMIT
        builder = OrderBuilder(problem, ranks, limit, near, incumbent.peak)
        build(builder, problem, walk, ranks)
        work += builder.work
        if builder.peak < incumbent.peak:
            incumbent.offer(builder.order)
            work += incumbent.pass_work
        spent += work
        yield work


def build(
    builder: OrderBuilder, problem: Problem, walk: str, ranks: Ints, breadth: int = _BREADTH
) -> None:
    """Pull the `sinks` or `all` nodes by rank, be `greedy`, or follow the open nodes."""
    roots = steps_of(ranks)
    if walk == "greedy":
        builder.greedy()
    elif walk in ("sinks", "all"):
        builder.pull(roots if walk == "all" else roots[problem.succs.lengths()[roots] == 0])
    else:
        builder.follow(roots, breadth, "oldest" in walk, "lightest" in walk)


def largest_first(problem: Problem, ranks: Ints) -> Ints:
    """Rank the nodes depth first, the largest subtree first, as Sethi and Ullman do."""
    return _depth_first(problem, steps_of(np.lexsort((ranks, -tree_sizes(*problem.preds)))))


def _rank(
    problem: Problem, ranking: str, known: dict[str, Ints], names: Names | None
) -> tuple[Ints, int]:
    """Return a rank for each node, and about how many passes over the problem that took."""
    given = known["given"]
    match ranking:
        case "largest":
            return largest_first(problem, given), 4
        case "level":
            return _ranked(depths(problem.preds, given)), 1
        case "wave":
            return _ranked(-depths(problem.succs, given[::-1])), 1
        case "line":
            return _ranked(relax(problem, known["largest"], _ROUNDS, 200)), _ROUNDS // 3
        case "name" if names:  # names often hold the indices that a listing has lost
            return _depth_first(problem, _ranked(names())), 20
    return given[::-1].copy(), 0


def _depth_first(problem: Problem, ranks: Ints) -> Ints:
    builder = OrderBuilder(problem, ranks, -1)
    build(builder, problem, "sinks", ranks)
    return steps_of(builder.order)


def _ranked(keys: Ints) -> Ints:
    return steps_of(np.argsort(keys, kind="stable"))
