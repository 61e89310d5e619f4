import pytest

import linearize
from linearize import Graph, OrderError
from tests.oracles import random_graph, slow_profile


@pytest.fixture
def tiny():
    graph = Graph(outputs=["y"])
    graph.add_tensor("x", 64)
    graph.add_tensor("w", 4096, persistent=True)
    graph.add_tensor("unused", 999)
    graph.add_tensor("ht", alias_of="h")
    graph.add_op("matmul", ["x", "w"], {"h": 256})
    graph.add_op("view", ["h"], ["ht"])
    graph.add_op("sum", ["ht"], {"y": 16}, workspace=8)
    return graph


def test_aliases_workspaces_and_persistent_tensors_count_as_the_format_says(tiny):
    assert linearize.memory_profile(tiny) == [320, 256, 280]
    assert (linearize.peak_memory(tiny), linearize.persistent_memory(tiny)) == (320, 4096)
    assert linearize.lifetimes(tiny) == {"x": (0, 0, 64), "h": (0, 2, 256), "y": (2, 2, 16)}
    assert list(linearize.live_tensors(tiny).items()) == [("h", 256), ("x", 64)]
    assert linearize.live_tensors(tiny, step=2) == {"h": 256, "y": 16}


def test_a_control_edge_keeps_nothing_alive():
    graph = Graph()
    graph.add_op("a", size=10)
    graph.add_op("b", size=1, after=["a"])
    assert linearize.memory_profile(graph) == [10, 1]


def test_profile_agrees_with_the_rules_applied_one_by_one():
    for seed in range(1000):
        graph = random_graph(seed)
        order = linearize.get_execution_order(graph, method="waves")
        assert linearize.memory_profile(graph, order) == slow_profile(graph, order), seed


@pytest.mark.parametrize(
    ("order", "message"),
    [
        (["view", "matmul", "sum"], "runs op 'view' before op 'matmul'"),
        (["matmul", "view"], "lacks op 'sum'"),
        (["matmul", "view", "view", "sum"], "'view' more than once"),
        (["matmul", "veiw", "sum"], "unknown op 'veiw'; did you mean 'view'"),
        ("matmul", "a list of ops"),
    ],
)
def test_an_invalid_order_is_refused(tiny, order, message):
    with pytest.raises(OrderError, match=message):
        linearize.peak_memory(tiny, order)
