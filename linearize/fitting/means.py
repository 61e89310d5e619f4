"""What every means of lowering a peak is given, and what it returns."""

from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import fsum, inf
from typing import Any, NamedTuple

from linearize.engine.deadline import Deadline
from linearize.engine.limits import whole
from linearize.graph import Graph
from linearize.graph.budgets import Budget, Share, resolve_budget, resolve_share
from linearize.graph.csr import Ints
from linearize.graph.memory import peak_of
from linearize.graph.structure import reordered

Edge = tuple[Hashable, Hashable]


class Goal(NamedTuple):
    """Reach `budget` bytes, adding at most `allowance` to the sum of the ops' costs.

    A means that cannot do so goes as low as the allowance lets it, so a budget of 0 asks for the
    lowest peak. But a peak above `ceiling` is of no use, and a means may give up on it at once.
    """

    budget: int
    allowance: float
    deadline: Deadline
    seed: int
    ceiling: float = inf

    @classmethod
    def of(
        cls, graph: Graph, budget: Budget, share: Share | None, deadline: Deadline, seed: int
    ) -> "Goal":
        """Check a caller's arguments. `share` is its `max_extra_cost`."""
        most = inf if share is None else resolve_share(share)
        allowance = most if most == inf else most * total_cost(graph)
        return cls(resolve_budget(graph.frozen(), budget), allowance, deadline, whole("seed", seed))


class Origin(NamedTuple):
    """A new op or tensor stands for `original`, or for nothing if that is None.

    `steps` has a record from each means that it passed through, such as which part or which run
    of the original it is.
    """

    original: Hashable | None
    steps: tuple[Any, ...] = ()


Origins = Mapping[Hashable, Origin]


@dataclass(frozen=True, eq=False)
class Rewrite:
    """The result of one means: a graph, and an `order` of its op numbers (default: the given).

    The origins lead from its new names to those of the graph that the means was given.
    """

    graph: Graph
    order: Ints | None = None
    op_origins: Origins = field(default_factory=dict)
    tensor_origins: Origins = field(default_factory=dict)
    edges: Sequence[Edge] = ()  # the control edges that it added for parallel runs
    parallel_peak: int | None = None  # what no parallel run exceeds, if it saw to that
    lower_bound: int = 0  # a peak that this means cannot beat in any order
    cost_bound: float = 0  # an extra cost below which it cannot reach the budget, or its own peak
    lowest: bool = False  # whether every lower budget would have given this same result

    @property
    def steps(self) -> Ints:
        return self.graph.frozen().given if self.order is None else self.order

    @property
    def peak(self) -> int:
        return peak_of(self.graph.frozen(), self.steps)

    def listed(self) -> Graph:
        """Return a new graph whose ops are listed in the order."""
        return reordered(self.graph, self.steps)


def composed(first: Rewrite, second: Rewrite) -> Rewrite:
    """Return `second`, a rewrite of `first`'s graph, with origins that lead through both."""

    def through(earlier: Origins, later: Origins, names: Container[Hashable]) -> Origins:
        origins = {name: origin for name, origin in earlier.items() if name in names}
        for name, (source, steps) in later.items():
            original, before = earlier.get(source, Origin(source))
            origins[name] = Origin(original, (*before, *steps))
        return origins

    return replace(
        second,
        op_origins=through(first.op_origins, second.op_origins, second.graph.ops),
        tensor_origins=through(first.tensor_origins, second.tensor_origins, second.graph.tensors),
    )


class Means(NamedTuple):
    """A row of `fit`'s table. It is called as `run(graph, order, goal, **options)`.

    It returns `Rewrite(graph, order)` at once if the order meets the budget. A rewritten graph
    must compute what the old one does in every valid order.
    """

    name: str
    run: Callable[..., Rewrite]
    time_share: float = 1  # of the time that is left, if other means come after it
    adds_cost: bool = False  # otherwise its allowance is 0
    applies: Callable[[Graph], bool] = lambda graph: True
    is_final: bool = False  # the later means compete with its result, and do not build on it
    goes_lowest: bool = False  # for "min" it is tried first, so that the others can give up early
    includes: tuple[str, ...] = ()  # other means that it uses, which must be permitted too


def total_cost(graph: Graph) -> float:
    return fsum(graph.frozen().columns.cost)


def extra_cost(old: Graph, new: Graph) -> float:
    """Return by how much the ops of `new` cost more, with no rounding between the two sums."""
    if old is new:
        return 0
    extra = fsum([*new.frozen().columns.cost.tolist(), *(-old.frozen().columns.cost).tolist()])
    return extra if extra % 1 else int(extra)


def sooner(deadline: Deadline, seconds: float) -> Deadline:
    """Return a deadline that leaves `seconds` for work that cannot be interrupted."""
    return Deadline(deadline.left and max(deadline.left - seconds, 0))
