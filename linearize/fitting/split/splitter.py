"""The means "splitting" of `fit`: search for cuts, build the best of them, and measure.

The search works on estimates. The most promising plans are built in full and scheduled again,
since the scheduler may interleave their parts better, and the best of those is the result.
"""

from collections.abc import Callable
from dataclasses import replace
from math import inf

from linearize.engine.deadline import Deadline
from linearize.engine.loop import Engine
from linearize.fitting.means import Goal, Origin, Rewrite, extra_cost
from linearize.fitting.order import choose_order
from linearize.fitting.split.choice import CutSearch, Effort, Path
from linearize.fitting.split.lowering import Lowering
from linearize.fitting.split.targets import Score, TargetSearch, score
from linearize.fitting.split.translation import to_graph, to_stretch
from linearize.fitting.split.trials import Price
from linearize.graph import Graph
from linearize.graph.csr import Ints
from linearize.graph.records import in_bulk

_MOST_BUILT = 3
_OUT_OF_REACH = 16  # a rival that has divided the peak by this has used cuts too, and is not beaten
_LARGE = 2_000  # ops in a plan that takes so long to build that the first good one is kept
_OVERHEAD = "(overhead of the parts)"

Measure = Callable[[Rewrite], int]


@in_bulk()
def split_ops(
    graph: Graph,
    order: Ints,
    goal: Goal,
    *,
    lowering: Lowering | None = None,
    measure: Measure | None = None,
) -> Rewrite:
    """Cut ops into parts, for the runtime that `lowering` describes.

    The overhead becomes a tensor that is always live, so that it counts in the peak. `measure`
    may tell what a rewritten graph really takes in the runtime, in place of that estimate.
    """
    given = Rewrite(graph, order)
    if given.peak <= goal.budget:
        return given
    lowering = lowering or Lowering()
    if goal.budget:
        first = goal._replace(deadline=goal.deadline.share(2 / 3))
        if (result := _Splitter(given, first, lowering, measure).best()).peak <= goal.budget:
            return result
    if goal.ceiling <= goal.budget or goal.ceiling * _OUT_OF_REACH < given.peak:
        return given
    return replace(_Splitter(given, goal._replace(budget=0), lowering, measure).best(), lowest=True)


def can_be_cut(graph: Graph) -> bool:
    return any(op.axes for op in graph.ops.values())


class _Splitter:
    def __init__(
        self, given: Rewrite, goal: Goal, lowering: Lowering, measure: Measure | None
    ) -> None:
        self._given, self._goal, self._lowering, self._measure = given, goal, lowering, measure
        self._stretch = to_stretch(given.graph, given.steps)
        self._effort = Effort(lowering, goal.deadline, goal.allowance)
        self._search = CutSearch(self._stretch, self._effort)
        self._found: dict[tuple[Price, int], tuple[Path, int]] = {}
        self._is_stopped = False

    def best(self) -> Rewrite:
        budget = aim = self._goal.budget
        best = self._given
        best_score: Score = (budget, inf, inf) if budget else (best.peak, 0, 0)
        self._explore(aim)
        built: set[tuple[Price, int]] = set()
        optimism = 1.0
        while len(built) < _MOST_BUILT and (left := self._found.keys() - built):
            built.add(key := min(left, key=lambda key: (score(self._found[key][0], aim), key)))
            path, target = self._found[key]
            estimate = path.peak + path.price.overhead
            if (max(estimate * optimism, budget), *path.price[1:]) >= best_score:
                break
            result = self._build(path, target)
            cost, memory = extra_cost(self._given.graph, result.graph), result.peak
            if cost <= self._goal.allowance and (max(memory, budget), cost) < best_score[:2]:
                best, best_score = result, (max(memory, budget), *path.price[1:])
            is_large = len(result.graph) > _LARGE and (memory <= budget or not budget)
            if self._is_stopped or self._goal.deadline.passed or (is_large and best is result):
                break
            if not budget:  # if this plan beat its estimate, the next may do so by more
                optimism = min(optimism, (memory / estimate) ** 2)
            elif memory > budget:
                self._explore(aim := max(min(aim, int(budget - (memory - estimate))), 1))
        return best

    def _explore(self, budget: int) -> None:
        self._effort.deadline = self._goal.deadline.share(2 / 3)
        search = TargetSearch(self._search, self._effort, budget, self._goal.ceiling)
        engine = Engine(search, label="memory with cuts", unit=self._given.graph.unit)
        self._is_stopped = engine.run(self._effort.deadline.left) == "interrupted"
        self._found |= search.found

    def _build(self, path: Path, target: int) -> Rewrite:
        lowering, goal = self._lowering, self._goal
        self._effort.most_overhead, self._effort.deadline = inf, Deadline()  # a plan is built whole
        steps = self._search.build(path, target)
        overhead = sum(map(lowering.overhead, steps)) - sum(
            map(lowering.overhead, self._stretch.steps)
        )
        result = to_graph(self._given.graph, steps, lowering)
        aim = goal._replace(
            budget=max(goal.budget - overhead, 0), deadline=goal.deadline.share(1 / 3)
        )
        result = replace(result, order=choose_order(result.graph, result.steps, aim).order)
        if self._measure:
            overhead = self._measure(result) - result.peak
        return _with_overhead(result, overhead) if overhead > 0 else result


def _with_overhead(result: Rewrite, size: int) -> Rewrite:
    graph, name = result.graph.copy(), _OVERHEAD
    while name in graph.tensors:
        name += "'"
    graph.add_output(graph.add_tensor(name, size))
    return replace(
        result, graph=graph, tensor_origins={**result.tensor_origins, name: Origin(None)}
    )
