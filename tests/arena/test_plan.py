from itertools import permutations

import pytest

import linearize
from linearize import Graph, OrderError, examples, plan_arena
from tests.arena.brute import KNOT, assert_valid, greedy_by_size, smallest_arena
from tests.oracles import SHARED, Model, needs_shared, random_graph


def is_order(model, ops):
    done = 0
    for op in ops:
        if model.needs[op.name] & ~done:
            return False
        done |= model.bit[op.name]
    return True


def slow_rows(graph, order):
    """The `(start, end, size)` of each root and workspace, straight from the format's rules."""
    step = {name: at for at, name in enumerate(order)}
    made = {name: step[op.name] for op in graph.ops.values() for name in op.outputs}
    uses = [(t, step[op.name]) for op in graph.ops.values() for t in (*op.inputs, *op.outputs)]
    rows = {}
    for name, at in sorted(uses + [(t, len(order) - 1) for t in graph.outputs], key=lambda u: u[1]):
        while graph.tensors[name].alias_of is not None:
            name = graph.tensors[name].alias_of
        if not graph.tensors[name].persistent:
            rows[name, False] = (made.get(name, 0), at + 1, graph.tensors[name].size)
    for op in graph.ops.values():
        if op.workspace:
            rows[op.name, True] = (step[op.name], step[op.name] + 1, op.workspace)
    return rows


def assert_plan_holds(graph, plan):
    rows = slow_rows(graph, plan.order)
    offsets = {(name, False): at for name, at in plan.offsets.items()}
    offsets |= {(name, True): at for name, at in plan.workspaces.items()}
    assert offsets.keys() == rows.keys()
    assert_valid(list(rows.values()), [offsets[key] for key in rows], plan.size, plan.alignment)
    assert plan.peak == linearize.peak_memory(graph, plan.order)


@pytest.mark.parametrize("alignment", [1, 8])
def test_plans_hold_under_the_memory_model(alignment):
    for seed in range(80):
        graph = random_graph(seed, 12)
        plan = plan_arena(graph, alignment=alignment)
        assert_plan_holds(graph, plan)
        given = list(slow_rows(graph, list(graph.ops)).values())
        assert plan.lower_bound <= plan.size <= greedy_by_size(given, alignment)


@pytest.mark.parametrize("alignment", [1, 4])
def test_the_bound_holds_for_every_order(alignment):
    for seed in range(120):
        graph = random_graph(seed, 4)
        if len(slow_rows(graph, list(graph.ops))) > 6:
            continue
        model, plan = Model(graph), plan_arena(graph, alignment=alignment)
        orders = [
            [op.name for op in ops] for ops in permutations(model.ops) if is_order(model, ops)
        ]
        best = min(smallest_arena(list(slow_rows(graph, o).values()), alignment) for o in orders)
        assert plan.lower_bound <= best <= plan.size < best + alignment


def test_a_given_order_is_kept_and_its_bound_is_its_own():
    graph = examples.caterpillar(20)
    kept, free = plan_arena(graph, list(graph.ops)), plan_arena(graph)
    assert kept.order == list(graph.ops)
    assert kept.optimal
    assert free.size < kept.lower_bound
    with pytest.raises(OrderError):
        plan_arena(graph, list(graph.ops)[::-1])


def test_another_order_is_tried_when_the_best_does_not_pack_to_its_peak():
    graph, (*fixed, (_, _, size)) = Graph(), KNOT
    for step in range(5):
        if step == 2:
            graph.add_op("make", size=size)
        made = {at: row[2] for at, row in enumerate(fixed) if row[0] == step}
        read = [at for at, row in enumerate(fixed) if row[0] < step == row[1] - 1]
        graph.add_op(f"step{step}", read, made, after=[f"step{step - 1}"] if step else [])
        if step == 3:
            graph.add_op("use", ["make"])
    scheduled = plan_arena(graph, linearize.get_execution_order(graph))
    assert (scheduled.peak, scheduled.size) == (8, 9)
    plan = plan_arena(graph)
    assert_plan_holds(graph, plan)
    assert (plan.size, plan.optimal) == (8, True)


def test_aliases_share_workspaces_count_and_persistent_tensors_stay_outside():
    graph = Graph()
    graph.add_tensor("w", 4096, persistent=True)
    graph.add_op("wt", ["w"], alias_of="w")
    graph.add_op("h", [graph.add_tensor("x", 64), "wt"], size=256, workspace=16)
    graph.add_op("ht", ["h"], alias_of="h")
    plan = plan_arena(graph)
    assert (plan.size, set(plan.offsets), set(plan.workspaces)) == (336, {"x", "h"}, {"h"})
    assert plan.aliases == {"ht": "h"}


def test_padding_away_from_the_peak_does_not_weaken_the_proof():
    graph = Graph()
    graph.add_op("a", size=64)
    graph.add_op("b", size=64)
    graph.add_op("c", ["a", "b"], size=64)
    graph.add_op("d", ["c"], size=1)
    plan = plan_arena(graph, alignment=16)
    assert (plan.size, plan.optimal) == (192, True)


def test_a_graph_with_no_ops_keeps_its_outputs_apart():
    graph = Graph()
    assert plan_arena(graph).size == 0
    graph.add_output(graph.add_tensor("x", 3), graph.add_tensor("y", 4))
    assert plan_arena(graph).size == 7


def test_a_capacity_below_every_order_is_refuted():
    graph = examples.training_step(60)
    size = plan_arena(graph).size
    assert plan_arena(graph, capacity=size).fits is True
    assert plan_arena(graph, capacity=size - 1).fits is False


@needs_shared
@pytest.mark.parametrize(
    "name", ["densenet121_tflite", "nasnet_mobile_tflite", "resnet50_grad_b1", "t5_infer_b1"]
)
def test_networks_pack_to_the_lowest_peak(name):
    graph = linearize.load(SHARED / "corpus" / f"{name}.json.gz")
    plan = plan_arena(graph)
    assert_plan_holds(graph, plan)
    assert plan.size == linearize.schedule(graph).peak
