import numpy as np
import pytest
import tensorflow as tf

import linearize
from linearize.adapters._optimized import VerificationError
from linearize.adapters.tensorflow import optimize, optimizing
from tests.adapters.tensorflow.nets import MATRIX, caterpillar, fan, imported, run, v1


@pytest.mark.parametrize("portable", [False, True])
def test_a_chain_of_30_matmuls_falls_to_4_matrices(graph, portable):
    caterpillar()
    original = graph.as_graph_def()
    result = optimize(original, portable=portable, verify=True)
    old, before = run(graph, "product:0")
    new, after = run(imported(result.model), "product:0")
    np.testing.assert_allclose(new, old, rtol=1e-5)
    assert after <= 4 * MATRIX < before and original == graph.as_graph_def()
    assert result.after == pytest.approx(after, rel=0.01) == result.verified.after


def test_the_batch_stays_open_and_defaults_can_still_be_fed(graph, tmp_path):
    x = v1.placeholder(tf.float32, [None, 16], "x")
    total = fan(x * v1.placeholder_with_default(2.0, [], "scale"))
    (path := tmp_path / "m.pb").write_bytes(graph.as_graph_def().SerializeToString())
    with pytest.raises(linearize.GraphError, match="pass --dim batch="):
        linearize.load(path)
    assert len(linearize.load(path, dims={"batch": 4})) == len(graph.get_operations())
    result = optimize(path, inputs={"x": np.ones((64, 16))})
    assert result.after < result.before
    feeds = {"x:0": np.ones((3, 16)), "scale:0": 0.25}
    new = run(imported(result.model), total.name, feeds)[0]
    np.testing.assert_allclose(new, run(graph, total, feeds)[0], rtol=1e-5)


def test_a_training_graph_still_initializes_and_trains(graph):
    x = v1.placeholder(tf.float32, [8, 16], "x")
    loss = tf.reduce_mean(fan(x @ tf.Variable(tf.eye(16))) ** 2, name="loss")
    v1.train.GradientDescentOptimizer(1e-9).minimize(loss, name="step")
    v1.global_variables_initializer()
    result = optimize(graph.as_graph_def(), targets=["loss", "step"], verify=True)
    assert result.after < result.before

    def losses(graph):
        with v1.Session(graph=graph) as session:
            session.run("init")
            return [session.run(["loss:0", "step"], {"x:0": np.eye(8, 16)})[0] for _ in range(3)]

    np.testing.assert_allclose(losses(imported(result.model)), losses(graph), rtol=1e-4)
    assert len(set(losses(graph))) == 3


def test_a_chain_is_returned_as_it_is(graph):
    tf.sin(tf.cos(v1.placeholder(tf.float32, [100])))
    result = optimize(graph.as_graph_def())
    assert result.model == graph.as_graph_def() and result.optimal


def test_a_wrong_rewrite_is_caught(graph, monkeypatch):
    def wrong(new, *_):
        next(node for node in new.node if node.op == "Sin").op = "Cos"
        return 1

    fan(v1.placeholder(tf.float32, [8, 16]))
    monkeypatch.setattr(optimizing, "chain", wrong)
    with pytest.raises(VerificationError, match="gives another 'total:0'"):
        optimize(graph.as_graph_def(), verify=True)


def test_a_live_graph_names_the_remedy(graph):
    with pytest.raises(linearize.GraphError, match="as_graph_def"):
        optimize(graph)


def test_a_saved_model_names_the_remedy(tmp_path):
    tf.saved_model.save(tf.Module(), tmp_path)
    with pytest.raises(linearize.GraphError, match="SavedModel"):
        linearize.load(tmp_path / "saved_model.pb")
