"""The classic calls, on the default graph."""

from itertools import pairwise

import numpy as np
import pytest
import tensorflow as tf

from linearize import GraphError, LinearizeError
from linearize.adapters import tensorflow as classic
from tests.adapters.tensorflow.nets import MATRIX, caterpillar, control_count, fan, run, v1


def diamond():
    a = tf.constant(1.0, name="a")
    b, c = tf.negative(a, name="b"), tf.square(a, name="c")
    return a, b, c, tf.add(b, c, name="d")


def names(ops):
    return [op.name for op in ops]


def joined(before, after):
    return before in after.control_inputs or before in [tensor.op for tensor in after.inputs]


def test_a_chain_of_30_matmuls_falls_to_4_matrices(graph):
    product = caterpillar()
    old, before = run(graph, product)
    assert classic.linearize() > 0
    new, after = run(graph, product)
    assert after <= 4 * MATRIX and before > 15 * MATRIX
    np.testing.assert_allclose(new, old, rtol=1e-5)


def test_the_count_skips_pairs_that_are_already_joined(graph):
    caterpillar(5)
    order = classic.get_execution_order()
    assert classic.obtain_linear_order() == classic.linearize(modify_graph=False) == order
    assert set(order) == set(graph.get_operations()) and control_count(graph) == 0
    loose = sum(not joined(*pair) for pair in pairwise(order))
    assert classic.linearize() == loose == control_count(graph)
    assert all(joined(*pair) for pair in pairwise(order))
    assert classic.linearize() == 0 and classic.get_execution_order() == order


def test_targets_are_ops_tensors_or_lists_with_nones(graph):
    _, b, c, _ = diamond()
    for targets in (b, b.op, [b], (None, b.op), "b:0"):
        assert names(classic.get_execution_order(targets)) == ["a", "b"]
    assert sorted(names(classic.get_execution_order([b, None, c.op]))) == ["a", "b", "c"]
    assert classic.get_execution_order([None]) == [] and classic.linearize(b) == 0


def test_a_sparse_gradient_is_a_target(graph):
    table = tf.Variable(tf.ones([5, 2]))
    (gradient,) = tf.gradients(tf.gather(table, [1, 3]) ** 2, [table])
    assert gradient.values.op in classic.get_execution_order([gradient])


def test_a_target_from_another_graph_is_refused(graph):
    with tf.Graph().as_default():
        other = tf.constant(1)
    with pytest.raises(GraphError, match="not in the default graph"):
        classic.linearize(other)


def test_a_finalized_graph_is_refused(graph):
    diamond()
    graph.finalize()
    with pytest.raises(LinearizeError, match="finalized"):
        classic.linearize()


def test_articulation_points_come_in_execution_order(graph):
    *_, d = diamond()
    last = tf.exp(tf.sin(d, name="e"), name="f")
    assert names(classic.sorted_articulation_points(last)) == ["d", "e"]


def test_get_graph_in_each_form(graph):
    a, b, c, d = diamond()
    with tf.control_dependencies([b]):
        e = tf.constant(0, name="e")
    plain = {"a": {"b", "c"}, "b": {"d"}, "c": {"d"}, "d": set(), "e": set()}
    assert classic.get_graph(as_names=True, exclude_controls=True) == plain
    assert classic.get_graph(graph)[b.op] == {d.op, e.op}
    assert classic.get_graph(as_hashes=True)[hash(c.op)] == {hash(d.op)}
    assert classic.get_graph(as_indices=True, restrict_to=[a, c.op, d]) == {
        1: {2},
        2: {3},
        3: set(),
    }


def test_dicts_are_pruned_reversed_and_printed(graph, capsys):
    a, b, _, _ = diamond()
    pruned = classic.prune_graph(classic.get_graph(), [b, None])
    assert pruned == {a.op: {b.op}, b.op: set()}
    assert classic.reversed_graph(pruned) == {a.op: set(), b.op: {a.op}}
    classic.print_graph(pruned)
    assert capsys.readouterr().out == "a -> b\nb\n"


def train(linearized, build):
    with tf.Graph().as_default():
        x, y = v1.placeholder(tf.float32, [16, 8]), v1.placeholder(tf.float32, [16, 1])
        loss = tf.reduce_mean((build(x) - y) ** 2)
        variables = v1.trainable_variables()
        step = v1.train.AdamOptimizer(0.02).minimize(loss, var_list=variables)
        initializer = v1.global_variables_initializer()
        if linearized:
            assert classic.linearize() > 10
            for op in classic.get_execution_order():
                assert not any(word in op.type for word in ("Variable", "Assign", "Apply"))
        data = np.random.default_rng(0).normal(size=(16, 8))
        feeds = {x: data, y: data[:, :1] * data[:, 1:2]}
        with v1.Session() as session:
            session.run(initializer)
            session.run([variable.initializer for variable in variables])
            losses = [session.run([loss, step], feeds)[0] for _ in range(20)]
            assert session.run(loss, feeds) == session.run(loss, feeds)  # it trains no further
            return losses


def keras_model(x):
    keras = pytest.importorskip("keras")
    keras.utils.set_random_seed(0)
    start = keras.Input([8])
    sides = [keras.layers.Dense(32, activation="tanh")(start) for _ in range(2)]
    model = keras.Model(start, keras.layers.Dense(1)(keras.layers.Add()(sides)))
    return model(x)


def reference_variables(x):
    def weights(seed, *shape):
        return v1.Variable(tf.random.normal(shape, stddev=0.3, seed=seed), use_resource=False)

    return tf.tanh(x @ weights(1, 8, 32) + x @ weights(2, 8, 32)) @ weights(3, 32, 1)


@pytest.mark.parametrize("build", [keras_model, reference_variables])
def test_a_model_with_variables_still_initializes_and_trains(build):
    losses = train(True, build)
    assert losses[-1] < losses[0] / 2
    np.testing.assert_allclose(losses, train(False, build), rtol=1e-3)


def test_a_fetch_needs_no_new_feed_and_has_no_new_effect(graph):
    x, y = (v1.placeholder(tf.float32, [4, 4]) for _ in range(2))
    counter = tf.Variable(0.0)
    with tf.control_dependencies([counter.assign_add(1.0)]):
        counted = fan(x + 1.0)
    first, second = fan(x), fan(y)
    assert classic.linearize() > 0
    with v1.Session() as session:
        session.run(first, {x: np.ones((4, 4))})
        session.run(counter.initializer)
        session.run(second, {y: np.ones((4, 4))})
        assert session.run(counter) == 0
        session.run(counted, {x: np.ones((4, 4))})
        assert session.run(counter) == 1


def test_it_works_inside_a_function_that_is_being_traced():
    counter, added = tf.Variable(0.0), []

    @tf.function(autograph=False)
    def step(x):
        before = counter.read_value()
        counter.assign_add(1.0)
        total = fan(x + before) + fan(x * counter)
        added.append(classic.linearize(total))
        return total

    x = tf.ones([2, 2])
    np.testing.assert_allclose(step(x), fan(x) + fan(x), rtol=1e-5)
    np.testing.assert_allclose(step(x), fan(x + 1) + fan(x * 2), rtol=1e-5)
    assert added[0] > 0
