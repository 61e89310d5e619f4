"""Control edges on graphs, functions and GraphDefs change the memory and nothing else."""

import numpy as np
import pytest
import tensorflow as tf

import linearize
from linearize.adapters.tensorflow import optimize, to_graph
from tests.adapters.tensorflow.nets import (
    MATRIX,
    caterpillar,
    control_count,
    fan,
    imported,
    random_outputs,
    run,
    v1,
)


@pytest.fixture(params=["functional", "switch and merge"])
def control_flow(request):
    if request.param != "functional":
        v1.disable_control_flow_v2()
    yield
    v1.enable_control_flow_v2()


@pytest.mark.filterwarnings("ignore:the sizes", "ignore:the memory inside")
@pytest.mark.parametrize("seed", range(8))
def test_random_graphs_with_branches_and_loops_keep_their_outputs(control_flow, graph, seed):
    placeholders, outputs = random_outputs(seed)
    random = np.random.default_rng(seed)
    feeds = {x.name: random.normal(size=(32, 32)) for x in placeholders}
    fetches, original = [tensor.name for tensor in outputs], graph.as_graph_def()
    expected = run(imported(original), fetches, feeds)[0]
    assert linearize.linearize(graph) > 0
    for new in (graph, imported(optimize(original).model)):
        np.testing.assert_allclose(run(new, fetches, feeds)[0], expected, atol=1e-4)


def test_a_live_graph_names_its_own_ops(graph):
    product = caterpillar(3)
    tf.sin(product, name="unwanted")
    result = linearize.schedule(graph, targets=product)
    assert result.order[-1] is product.op and result.optimal
    assert 3 * MATRIX <= result.peak < 3 * MATRIX + 100


def test_a_graph_def_is_edited_in_place(graph):
    caterpillar()
    graph_def = graph.as_graph_def()
    assert linearize.linearize(graph_def, "product") == control_count(imported(graph_def)) > 0
    assert run(imported(graph_def), "product:0")[1] <= 4 * MATRIX


def test_a_concrete_function_runs_its_new_edges():
    function = tf.function(caterpillar, autograph=False).get_concrete_function()

    def peak():
        with tf.Graph().as_default() as outer:
            return run(outer, function())[1]

    before = peak()
    assert linearize.linearize(function) > 0
    assert peak() <= 4 * MATRIX < before


def test_a_concrete_function_keeps_its_values_updates_and_gradients():
    scale = tf.Variable(2.0)
    calls = tf.Variable(0)

    def compute(x):
        calls.assign_add(1)
        return fan(x * scale)

    x = tf.ones([2, 2])
    function = tf.function(compute, autograph=False).get_concrete_function(x)
    assert linearize.linearize(function) > 0
    results = []
    for call in (compute, function):
        with tf.GradientTape() as tape:
            y = call(x)
        results.append([*y.numpy(), tape.gradient(y, scale), *call(x).numpy()])
    np.testing.assert_allclose(*results, rtol=1e-4)
    assert calls.numpy() == 4


def test_an_open_dimension_of_a_live_graph_is_never_guessed_in_silence(graph):
    fan(v1.placeholder(tf.float32, [None, 4]))
    with pytest.warns(UserWarning, match="counted as 1.*'batch'"):
        one = linearize.peak_memory(graph)
    assert linearize.peak_memory(to_graph(graph, dims={"batch": 10})) == 10 * one


def test_a_function_that_is_not_concrete_names_the_remedy():
    with pytest.raises(linearize.GraphError, match="get_concrete_function"):
        linearize.schedule(tf.function(caterpillar))
